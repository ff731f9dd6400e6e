/* s3_checksums: checks the checksums that a client sends, as the bytes pass. */
#pragma once

#include "aws/digest.h"
#include "base/error.h"
#include "base/strv.h"

#define S3_CHECKSUMS_ALGORITHM "x-amz-checksum-algorithm"
#define S3_CHECKSUMS_TYPE "x-amz-checksum-type"

/* The types: of an object's bytes, or of its parts' checksums in a row. */
#define S3_CHECKSUMS_FULL "FULL_OBJECT"
#define S3_CHECKSUMS_COMPOSITE "COMPOSITE"

enum { S3_CHECKSUM_KINDS = DIGEST_MD5 + 1 };

/* All zeros expects nothing. */
struct s3_checksums {
    struct {
        bool expected;
        bool needs_claim;
        struct digest digest;
        char *claim;               /* in base 64; may be set last */
        struct digest_value value; /* once verified */
    } kinds[S3_CHECKSUM_KINDS];
};

void s3_checksums_done(struct s3_checksums *sums);

/* "x-amz-checksum-crc32", or "content-md5". */
const char *s3_checksums_header(enum digest_kind kind);

/* The kind whose x-amz-checksum header this is. */
bool s3_checksums_find_kind(const char *header, enum digest_kind *ret_kind);

/* The kind of a name such as "CRC32". */
bool s3_checksums_find_algorithm(const char *name, enum digest_kind *ret_kind);

/* Has this kind computed, whether or not there is a claim to check it against. */
void s3_checksums_compute(struct s3_checksums *sums, enum digest_kind kind);

/* `claim` may be NULL for now. */
void s3_checksums_expect(struct s3_checksums *sums, enum digest_kind kind, const char *claim);

void s3_checksums_add(struct s3_checksums *sums, const void *data, size_t len);

/* Adds the verified values of a part, each to the checksum of its own kind. */
void s3_checksums_add_values(struct s3_checksums *sums, const struct s3_checksums *part);

/* ERROR_CORRUPT if a claim is wrong or was never made. */
bool s3_checksums_verify(struct s3_checksums *sums, struct error *err);

/* Adds the verified values but MD5 as headers. `parts` is the count of the values that they were
 * made from, or 0 if they are of bytes. */
void s3_checksums_add_headers(const struct s3_checksums *sums, size_t parts, struct strv *out);

/* Adds the first `size` bytes of a file to `sums`, and to `also`, which may be NULL. */
bool s3_checksums_add_file(struct s3_checksums *sums, struct s3_checksums *also, int fd,
                           int64_t size, struct error *err);
