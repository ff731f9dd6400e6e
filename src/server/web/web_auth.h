/* web_auth: decides who may use the web page. Pure. */
#pragma once

#include "server/core/server_config.h"

#define WEB_AUTH_HEADER "x-spotter-key"

/* Refuses a name that another site could have pointed at this machine, and other sites' requests.
 * Any port will do, as a tunnel may change it. */
bool web_auth_check_site(const struct server_config *config, const struct strv *headers,
                         struct error *err);

bool web_auth_is_signed_in(const struct server_config *config, const struct strv *headers);

/* A download cannot carry a header, so its URL has a ticket: good for one `subject`, briefly. */
char *web_auth_make_ticket(const struct server_config *config, const char *subject, int64_t now_ms);

/* The subject, or NULL if the ticket is false or too old. */
char *web_auth_read_ticket(const struct server_config *config, const char *ticket, int64_t now_ms);
