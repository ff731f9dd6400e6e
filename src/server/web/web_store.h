/* web_store: leads the page to a job's own store, which need not be the server's. */
#pragma once

#include "server/core/server_config.h"
#include "spec/spec.h"

#define WEB_STORE_TIMEOUT_MS (10 * SECOND_MS)

/* Fills the empty `out`, for store_open_in. */
void web_store_environment(const struct server_config *config, const struct spec *spec,
                           struct strv *out);

/* Says in `err`, which a call on that store has set, which store it was and what may help. Returns
 * false. */
bool web_store_explain(const struct strv *env, const char *uri, struct error *err);
