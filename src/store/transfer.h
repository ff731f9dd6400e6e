/* transfer: large objects and whole trees, moved by several threads in bounded memory.
 * Calls block. Bytes are counted in `progress` as they move. */
#pragma once

#include "store/store.h"

/* Writes the version `object` of `key` to the same offsets of `fd`; any other version gives
 * ERROR_CONFLICT. The bytes are checked against the store's checksum where there is one
 * (ERROR_CORRUPT). Adds nothing to the total in `progress`. `ret_crc32c` may be NULL. */
bool transfer_fetch(struct store *store, const char *key, const struct store_object *object, int fd,
                    struct progress *progress, uint32_t *ret_crc32c, struct error *err);

/* Writes `size` bytes of `source`, which several threads may read at once, as the object `key`.
 * Adds nothing to the total in `progress`. `ret_receipt` may be NULL. */
bool transfer_send(struct store *store, const char *key, const struct store_source *source,
                   int64_t size, struct progress *progress, struct store_receipt *ret_receipt,
                   struct error *err);

/* Downloads an input channel into `dir`, which is created, and adds its size to the total in
 * `progress`. `uri` is an S3Prefix: it may name a folder, with or without a final slash, one
 * object, or the start of several names. A local one names a folder or a file.
 * Nothing there is ERROR_NOT_FOUND. A key that would leave `dir` is ERROR_INVALID. */
bool transfer_fetch_tree(const char *uri, const char *dir, struct progress *progress,
                         struct error *err);

/* Fails as transfer_fetch_tree would if nothing is there or it may not be listed, but quickly. */
bool transfer_check_input(const char *uri, struct progress *progress, struct error *err);
