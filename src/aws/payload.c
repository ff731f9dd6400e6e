#include "aws/payload.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "aws/digest.h"
#include "base/mem.h"
#include "base/units.h"

/* A server may hold a whole chunk in memory. */
#define CHUNK_BYTES MIB
#define READ_BYTES (256 * KIB)

#define CHUNK_HEAD "%" PRIx64 "\r\n"
#define CHUNK_END "\r\n"
#define LAST_CHUNK "0\r\n" PAYLOAD_TRAILER ":%.8s\r\n\r\n"

static int64_t chunk_wire_len(int64_t len)
{
    return len > 0 ? snprintf(NULL, 0, CHUNK_HEAD CHUNK_END, len) + len : 0;
}

int64_t payload_wire_len(const struct payload *payload)
{
    if (!payload->framed) {
        return payload->len;
    }
    return payload->len / CHUNK_BYTES * chunk_wire_len(CHUNK_BYTES) +
           chunk_wire_len(payload->len % CHUNK_BYTES) +
           snprintf(NULL, 0, LAST_CHUNK, digest_format_crc32c(0).text);
}

static void begin_chunk(struct payload *payload)
{
    const char *end = payload->taken > 0 ? CHUNK_END : "";
    char *frame = payload->frame;
    int len = 0;
    payload->chunk_left = MIN(payload->len - payload->taken, CHUNK_BYTES);
    if (payload->framed && payload->chunk_left > 0) {
        len = snprintf(frame, sizeof(payload->frame), "%s" CHUNK_HEAD, end, payload->chunk_left);
    } else if (payload->framed) {
        len = snprintf(frame, sizeof(payload->frame), "%s" LAST_CHUNK, end,
                       digest_format_crc32c(payload->crc32c).text);
    }
    payload->frame_len = (size_t)len;
    payload->frame_sent = 0;
}

bool payload_read(struct payload *payload, char *data, size_t len, int64_t offset,
                  struct error *err)
{
    if (offset == 0) {
        payload->crc32c = 0;
        payload->taken = 0;
        begin_chunk(payload);
    }
    for (size_t step = 0; len > 0; data += step, len -= step) {
        if (payload->frame_sent < payload->frame_len) {
            step = MIN(len, payload->frame_len - payload->frame_sent);
            memcpy(data, payload->frame + payload->frame_sent, step);
            payload->frame_sent += step;
            continue;
        }
        step = MIN(len, (size_t)payload->chunk_left);
        if (!payload->read(payload->arg, data, step, payload->start + payload->taken, err)) {
            return false;
        }
        payload->crc32c = crc32c_add(payload->crc32c, data, step);
        payload->taken += (int64_t)step;
        payload->chunk_left -= (int64_t)step;
        if (payload->chunk_left == 0) {
            begin_chunk(payload);
        }
    }
    return true;
}

bool payload_md5(const struct payload *payload, struct digest_value *ret_md5, struct error *err)
{
    SCOPED(freep) char *block = xmalloc(READ_BYTES);
    SCOPED(digest_done) struct digest digest = {0};
    digest_init(&digest, DIGEST_MD5);
    for (int64_t at = 0; at < payload->len; at += READ_BYTES) {
        size_t len = (size_t)MIN(payload->len - at, READ_BYTES);
        if (!payload->read(payload->arg, block, len, payload->start + at, err)) {
            return false;
        }
        digest_add(&digest, block, len);
    }
    *ret_md5 = digest_finish(&digest);
    return true;
}
