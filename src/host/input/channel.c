#include "host/input/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/uri.h"
#include "host/input/channel_manifest.h"
#include "store/transfer.h"

#define MANIFEST_MAX_BYTES GIB

/* A listing gives that many objects for about the cost of asking after one. */
enum { LISTED_PER_HEAD = 10, HEADS_PER_PAGE = 1000 / LISTED_PER_HEAD };

static bool is_augmented(const struct spec_channel *channel)
{
    return channel->type == CHANNEL_AUGMENTED_MANIFEST;
}

bool channel_is_pipe(const struct spec_channel *channel)
{
    return str_eq(channel->mode, "Pipe");
}

bool channel_has_manifest(const struct spec_channel *channel)
{
    return channel->type != CHANNEL_PREFIX;
}

bool channel_is_local_prefix(const struct spec_channel *channel)
{
    return str_starts(channel->uri, "file://") && !channel_has_manifest(channel) &&
           !channel->is_archive;
}

static bool is_fifo_name(const char *name, const struct spec_channel *piped)
{
    const char *rest = str_after(name, piped->name);
    const char *epoch = rest ? str_after(rest, "_") : NULL;
    return !str_empty(epoch) && !epoch[strspn(epoch, "0123456789")];
}

bool channel_check(const struct spec *spec, const struct spec_channel *channel, struct error *err)
{
    if (is_augmented(channel) && !channel_is_pipe(channel)) {
        return error_set(err, ERROR_INVALID,
                         "an AugmentedManifestFile can only be streamed; set InputMode to Pipe");
    }
    if (is_augmented(channel) && json_array_size(channel->attributes) == 0) {
        return error_set(err, ERROR_INVALID,
                         "nothing says what to take from each line of the AugmentedManifestFile; "
                         "set AttributeNames");
    }
    if (channel_has_manifest(channel) && str_eq(channel->mode, "FastFile")) {
        return error_set(err, ERROR_INVALID, "FastFile takes no manifest; set InputMode to File");
    }
    VEC_EACH(other, &spec->channels) {
        if (channel_is_pipe(other) && !channel_is_pipe(channel) &&
            is_fifo_name(channel->name, other)) {
            return error_set(err, ERROR_INVALID,
                             "a FIFO of the Pipe channel %s needs the same name; rename one",
                             other->name);
        }
    }
    return true;
}

struct listing {
    struct channel_list *list;
    struct store *store;
    const char *root; /* a key's prefix, or a folder */
    struct progress *progress;
};

static bool list_object(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    const struct listing *listing = arg;
    struct channel_list *list = listing->list;
    const char *rest = str_after(key, listing->root);
    if (!rest || str_ends(key, "/") || store_key_is_private(rest)) {
        return true;
    }
    if (!channel_list_add(list, PIECE_OBJECT, listing->store, key, strlen(key), err)) {
        return false;
    }
    channel_piece_describe(&list->pieces.items[list->pieces.len - 1], object);
    return true;
}

static bool list_store(const struct channel_list *list, struct store *store, const char *prefix,
                       store_visitor *visit, void *arg, struct progress *progress,
                       struct error *err)
{
    return list->cache ? cache_list(list->cache, store, prefix, visit, arg, progress, err)
                       : store_list(store, prefix, visit, arg, progress, err);
}

static tree_visitor list_entry;

/* Follows links, as a script in File mode would. A circle of them ends in ELOOP. */
static bool list_path(struct channel_list *list, const char *path, struct progress *progress,
                      struct error *err)
{
    struct stat st;
    if (stat(path, &st) < 0) {
        return error_errno(err, errno, "read %s", path);
    }
    if (S_ISDIR(st.st_mode)) {
        return tree_walk(path, list_entry, NULL, &(struct listing){list, NULL, path, progress},
                         err);
    }
    return !S_ISREG(st.st_mode) ||
           channel_list_add(list, PIECE_FILE, NULL, path, strlen(path), err);
}

static bool list_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct listing *listing = arg;
    if (S_ISDIR(entry->st.st_mode)) {
        entry->skip = str_eq(entry->name, STORE_PRIVATE);
        return true;
    }
    SCOPED(freep) char *path = path_join(listing->root, entry->path);
    progress_touch(listing->progress);
    return progress_check(listing->progress, err) &&
           list_path(listing->list, path, listing->progress, err);
}

static int compare_pieces(const void *a, const void *b)
{
    return strcmp(((const struct channel_piece *)a)->text, ((const struct channel_piece *)b)->text);
}

static bool load_prefix(struct channel_list *list, const struct uri *uri, struct progress *progress,
                        struct error *err)
{
    struct listing listing = {list, NULL, uri->path, progress};
    bool ok = uri->kind == URI_LOCAL ? list_path(list, uri->path, progress, err)
                                     : channel_list_store(list, uri->bucket, &listing.store, err) &&
                                           list_store(list, listing.store, uri->path, list_object,
                                                      &listing, progress, err);
    list->width = 1;
    list->prefix_len = uri->kind == URI_LOCAL && fs_is_dir(uri->path)
                           ? strlen(uri->path) + !str_ends(uri->path, "/")
                           : (size_t)(path_base(uri->path) - uri->path);
    VEC_SORT(&list->pieces, compare_pieces);
    return ok;
}

