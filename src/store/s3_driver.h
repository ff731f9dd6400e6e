/* s3_driver: declares what the files of the S3 store share. */
#pragma once

#include "aws/bucket.h"
#include "store/driver.h"

#define S3_GENERATION_HEADER "x-goog-generation"

/* The checksums that uploads carry, from the best to the one that every store takes. */
enum s3_checksum {
    S3_CRC_OF_WHOLE, /* a CRC-32C with each request, and one of the object that parts make up */
    S3_CRC_OF_PARTS, /* a CRC-32C with each request */
    S3_MD5,          /* an MD5 with each request, for which the bytes are read twice */
};

/* The ways of putting a condition on a write. */
enum s3_guard {
    S3_GUARD_UNKNOWN,
    S3_GUARD_NONE,       /* the store ignores conditions, or does not implement them */
    S3_GUARD_QUOTED,     /* If-Match: "ETAG", as HTTP has it */
    S3_GUARD_BARE,       /* If-Match: ETAG, for Ceph and the services that are built on it */
    S3_GUARD_GENERATION, /* Google's number for the version of an object */
};

struct s3_store {
    struct store store;
    struct bucket *bucket;
    char *bucket_name;
    char *prefix; /* "", or with a final slash */

    /* What the store's answers have shown about it. */
    _Atomic enum s3_checksum checksum; /* the best that it has not refused */
    atomic_bool framing_proven;        /* it takes the framing off uploads */
    _Atomic enum s3_guard guard;       /* one with which it refuses a false condition */
    atomic_bool guard_proven;          /* with that one, it has also accepted a true ETag */
    atomic_bool copies_without_crc;    /* it copies a part only in an upload that has no CRCs */
    atomic_bool refuses_part_copies;

    _Atomic(char *) stray_probe; /* the key of a probe's object that may be left; or NULL */
};

static inline struct s3_store *s3_of(const struct store *store)
{
    return (struct s3_store *)store;
}

/* The key within the bucket. */
char *s3_full_key(const struct store *store, const char *key);

/* Makes the call on an object, or for a NULL key on the bucket. */
bool s3_call(struct store *store, const char *key, struct bucket_call *call,
             struct progress *progress, struct error *err);

/* Whether the store is Amazon's own, about which nothing has to be found out. */
bool s3_is_amazon(const struct store *store);

/* Puts "`verb` s3://..." in front of the error, and returns false. */
bool s3_fail(const struct store *store, const char *verb, const char *key, struct error *err);

/* Keeps an ETag without its quotes, so that it is the same wherever it came from. */
bool s3_set_etag(struct store_object *object, const char *etag, struct error *err);

/* The ERROR_CONFLICT of an object that is no longer the version that was asked for. */
bool s3_changed(struct error *err);

/* As store_head, but the error does not name the object. */
bool s3_stat(struct store *store, const char *key, struct progress *progress,
             struct store_object *ret_object, struct error *err);

/* The same, and gives Google's number for that version, or 0 in another store. */
bool s3_stat_generation(struct store *store, const char *key, struct progress *progress,
                        struct store_object *ret_object, int64_t *ret_generation,
                        struct error *err);

/* A write of a whole object. */
struct s3_write {
    const char *key;
    const struct store_source *source;
    int64_t size;
    const char *condition; /* a header as "name: value", or NULL */

    /* Set by s3_write. */
    struct store_receipt receipt;
    bool is_google; /* the answer had a generation */
};

/* Sends the object with a checksum that the store takes. A condition that fails is ERROR_CONFLICT.
 * The error does not name the object. */
bool s3_write(struct store *store, struct s3_write *write, struct progress *progress,
              struct error *err);

__typeof__(store_head) s3_head;
__typeof__(store_get) s3_get;
__typeof__(store_verify) s3_verify;

__typeof__(store_check) s3_check;
__typeof__(store_list) s3_list;
__typeof__(store_list_again) s3_list_again;
__typeof__(store_abort_uploads) s3_abort_uploads;
bool s3_abort_key(struct store *store, const char *key, struct progress *progress,
                  struct error *err);

/* Makes one short try at deleting what a probe for conditions may have left. */
void s3_clear_probe(struct store *store);

__typeof__(store_put) s3_put;
__typeof__(store_upload_begin) s3_upload_begin;
__typeof__(store_upload_part) s3_upload_part;
__typeof__(store_upload_complete) s3_upload_complete;
__typeof__(store_upload_free) s3_upload_free;

__typeof__(store_copy) s3_copy;
__typeof__(store_copies_parts) s3_copies_parts;
__typeof__(store_upload_copy_part) s3_upload_copy_part;
