/* s3_upload: declares what uploads in parts share with copies in parts. Errors do not name the
 * object. */
#pragma once

#include "base/vec.h"
#include "store/s3_driver.h"

struct s3_part {
    char *etag; /* NULL until it has been sent */
    int64_t len;
    uint32_t crc32c;
};

struct s3_upload {
    struct store_upload upload;
    char *key;
    char *id;
    char *note;                        /* to remove once it is completed or aborted; or NULL */
    _Atomic enum s3_checksum checksum; /* lowered if the store refuses it after all */
    atomic_bool framed; /* the store has accepted a part in the aws-chunked framing */
    bool has_copies;    /* its kind of checksum then says nothing about the store */
    bool completed;
    atomic_bool vanished; /* the store has said that it is not open */
    pthread_mutex_t lock; /* guards `parts` */
    VEC(struct s3_part) parts;
};

/* Sets *try_plainer if the store may take the upload with a plainer checksum. */
bool s3_upload_start(struct store *store, const char *key, enum s3_checksum checksum,
                     struct progress *progress, struct store_upload **ret_upload, bool *try_plainer,
                     struct error *err);
void s3_upload_address_part(struct bucket_call *call, const struct s3_upload *upload, int number);
void s3_upload_record_part(struct s3_upload *upload, int number,
                           const struct store_receipt *receipt);
bool s3_upload_finish(struct s3_upload *upload, struct progress *progress,
                      struct store_receipt *total, struct error *err);

/* Fills `object` from the answer to a write or a copy of `size` bytes. */
bool s3_describe_written(const struct bucket_call *call, int64_t size, struct store_object *object,
                         struct error *err);
