/* inventory: lists the objects of a prefix, so that they can be compared with its records. */
#pragma once

#include "mirror/remote/manifest.h"
#include "store/store.h"

struct inventory_item {
    int64_t size;
    char etag[];
};

/* All zeros is an empty one. */
struct inventory {
    struct map objects; /* by key */
    struct strv nested; /* the folders of other mirrors, whose objects are left out */
    bool is_complete;   /* it has the plain objects too, and not only our records */
};

void inventory_done(struct inventory *inventory);
bool inventory_load(struct inventory *inventory, struct store *store, bool is_complete,
                    struct progress *progress, struct error *err);

/* These return NULL if there is no such object. */
const struct inventory_item *inventory_find(const struct inventory *inventory, const char *key);
const struct inventory_item *inventory_find_side(const struct inventory *inventory,
                                                 const struct entry *entry);

/* Whether the path has an object of the entry's size. */
bool inventory_has_plain(const struct inventory *inventory, const char *path,
                         const struct entry *entry);

/* Whether the key is in another mirror's prefix. */
bool inventory_is_nested(const struct inventory *inventory, const char *key);
