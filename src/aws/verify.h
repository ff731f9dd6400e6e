/* verify: checks a whole object's bytes against the best checksum in its headers. No I/O. */
#pragma once

#include "aws/digest.h"
#include "base/error.h"
#include "base/strv.h"

/* What the headers say that the bytes come to. */
struct verify_claim {
    enum digest_kind kind;
    bool is_etag; /* an MD5 in hexadecimal; the others are in base 64 */
    char value[64];
    int64_t parts; /* if not 0, the value is that of this many parts' values in a row */
};

/* Finds the cheapest claim. An ETag comes last, and only with `trust_etag` and if the object's
 * encryption leaves it an MD5. */
bool verify_find_claim(const struct strv *headers, bool trust_etag, struct verify_claim *ret_claim);

/* All zeros checks nothing. */
struct verifier {
    bool active;
    struct verify_claim claim;
    int64_t part_size;
    int64_t part_filled;
    struct digest part;
    struct digest whole;
};

/* `part_size` is that of every part but the last, and matters only if the claim has parts. */
void verifier_init(struct verifier *verifier, const struct verify_claim *claim, int64_t part_size);
void verifier_done(struct verifier *verifier);
void verifier_add(struct verifier *verifier, const char *data, size_t len);

/* A mismatch is ERROR_CORRUPT. */
bool verifier_finish(struct verifier *verifier, struct error *err);
