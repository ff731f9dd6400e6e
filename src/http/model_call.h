/* model_call: makes one HTTP request of a model's server, over a socket that is connected already.
 *
 * No connection is kept: an idle one would hold up a server that has one thread, and a request that
 * crashes the model must not be sent again. */
#pragma once

#include "http/http.h"

struct model_call {
    const char *path;
    const struct strv *headers; /* "name: value"; may be NULL */
    const char *body;           /* NULL makes it a GET */
    size_t body_len;
    int64_t timeout_ms;
    size_t limit;                    /* of the answer */
    const _Atomic bool *is_given_up; /* may be NULL */
};

/* Closes `socket`. Any status is a success. Running out of time is ERROR_TRANSIENT. `response`
 * starts as all zeros, and needs http_response_done either way. */
bool model_call_send(int socket, const struct model_call *call, struct http_response *response,
                     struct error *err);
