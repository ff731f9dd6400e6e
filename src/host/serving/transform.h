/* transform: sends the files of a batch transform through its model, and writes the answers in
 * order. A file's answers appear only when they are whole. The first failure ends the work. */
#pragma once

#include "base/json.h"
#include "host/serving/model_server.h"

/* `request` is the job's. The server is ready. */
bool transform_run(const struct model_server *server, const json_t *request, struct error *err);
