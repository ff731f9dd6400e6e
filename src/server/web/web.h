/* web: serves the page that shows jobs in a browser. Its own files are in static/.
 *
 * It lives below a path that is too short to name a bucket, and takes only unsigned requests. No
 * cookie is used, since a browser shares those among all ports of a host: the page keeps the secret
 * of the link, and sends it in a header. */
#pragma once

#include "server/core/service.h"

#define WEB_ROOT "/ui"

enum { WEB_SECRET_BYTES = 16 };

struct web_file {
    const char *name;
    const char *text;
};

/* Made by the build. Ends with a nameless one. */
extern const struct web_file web_files[];

/* Whether the request is for this service, which checks by itself who is asking. */
bool web_claims(const struct exchange *exchange);

extern const struct service service_web;
