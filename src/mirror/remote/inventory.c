#include "mirror/remote/inventory.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/vec.h"
#include "mirror/remote/records.h"

enum { MAX_OBJECTS = 10000000 };

void inventory_done(struct inventory *inventory)
{
    map_done_with(&inventory->objects, free);
    strv_done(&inventory->nested);
    *inventory = (struct inventory){0};
}

static bool add_object(const char *key, const struct store_object *object, void *arg,
                       struct error *err)
{
    struct inventory *inventory = arg;
    if (str_ends(key, "/" RECORDS_HEAD)) {
        strv_add_owned(&inventory->nested, xstrndup(key, strlen(key) - strlen("/" RECORDS_HEAD)));
    }
    size_t etag_size = strlen(object->etag) + 1;
    struct inventory_item *item = xmalloc(sizeof(*item) + etag_size);
    item->size = object->size;
    memcpy(item->etag, object->etag, etag_size);
    free(map_put(&inventory->objects, key, item));
    return inventory->objects.len <= MAX_OBJECTS ||
           error_set(err, ERROR_INVALID,
                     "the prefix has over %d objects; name one that holds only checkpoints",
                     MAX_OBJECTS);
}

bool inventory_load(struct inventory *inventory, struct store *store, bool is_complete,
                    struct progress *progress, struct error *err)
{
    inventory->is_complete = is_complete;
    return store_list(store, is_complete ? "" : RECORDS_HOME, add_object, inventory, progress, err);
}

const struct inventory_item *inventory_find(const struct inventory *inventory, const char *key)
{
    return inventory_is_nested(inventory, key) ? NULL : map_get(&inventory->objects, key);
}

const struct inventory_item *inventory_find_side(const struct inventory *inventory,
                                                 const struct entry *entry)
{
    SCOPED(freep) char *key = records_side_key(entry->side);
    return map_get(&inventory->objects, key);
}

bool inventory_has_plain(const struct inventory *inventory, const char *path,
                         const struct entry *entry)
{
    const struct inventory_item *item = inventory_find(inventory, path);
    return item && item->size == entry->size;
}

bool inventory_is_nested(const struct inventory *inventory, const char *key)
{
    VEC_EACH(folder, &inventory->nested) {
        if (path_below(key, *folder)) {
            return true;
        }
    }
    return false;
}
