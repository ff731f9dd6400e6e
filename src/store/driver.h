/* driver: declares what each kind of store implements. store.h gives each operation's contract. A
 * driver embeds these two structs as the first member of its own. */
#pragma once

#include "store/store.h"

struct store {
    const struct store_driver *driver;
    char *location;     /* the root, as a user would name it, without a final slash */
    char *folder;       /* its path, if it is on this machine */
    char *upload_notes; /* see unfinished.h; or NULL */
    _Atomic int64_t round_trip_ms;
};

struct store_upload {
    struct store *store;
};

/* Here no `ret_` pointer and no condition is NULL, and every key has passed `key_valid`. */
struct store_driver {
    void (*free)(struct store *store); /* all but the texts in `struct store` */
    bool (*key_valid)(const struct store *store, const char *key, struct error *err);
    __typeof__(store_endpoint) *endpoint; /* NULL for a folder */
    __typeof__(store_check) *check;
    __typeof__(store_head) *head;
    __typeof__(store_get) *get;
    __typeof__(store_verify) *verify; /* NULL if the store keeps no checksums */
    __typeof__(store_put) *put;
    __typeof__(store_upload_begin) *upload_begin;
    __typeof__(store_upload_part) *upload_part;
    __typeof__(store_copies_parts) *copies_parts; /* NULL if it never does */
    __typeof__(store_upload_copy_part) *upload_copy_part;
    __typeof__(store_upload_complete) *upload_complete;
    __typeof__(store_upload_free) *upload_free;
    __typeof__(store_abort_uploads) *abort_uploads;
    /* The uploads of that very key. NULL if the store clears up after dead writers by itself. */
    bool (*abort_key)(struct store *store, const char *key, struct progress *progress,
                      struct error *err);
    __typeof__(store_copy) *copy;
    __typeof__(store_delete) *delete;
    __typeof__(store_list) *list;
    __typeof__(store_list_again) *list_again; /* NULL if listings have no pages */
};
