/* payload: reads an object's bytes for an upload, once, and checksums them as they go. In the
 * aws-chunked framing the CRC-32C follows them, so it need not be known beforehand. */
#pragma once

#include <stdint.h>

#include "aws/digest.h"
#include "base/error.h"

#define PAYLOAD_TRAILER "x-amz-checksum-crc32c"

struct payload {
    bool (*read)(void *arg, void *data, size_t len, int64_t offset, struct error *err);
    void *arg;
    int64_t start; /* of the bytes, within what `read` reads */
    int64_t len;
    bool with_crc; /* the store is sent the CRC-32C to check; else an MD5 */

    bool framed;
    uint32_t crc32c; /* of the bytes so far */
    int64_t taken;
    int64_t chunk_left;
    char frame[64]; /* what goes before the next bytes */
    size_t frame_len;
    size_t frame_sent;
};

/* The length of the body, framing included. */
int64_t payload_wire_len(const struct payload *payload);

/* Gives the next `len` bytes of the body. An `offset` of 0 starts again. */
bool payload_read(struct payload *payload, char *data, size_t len, int64_t offset,
                  struct error *err);

/* Reads all the bytes, for a store that knows no CRCs. */
bool payload_md5(const struct payload *payload, struct digest_value *ret_md5, struct error *err);
