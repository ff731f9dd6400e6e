/* prometheus: answers GET /metrics, in Prometheus's text format. It takes a token of its own, with
 * which nothing else can be done. */
#pragma once

#include "server/core/server_config.h"
#include "server/core/service.h"

#define PROMETHEUS_TOKEN_FILE "prometheus-token"

/* Puts the token into that file of the home folder. */
bool prometheus_publish_token(const struct server_config *config, struct error *err);

/* A signed request for that path is S3's. */
bool prometheus_is_asked(const struct exchange *exchange);
void prometheus_answer(struct exchange *exchange);
