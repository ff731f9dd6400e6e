/* s3_operations: declares the operations that s3_router.c routes to. Each replies. A `_begin` runs
 * before the body has come, and replies only to refuse it. */
#pragma once

#include "server/s3/s3_request.h"

typedef bool s3_operation(struct s3_request *op);

s3_operation s3_buckets_list, s3_buckets_create, s3_buckets_head, s3_buckets_location,
    s3_buckets_delete, s3_buckets_list_objects;

s3_operation s3_objects_get, s3_objects_attributes, s3_objects_tags, s3_objects_put_begin,
    s3_objects_put, s3_objects_copy, s3_objects_delete, s3_objects_delete_many;

s3_operation s3_multipart_create, s3_multipart_put_begin, s3_multipart_put, s3_multipart_copy,
    s3_multipart_complete, s3_multipart_abort, s3_multipart_list, s3_multipart_list_parts;

/* Steps that objects and uploads in parts share. */

/* Creates op->draft in `store`. */
bool s3_objects_draft(struct s3_request *op, struct store *store);

bool s3_objects_write_failed(struct s3_request *op, struct error *err);

/* Adds the request's headers of these kinds (s3_metadata.h) to op->metadata. */
bool s3_objects_take_metadata(struct s3_request *op, unsigned kinds);

/* Adds what x-amz-copy-source names to op->draft, and the source's metadata to `metadata`. */
bool s3_objects_append_source(struct s3_request *op, struct strv *metadata);

/* Adds the checksum of op->draft to op->metadata, by an algorithm such as "CRC32". */
bool s3_objects_sum_draft(struct s3_request *op, const char *algorithm);

/* Makes op->draft the request's object, with op->metadata, if the request's conditions hold. */
bool s3_objects_publish(struct s3_request *op, struct store_object *ret_object);

/* These repeat the encryption and the checksums in op->metadata. */
bool s3_objects_reply_stored(struct s3_request *op, const struct store_object *object);
bool s3_objects_reply_copied(struct s3_request *op, const char *root,
                             const struct store_object *object);
