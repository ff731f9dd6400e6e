#include "host/agent/env_listing.h"

#include <string.h>

#include "base/mem.h"
#include "base/own_secrets.h"
#include "base/units.h"

#define HEADING "Environment Variables:\n"

/* The job's variables come first. The last of the SDK's may be among them too. */
#define ONLY_SDK_SETS "SM_CURRENT_HOST_RANK="
#define LAST_OF_SDK "SM_TRAINING_ENV="

/* Linux allows an environment 2 MiB by default. This ends a list that lacks the usual last line. */
#define LISTING_MAX_BYTES (4 * MIB)

static void release_line(struct env_listing *listing, struct buf *out)
{
    const char *line = buf_str(&listing->line);
    SCOPED(freep) char *masked = own_secrets_mask(line);
    buf_add_str(out, masked);
    if ((listing->at_sdk_own && strstr(line, LAST_OF_SDK)) || listing->size >= LISTING_MAX_BYTES) {
        listing->phase = ENV_LISTING_OVER;
    }
    listing->at_sdk_own |= strstr(line, ONLY_SDK_SETS) != NULL;
    buf_set_len(&listing->line, 0);
}

static void look_for_heading(struct env_listing *listing, char c)
{
    listing->matched = c == HEADING[listing->matched] ? listing->matched + 1 : c == HEADING[0];
    if (listing->matched == strlen(HEADING)) {
        listing->phase = ENV_LISTING_INSIDE;
    }
}

void env_listing_feed(struct env_listing *listing, const char *data, size_t len, struct buf *out)
{
    size_t at = 0;
    for (; at < len && listing->phase == ENV_LISTING_AHEAD; at++) {
        look_for_heading(listing, data[at]);
    }
    buf_add(out, data, at);
    for (; at < len && listing->phase == ENV_LISTING_INSIDE; at++) {
        char c = data[at];
        if (++listing->size >= LISTING_MAX_BYTES || c == '\n' || c == '\r' || c == '\0') {
            release_line(listing, out);
            buf_add_char(out, c);
        } else {
            buf_add_char(&listing->line, c);
        }
    }
    buf_add(out, data + at, len - at);
}

void env_listing_finish(struct env_listing *listing, struct buf *out)
{
    release_line(listing, out);
    buf_done(&listing->line);
}
