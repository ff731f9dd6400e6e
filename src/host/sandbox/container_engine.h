/* container_engine: finds Podman or Docker, and asks it about images. These calls block.
 *
 * Only their command lines are used, and only where the two agree. The variable SPOTTER_ENGINE
 * names the one to use, or is "none". */
#pragma once

#include "base/buf.h"
#include "base/json.h"
#include "base/progress.h"

/* The path of an engine that works: one that has `image`, if any does. `image` may be NULL. */
bool container_engine_find(const char *image, char **ret_engine, struct error *err);

/* Runs the engine with `arguments`. It fails with its own last words. `answer` may be NULL. */
bool container_engine_ask(const char *engine, char *const *arguments, struct buf *answer,
                          struct error *err);

/* What the engine knows of an image that it has: Id, and Config's User, Env, Entrypoint and Cmd. */
bool container_engine_inspect(const char *engine, const char *image, json_t **ret_image,
                              struct error *err);

struct container_engine_mode {
    bool is_rootless;
    bool remaps_users;
};

/* An engine that does not say is taken to be an ordinary one. */
struct container_engine_mode container_engine_mode(const char *engine);

bool container_engine_is_podman(const char *engine);

/* Goes on for as long as the engine has news and `progress` allows. */
bool container_engine_pull(const char *engine, const char *image, struct progress *progress,
                           struct error *err);

/* Whether some engine has the image already. */
bool container_has_image(const char *image);
