/* transfer_patch: writes an object from parts of another and parts that are sent, and proves that
 * the result has the source's bytes. What the store gives no checksum for is read back. */
#pragma once

#include "store/transfer.h"

struct transfer_patch {
    const char *from;
    struct store_object base;          /* the version of `from` */
    const struct transfer_part *parts; /* at least one has an origin, which stands for `from` */
    size_t count;
    const struct store_source *source;
};

/* The store must copy parts. After a failure, `key` may have wrong bytes or get them later, so it
 * must be a name that nobody reads and that is never used again. The bytes of a failure are added
 * to the total in `progress`, as are those that are read back. */
bool transfer_patch(struct store *store, const char *key, const struct transfer_patch *patch,
                    struct progress *progress, struct store_receipt *ret_receipt,
                    struct error *err);
