#include "aws/verify.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "aws/md5_lanes.h"
#include "base/mem.h"
#include "base/str.h"
#include "http/http.h"

enum {
    MD5_HEX_LEN = 32,
    MAX_PARTS = 10000,
    READ_BYTES = 256 << 10,
    LANE_BYTES = 32 << 10,
    LANE_STRIDE = LANE_BYTES + MD5_BLOCK_BYTES, /* so that the lanes use different cache sets */
    MIN_LANES = 4,                              /* fewer parts are faster one by one */
};

/* "VALUE" or "VALUE-PARTS". */
static bool parse_claim(const char *text, struct verify_claim *claim)
{
    size_t len = strcspn(text, "-");
    claim->parts = 0;
    snprintf(claim->value, sizeof(claim->value), "%.*s", (int)len, text);
    return len > 0 && (!text[len] || str_to_int(text + len + 1, 1, MAX_PARTS, &claim->parts));
}

static bool find_checksum(const struct strv *headers, struct verify_claim *claim)
{
    static const char *const names[] = {
        [DIGEST_CRC32C] = "x-amz-checksum-crc32c",       [DIGEST_CRC32] = "x-amz-checksum-crc32",
        [DIGEST_CRC64NVME] = "x-amz-checksum-crc64nvme", [DIGEST_SHA256] = "x-amz-checksum-sha256",
        [DIGEST_SHA1] = "x-amz-checksum-sha1",
    };
    bool composite = str_eq(http_header(headers, "x-amz-checksum-type"), "COMPOSITE");
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (parse_claim(http_header(headers, names[i]) ?: "", claim) &&
            (claim->parts > 0 || !composite)) {
            claim->kind = (enum digest_kind)i;
            return true;
        }
    }
    return false;
}

static bool find_md5(const struct strv *headers, struct verify_claim *claim)
{
    const char *encryption = http_header(headers, "x-amz-server-side-encryption") ?: "AES256";
    const char *quoted = http_header(headers, "etag") ?: "";
    quoted += *quoted == '"';
    SCOPED(freep) char *etag = xstrndup(quoted, strcspn(quoted, "\""));
    for (char *c = etag; *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    claim->kind = DIGEST_MD5;
    claim->is_etag = true;
    return str_eq(encryption, "AES256") && parse_claim(etag, claim) &&
           strlen(claim->value) == MD5_HEX_LEN &&
           strspn(claim->value, "0123456789abcdef") == MD5_HEX_LEN;
}

bool verify_find_claim(const struct strv *headers, bool trust_etag, struct verify_claim *ret_claim)
{
    struct verify_claim claim = {0};
    if (!find_checksum(headers, &claim) && !(trust_etag && find_md5(headers, &claim))) {
        return false;
    }
    *ret_claim = claim;
    return true;
}

void verifier_init(struct verifier *verifier, const struct verify_claim *claim, int64_t part_size)
{
    *verifier = (struct verifier){.active = true, .claim = *claim, .part_size = part_size};
    digest_init(&verifier->whole, claim->kind);
    if (claim->parts > 0) {
        digest_init(&verifier->part, claim->kind);
    }
}

void verifier_done(struct verifier *verifier)
{
    digest_done(&verifier->part);
    digest_done(&verifier->whole);
    verifier->active = false;
}

static void end_part(struct verifier *verifier)
{
    struct digest_value value = digest_finish(&verifier->part);
    digest_add(&verifier->whole, value.bytes, value.len);
    verifier->part_filled = 0;
}

void verifier_add(struct verifier *verifier, const char *data, size_t len)
{
    if (!verifier->active) {
        return;
    }
    if (verifier->claim.parts == 0) {
        digest_add(&verifier->whole, data, len);
        return;
    }
    for (size_t step = 0; len > 0; data += step, len -= step) {
        if (verifier->part_filled == verifier->part_size) {
            end_part(verifier);
        }
        step = MIN(len, (size_t)(verifier->part_size - verifier->part_filled));
        digest_add(&verifier->part, data, step);
        verifier->part_filled += (int64_t)step;
    }
}

/* Adds `count` whole parts from `offset` on. */
static bool read_side_by_side(struct verifier *verifier, int64_t offset, int64_t count,
                              verifier_reader *read, void *arg, struct error *err)
{
    SCOPED(freep) char *blocks = xcalloc(MD5_LANES, LANE_STRIDE);
    struct digest_value values[MD5_LANES];
    struct md5_lanes lanes;
    md5_lanes_init(&lanes);
    for (int64_t at = 0;; at += LANE_BYTES) {
        size_t len = (size_t)MIN(verifier->part_size - at, LANE_BYTES);
        for (int64_t lane = 0; lane < count; lane++) {
            if (!read(arg, blocks + lane * LANE_STRIDE, len,
                      offset + lane * verifier->part_size + at, err)) {
                return false;
            }
        }
        if (at + LANE_BYTES >= verifier->part_size) {
            md5_lanes_finish(&lanes, blocks, LANE_STRIDE, len, values);
            break;
        }
        md5_lanes_add(&lanes, blocks, LANE_STRIDE, len);
    }
    for (int64_t lane = 0; lane < count; lane++) {
        digest_add(&verifier->whole, values[lane].bytes, values[lane].len);
    }
    return true;
}

bool verifier_read(struct verifier *verifier, int64_t size, verifier_reader *read, void *arg,
                   struct error *err)
{
    if (!verifier->active) {
        return true;
    }
    int64_t at = 0;
    bool has_lanes = verifier->claim.kind == DIGEST_MD5 && verifier->claim.parts > 0;
    /* The last part may be shorter, so it takes no lane. */
    for (int64_t left = has_lanes ? (size - 1) / verifier->part_size : 0; left >= MIN_LANES;) {
        int64_t count = MIN(left, MD5_LANES);
        if (!read_side_by_side(verifier, at, count, read, arg, err)) {
            return false;
        }
        at += count * verifier->part_size;
        left -= count;
    }
    SCOPED(freep) char *block = xmalloc(READ_BYTES);
    for (; at < size; at += READ_BYTES) {
        size_t len = (size_t)MIN(size - at, READ_BYTES);
        if (!read(arg, block, len, at, err)) {
            return false;
        }
        verifier_add(verifier, block, len);
    }
    return true;
}

bool verifier_finish(struct verifier *verifier, struct error *err)
{
    const struct verify_claim *claim = &verifier->claim;
    if (!verifier->active) {
        return true;
    }
    if (claim->parts > 0) {
        end_part(verifier);
    }
    struct digest_value value = digest_finish(&verifier->whole);
    struct wire_text actual = claim->is_etag ? digest_hex(value) : digest_base64(value);
    if (str_eq(actual.text, claim->value)) {
        return true;
    }
    return error_set(err, ERROR_CORRUPT,
                     "the download is corrupt: its %s checksum is %s, but the store has %s%s",
                     digest_name(claim->kind), actual.text, claim->value,
                     claim->is_etag ? "; if this store's ETags are not MD5 sums, set "
                                      "AWS_RESPONSE_CHECKSUM_VALIDATION=when_required"
                                    : "");
}
