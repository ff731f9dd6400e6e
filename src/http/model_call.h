/* model_call: makes one HTTP request of a model's server.
 *
 * No connection is kept: an idle one would hold up a server that has one thread, and a request that
 * crashes the model must not be sent again. */
#pragma once

#include "http/http.h"

struct model_call {
    const char *socket; /* the path of a Unix socket, which may not be a link; or NULL */
    const char *port;   /* else this port of the loopback */
    const char *path;
    const struct strv *headers; /* "name: value"; may be NULL */
    const char *body;           /* NULL makes it a GET */
    size_t body_len;
    int64_t timeout_ms;
    size_t limit;                    /* of the answer */
    const _Atomic bool *is_given_up; /* may be NULL */
};

/* Any status is a success. ERROR_NOT_FOUND means that nothing listens, so nothing was sent.
 * `response` starts as all zeros, and needs http_response_done either way. */
bool model_call_send(const struct model_call *call, struct http_response *response,
                     struct error *err);
