/* s3_checksums: checks the checksums that a client sends, as the bytes pass. */
#pragma once

#include "aws/digest.h"
#include "base/error.h"
#include "base/strv.h"

enum { S3_CHECKSUM_KINDS = DIGEST_MD5 + 1 };

/* All zeros expects nothing. */
struct s3_checksums {
    struct {
        bool expected;
        struct digest digest;
        char *claim;               /* in base 64; may be set last */
        struct digest_value value; /* once verified */
    } kinds[S3_CHECKSUM_KINDS];
};

void s3_checksums_done(struct s3_checksums *sums);

/* "x-amz-checksum-crc32", or "content-md5". */
const char *s3_checksums_header(enum digest_kind kind);

/* `claim` may be NULL for now. */
void s3_checksums_expect(struct s3_checksums *sums, enum digest_kind kind, const char *claim);

bool s3_checksums_any(const struct s3_checksums *sums);

void s3_checksums_add(struct s3_checksums *sums, const void *data, size_t len);

/* Adds the verified values of a part, each to the checksum of its own kind. */
void s3_checksums_add_values(struct s3_checksums *sums, const struct s3_checksums *part);

/* ERROR_CORRUPT if a claim is wrong or was never made. */
bool s3_checksums_verify(struct s3_checksums *sums, struct error *err);
