/* server: runs `spotter serve`, and tells `spotter env` where it is. A home has at most one. It
 * holds nothing that a job needs, so it may be killed at any time. */
#pragma once

#include "server/core/server_config.h"

#define SERVER_DEFAULT_ADDRESS "127.0.0.1:8470"
#define SERVER_DEFAULT_BUCKET "spotter"

/* Completes the operator's part of `config`, and serves until SIGTERM or SIGINT. */
bool server_run(struct server_config *config, const char *address, struct error *err);
void server_config_done(struct server_config *config);

/* Where the running server is. `ret_s3_endpoint` is NULL for the embedded store. Waits a few
 * seconds for one that is starting, and then fails with ERROR_NOT_FOUND. */
bool server_find(char **ret_endpoint, char **ret_s3_endpoint, struct error *err);
