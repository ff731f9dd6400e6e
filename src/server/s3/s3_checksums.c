#include "server/s3/s3_checksums.h"

#include <strings.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"

#define READ_BYTES (256 * KIB)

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

bool s3_checksums_find_kind(const char *header, enum digest_kind *ret_kind)
{
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        if (strcasecmp(header, s3_checksums_header(kind)) == 0) {
            *ret_kind = kind;
            return true;
        }
    }
    return false;
}

bool s3_checksums_find_algorithm(const char *name, enum digest_kind *ret_kind)
{
    SCOPED(freep) char *header = xasprintf("x-amz-checksum-%s", name);
    return s3_checksums_find_kind(header, ret_kind);
}

void s3_checksums_compute(struct s3_checksums *sums, enum digest_kind kind)
{
    if (!TAKE_AND_SET(sums->kinds[kind].expected, true)) {
        digest_init(&sums->kinds[kind].digest, kind);
    }
}

void s3_checksums_expect(struct s3_checksums *sums, enum digest_kind kind, const char *claim)
{
    s3_checksums_compute(sums, kind);
    sums->kinds[kind].needs_claim = true;
    str_assign(&sums->kinds[kind].claim, claim);
}

static bool expects_any(const struct s3_checksums *sums)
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
        if (sums->kinds[kind].needs_claim && !str_eq(found.text, sums->kinds[kind].claim)) {
            return error_set(err, ERROR_CORRUPT,
                             "the bytes that arrived have the %s checksum %s, but the request "
                             "gives %s; nothing was stored",
                             digest_name(kind), found.text, sums->kinds[kind].claim ?: "none");
        }
    }
    return true;
}

void s3_checksums_add_headers(const struct s3_checksums *sums, size_t parts, struct strv *out)
{
    SCOPED(freep) char *suffix = parts > 0 ? xasprintf("-%zu", parts) : xstrdup("");
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        if (sums->kinds[kind].expected) {
            strv_addf(out, "%s: %s%s", s3_checksums_header(kind),
                      digest_base64(sums->kinds[kind].value).text, suffix);
        }
    }
}

bool s3_checksums_add_file(struct s3_checksums *sums, struct s3_checksums *also, int fd,
                           int64_t size, struct error *err)
{
    if (!expects_any(sums) && !(also && expects_any(also))) {
        return true;
    }
    SCOPED(freep) char *block = xmalloc(READ_BYTES);
    for (int64_t at = 0; at < size; at += READ_BYTES) {
        size_t len = (size_t)MIN(size - at, READ_BYTES);
        if (!fd_pread_all(fd, block, len, at, err)) {
            return false;
        }
        s3_checksums_add(sums, block, len);
        if (also) {
            s3_checksums_add(also, block, len);
        }
    }
    return true;
}
