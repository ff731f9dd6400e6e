/* channel_list: holds the objects, files and values of one input channel, in order. */
#pragma once

#include "base/map.h"
#include "cache/cache.h"
#include "spec/spec.h"

enum { CHANNEL_MAX_PIECES = 50 * 1000 * 1000 };

struct channel_piece {
    enum channel_piece_kind { PIECE_OBJECT, PIECE_FILE, PIECE_VALUE } kind;
    struct store *store; /* an object's bucket */
    char *text;          /* the key, the path, or the value itself */
    size_t len;

    /* An object's version, from a listing or channel_list_describe. Until then the ETag is NULL. */
    char *etag;
    int64_t size;
};

void channel_piece_describe(struct channel_piece *piece, const struct store_object *object);
struct store_object channel_piece_object(const struct channel_piece *piece);

/* An entry is what gets shuffled: one object, or the attributes of one line of an augmented
 * manifest. Entry `i` is the `width` pieces from `i * width` on. */
struct channel_list {
    VEC(struct channel_piece) pieces;
    size_t width;
    size_t prefix_len; /* in a ManifestFile or a local folder, a piece's text from here on is its
                          name */
    struct map stores; /* by bucket */
    struct spec_share share; /* this host's; a count of 0 is all */
    struct cache *cache;     /* if set before the list is loaded, it makes listings faster */
};

/* The first copies `text`; the second opens each bucket once. */
bool channel_list_add(struct channel_list *list, enum channel_piece_kind kind, struct store *store,
                      const char *text, size_t len, struct error *err);
bool channel_list_store(struct channel_list *list, const char *bucket, struct store **ret_store,
                        struct error *err);
void channel_list_done(struct channel_list *list);
