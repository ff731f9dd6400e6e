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

/* Fills `data` with the object's bytes from `offset` on. */
typedef bool verifier_reader(void *arg, void *data, size_t len, int64_t offset, struct error *err);

/* In place of verifier_add, reads all `size` bytes, in whichever order is the fastest to check. */
bool verifier_read(struct verifier *verifier, int64_t size, verifier_reader *read, void *arg,
                   struct error *err);

/* A mismatch is ERROR_CORRUPT. */
bool verifier_finish(struct verifier *verifier, struct error *err);
