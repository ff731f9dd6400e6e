/* s3_driver: declares what the files of the S3 store share. */
#pragma once

#include "aws/bucket.h"
#include "store/driver.h"

struct s3_store {
    struct store store;
    struct bucket *bucket;
    char *bucket_name;
    char *prefix;               /* "", or with a final slash */
    atomic_bool framing_proven; /* the store is known to take the framing off uploads */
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

/* Puts "`verb` s3://..." in front of the error, and returns false. */
bool s3_fail(const struct store *store, const char *verb, const char *key, struct error *err);

/* Keeps an ETag without its quotes, so that it is the same wherever it came from. */
bool s3_set_etag(struct store_object *object, const char *etag, struct error *err);

/* The ERROR_CONFLICT of an object that is no longer the version that was asked for. */
bool s3_changed(struct error *err);

/* As store_head, but the error does not name the object. */
bool s3_stat(struct store *store, const char *key, struct progress *progress,
             struct store_object *ret_object, struct error *err);

__typeof__(store_head) s3_head;
__typeof__(store_get) s3_get;
__typeof__(store_verify) s3_verify;

__typeof__(store_check) s3_check;
__typeof__(store_list) s3_list;
__typeof__(store_abort_uploads) s3_abort_uploads;
bool s3_abort_key(struct store *store, const char *key, struct progress *progress,
                  struct error *err);

__typeof__(store_put) s3_put;
__typeof__(store_upload_begin) s3_upload_begin;
__typeof__(store_upload_part) s3_upload_part;
__typeof__(store_upload_complete) s3_upload_complete;
__typeof__(store_upload_free) s3_upload_free;
__typeof__(store_copy) s3_copy;
