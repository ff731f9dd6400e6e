#include "aws/verify.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "http/http.h"

enum { MD5_HEX_LEN = 32, MAX_PARTS = 10000 };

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
