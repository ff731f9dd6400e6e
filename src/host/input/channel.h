/* channel: lists what an input channel holds, in order, from a prefix or a manifest. The list
 * depends only on the request and the store, so every host of a job makes the same one. */
#pragma once

#include "base/map.h"
#include "spec/spec.h"
#include "store/store.h"

enum { CHANNEL_MAX_PIECES = 50 * 1000 * 1000 };

struct channel_piece {
    enum channel_piece_kind { PIECE_OBJECT, PIECE_FILE, PIECE_VALUE } kind;
    struct store *store; /* an object's bucket */
    char *text;          /* the key, the path, or the value itself */
    size_t len;
};

/* An entry is what gets shuffled: one object, or the attributes of one line of an augmented
 * manifest. Entry `i` is the `width` pieces from `i * width` on. */
struct channel_list {
    VEC(struct channel_piece) pieces;
    size_t width;
    size_t prefix_len; /* in a ManifestFile or a local folder, a piece's text from here on is its
                          name */
    struct map stores; /* by bucket */
    struct spec_share share; /* this host's; a count of 0 is all */
};

bool channel_is_pipe(const struct spec_channel *channel);
bool channel_has_manifest(const struct spec_channel *channel);

/* Refuses settings that do not go together. Pure. */
bool channel_check(const struct spec *spec, const struct spec_channel *channel, struct error *err);

/* Blocks. `list` starts as all zeros. An empty channel is an error. */
bool channel_list_load(struct channel_list *list, const struct spec_channel *channel,
                       struct spec_share share, struct progress *progress, struct error *err);
void channel_list_done(struct channel_list *list);

/* The numbers of this host's entries in the order of one epoch, for the caller to free. The hosts
 * are dealt theirs in turn, after any shuffle. Pure. */
size_t *channel_list_order(const struct channel_list *list, const struct spec_channel *channel,
                           uint64_t epoch, size_t *ret_count);

/* Downloads or copies this host's entries into the new folder `dir`. Blocks. */
bool channel_list_fetch(const struct channel_list *list, const struct spec_channel *channel,
                        const char *dir, struct progress *progress, struct error *err);

/* Opens a PIECE_FILE, which must be an ordinary file or a link to one. */
bool channel_open_file(const char *path, int *ret_fd, struct error *err);
