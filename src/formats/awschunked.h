/* awschunked: parses the framing that S3 clients put around a body, so that its checksum can follow
 * it:
 *
 *     5\r\nhello\r\n0\r\nx-amz-checksum-crc32:NhCmhg==\r\n\r\n */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

enum awschunked_step {
    AWSCHUNKED_SIZE,
    AWSCHUNKED_DATA,
    AWSCHUNKED_DATA_END,
    AWSCHUNKED_TRAILERS,
    AWSCHUNKED_DONE,
};

/* All zeros is a decoder at the start of a body. */
struct awschunked {
    enum awschunked_step step;
    uint64_t left; /* of this chunk's data */
    struct buf line;
    struct strv trailers; /* "name: value" */
};

void awschunked_done(struct awschunked *decoder);

typedef bool awschunked_sink(void *arg, const char *data, size_t len, struct error *err);

/* Takes the body in pieces of any size. Bad framing, a line over 1 KiB and more than 8 trailers are
 * ERROR_INVALID. */
bool awschunked_feed(struct awschunked *decoder, const char *data, size_t len,
                     awschunked_sink *sink, void *arg, struct error *err);
