/* path_guard: keeps a request from naming what is on the server's machine. */
#pragma once

#include "base/json.h"
#include "server/core/server_config.h"

/* `request` is valid and has a name. `settings` have the job's image and outputs. */
bool path_guard_check(const struct server_config *config, const json_t *request,
                      const json_t *settings, struct error *err);

/* For an image's name that an engine will be given. */
bool path_guard_check_image(const char *image, struct error *err);