static bool read_manifest(struct channel_list *list, const struct uri *uri, struct buf *out,
                          struct progress *progress, struct error *err)
{
    if (uri->kind == URI_LOCAL) {
        SCOPED(fd_close) int ordinary = -1; /* a pipe or a device may never end */
        return channel_open_file(uri->path, &ordinary, err) &&
               fs_read(uri->path, MANIFEST_MAX_BYTES, out, err);
    }
    struct store *store;
    return channel_list_store(list, uri->bucket, &store, err) &&
           store_read(store, uri->path, MANIFEST_MAX_BYTES, out, progress, NULL, err);
}

static bool load_manifest(struct channel_list *list, const struct spec_channel *channel,
                          const struct uri *uri, struct progress *progress, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    if (!read_manifest(list, uri, &text, progress, err)) {
        return false;
    }
    progress->total_bytes += uri->kind == URI_S3 ? (int64_t)text.len : 0;
    SCOPED(freep) char *folder = uri->kind == URI_LOCAL ? path_dir(uri->path) : NULL;
    SCOPED(strv_done) struct strv attributes = {0};
    json_to_strings(channel->attributes, &attributes);
    bool ok = is_augmented(channel)
                  ? channel_manifest_parse_augmented(list, buf_str(&text), text.len, folder,
                                                     &attributes, err)
                  : channel_manifest_parse(list, buf_str(&text), text.len, folder, err);
    progress_touch(progress); /* the time that took was not the store's */
    return ok || error_wrap(err, "manifest %s", uri_display(channel->uri));
}

bool channel_list_load(struct channel_list *list, const struct spec_channel *channel,
                       struct spec_share share, struct progress *progress, struct error *err)
{
    list->share = share;
    SCOPED(uri_done) struct uri uri = {0};
    if (!uri_parse(channel->uri, &uri, err) ||
        !(channel_has_manifest(channel) ? load_manifest(list, channel, &uri, progress, err)
                                        : load_prefix(list, &uri, progress, err))) {
        return false;
    }
    return list->pieces.len > 0 ||
           error_set(err, ERROR_NOT_FOUND, "%s holds no data; check the URI, or add some",
                     uri_display(channel->uri));
}

size_t *channel_deal(const struct spec_channel *channel, size_t count, struct spec_share share,
                     uint64_t epoch, size_t *ret_count)
{
    const json_t *seed = channel->seed;
    uint64_t state = (uint64_t)json_integer_value(seed) ^ random_next(&epoch);
    size_t *order = xcalloc(count, sizeof(*order));
    for (size_t i = 0; i < count; i++) {
        size_t place = seed ? (size_t)(random_next(&state) % (i + 1)) : i;
        order[i] = order[place];
        order[place] = i;
    }
    size_t kept = 0;
    for (size_t i = share.index; i < count; i += MAX(share.count, 1)) {
        order[kept++] = order[i];
    }
    *ret_count = kept;
    return order;
}

size_t *channel_list_order(const struct channel_list *list, const struct spec_channel *channel,
                           uint64_t epoch, size_t *ret_count)
{
    return channel_deal(channel, list->pieces.len / list->width, list->share, epoch, ret_count);
}

bool channel_open_file(const char *path, int *ret_fd, struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0) {
        return error_errno(err, errno, "read %s", path);
    }
    if (!S_ISREG(st.st_mode)) {
        return error_set(err, ERROR_INVALID, "%s is not an ordinary file", path);
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}

struct describing {
    struct channel_list *list;
    const size_t *order;
    struct progress *progress;
    struct map wanted; /* pieces by key */
    size_t patience;   /* how many more objects are worth listing */
};

static bool describe_listed(const char *key, const struct store_object *object, void *arg,
                            struct error *err)
{
    struct describing *describing = arg;
    struct channel_piece *piece = map_get(&describing->wanted, key);
    if (piece) {
        channel_piece_describe(piece, object);
    }
    return --describing->patience > 0 || error_set(err, ERROR_CANCELLED, "too many others");
}

static bool describe_by_head(size_t index, void *arg, struct error *err)
{
    const struct describing *describing = arg;
    struct channel_piece *piece = &describing->list->pieces.items[describing->order[index]];
    struct store_object object;
    if (piece->etag) {
        return true;
    }
    if (!store_head(piece->store, piece->text, describing->progress, &object, err)) {
        return false;
    }
    channel_piece_describe(piece, &object);
    return true;
}

/* The listing is only a short cut. It may be forbidden, or hold far more than the manifest. */
bool channel_list_describe(struct channel_list *list, const size_t *order, size_t count,
                           struct progress *progress, struct error *err)
{
    struct describing describing = {list, order, progress, .patience = count * LISTED_PER_HEAD};
    const struct channel_piece *first = &list->pieces.items[0];
    if (count >= HEADS_PER_PAGE) {
        SCOPED(freep) char *prefix = xstrndup(first->text, list->prefix_len);
        for (size_t i = 0; i < count; i++) {
            struct channel_piece *piece = &list->pieces.items[order[i]];
            map_put(&describing.wanted, piece->text, piece);
        }
        struct error ignored;
        list_store(list, first->store, prefix, describe_listed, &describing, progress, &ignored);
        map_done(&describing.wanted);
    }
    return transfer_each(
        &(struct transfer_batch){first->store, count, describe_by_head, .arg = &describing}, err);
}
