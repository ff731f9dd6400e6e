#include "host/input/channel_list.h"

#include <stdio.h>
#include <string.h>

#include "base/str.h"
#include "store/input_bucket.h"

void channel_piece_describe(struct channel_piece *piece, const struct store_object *object)
{
    str_assign(&piece->etag, object->etag);
    piece->size = object->size;
}

struct store_object channel_piece_object(const struct channel_piece *piece)
{
    struct store_object object = {.size = piece->size};
    snprintf(object.etag, sizeof(object.etag), "%s", piece->etag);
    return object;
}

bool channel_list_add(struct channel_list *list, enum channel_piece_kind kind, struct store *store,
                      const char *text, size_t len, struct error *err)
{
    if (list->pieces.len == CHANNEL_MAX_PIECES) {
        return error_set(err, ERROR_INVALID,
                         "a channel can hold %d objects and attributes; pack them into fewer",
                         CHANNEL_MAX_PIECES);
    }
    char *copy = memcpy(xcalloc(len + 1, 1), text, len);
    VEC_PUSH(&list->pieces, (struct channel_piece){kind, store, copy, .len = len});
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
        free(piece->etag);
    }
    free(list->pieces.items);
    MAP_EACH(entry, &list->stores) {
        store_free(entry->value);
    }
    map_done(&list->stores);
    *list = (struct channel_list){0};
}
