#include "server/s3/s3_checksums.h"

#include "base/mem.h"
#include "base/str.h"

void s3_checksums_done(struct s3_checksums *sums)
{
    for (size_t i = 0; i < S3_CHECKSUM_KINDS; i++) {
        digest_done(&sums->kinds[i].digest);
        free(sums->kinds[i].claim);
    }
}

const char *s3_checksums_header(enum digest_kind kind)
{
    static const char *const names[] = {
        [DIGEST_CRC32C] = "x-amz-checksum-crc32c",       [DIGEST_CRC32] = "x-amz-checksum-crc32",
        [DIGEST_CRC64NVME] = "x-amz-checksum-crc64nvme", [DIGEST_SHA256] = "x-amz-checksum-sha256",
        [DIGEST_SHA1] = "x-amz-checksum-sha1",           [DIGEST_MD5] = "content-md5",
    };
    return names[kind];
}

void s3_checksums_expect(struct s3_checksums *sums, enum digest_kind kind, const char *claim)
{
    if (!TAKE_AND_SET(sums->kinds[kind].expected, true)) {
        digest_init(&sums->kinds[kind].digest, kind);
    }
    str_assign(&sums->kinds[kind].claim, claim);
}

bool s3_checksums_any(const struct s3_checksums *sums)
{
    bool any = false;
    for (size_t i = 0; i < S3_CHECKSUM_KINDS; i++) {
        any |= sums->kinds[i].expected;
    }
    return any;
}

void s3_checksums_add(struct s3_checksums *sums, const void *data, size_t len)
{
    for (size_t i = 0; i < S3_CHECKSUM_KINDS; i++) {
        if (sums->kinds[i].expected) {
            digest_add(&sums->kinds[i].digest, data, len);
        }
    }
}

void s3_checksums_add_values(struct s3_checksums *sums, const struct s3_checksums *part)
{
    for (size_t i = 0; i < S3_CHECKSUM_KINDS; i++) {
        if (sums->kinds[i].expected) {
            const struct digest_value *value = &part->kinds[i].value;
            digest_add(&sums->kinds[i].digest, value->bytes, value->len);
        }
    }
}

bool s3_checksums_verify(struct s3_checksums *sums, struct error *err)
{
    for (enum digest_kind kind = 0; kind <= DIGEST_MD5; kind++) {
        if (!sums->kinds[kind].expected) {
            continue;
        }
        sums->kinds[kind].value = digest_finish(&sums->kinds[kind].digest);
        struct wire_text found = digest_base64(sums->kinds[kind].value);
        if (!str_eq(found.text, sums->kinds[kind].claim)) {
            return error_set(err, ERROR_CORRUPT,
                             "the bytes that arrived have the %s checksum %s, but the request "
                             "gives %s; nothing was stored",
                             digest_name(kind), found.text, sums->kinds[kind].claim ?: "none");
        }
    }
    return true;
}
