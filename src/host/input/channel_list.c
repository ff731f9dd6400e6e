#include "host/input/channel_list.h"

#include <string.h>

#include "store/input_bucket.h"

bool channel_list_add(struct channel_list *list, enum channel_piece_kind kind, struct store *store,
                      const char *text, size_t len, struct error *err)
{
    if (list->pieces.len == CHANNEL_MAX_PIECES) {
        return error_set(err, ERROR_INVALID,
                         "a channel can hold %d objects and attributes; pack them into fewer",
                         CHANNEL_MAX_PIECES);
    }
    char *copy = memcpy(xcalloc(len + 1, 1), text, len);
    VEC_PUSH(&list->pieces, (struct channel_piece){kind, store, copy, len});
    return true;
}

bool channel_list_store(struct channel_list *list, const char *bucket, struct store **ret_store,
                        struct error *err)
{
    struct store *store = map_get(&list->stores, bucket);
    if (!store) {
        if (!input_bucket_open(bucket, &store, err)) {
            return false;
        }
        map_put(&list->stores, bucket, store);
    }
    *ret_store = store;
    return true;
}

void channel_list_done(struct channel_list *list)
{
    VEC_EACH(piece, &list->pieces) {
        free(piece->text);
    }
    free(list->pieces.items);
    MAP_EACH(entry, &list->stores) {
        store_free(entry->value);
    }
    map_done(&list->stores);
    *list = (struct channel_list){0};
}
