/* env_listing: masks secrets in the list of all variables that the SDKs' drivers print before they
 * start the user's code. They hide a value only by its name, and so show a password in a URL.
 *
 * All output before and after the list passes at once and unchanged. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

/* For one stream. All zeros is one that has had no output. */
struct env_listing {
    enum { ENV_LISTING_AHEAD, ENV_LISTING_INSIDE, ENV_LISTING_OVER } phase;
    size_t matched;  /* bytes of the heading */
    size_t size;     /* of the list so far */
    bool at_sdk_own; /* the list has come to the variables that the SDK adds */
    struct buf line; /* held back until it is whole */
};

/* Adds what may be shown now to `out`. */
void env_listing_feed(struct env_listing *listing, const char *data, size_t len, struct buf *out);

/* Adds what is still held back to `out`, and frees it. */
void env_listing_finish(struct env_listing *listing, struct buf *out);
