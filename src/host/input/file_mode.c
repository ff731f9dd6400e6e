#include "host/input/file_mode.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/uri.h"
#include "formats/targz.h"
#include "host/input/channel.h"
#include "host/input/input_folder.h"
#include "host/input/input_links.h"
#include "store/transfer.h"

#define WORTH_TELLING_BYTES MIB
#define RECENT_USE_MS                                                                              \
    HOUR_MS /* for the entry of a file that is kept, which a retry need not touch */

struct fetch {
    const struct input *input;
    struct input_folder *folder;
    struct progress *progress;
    struct store *store;
    const char *prefix;

    /* For a manifest or a shard, this host's pieces. */
    struct channel_list list;
    size_t *order;
    size_t count;

    _Atomic int64_t reused_bytes;
    _Atomic(char *) reused_key; /* any one that was not downloaded */
    atomic_bool has_downloaded;
};

static void fetch_done(struct fetch *fetch)
{
    channel_list_done(&fetch->list);
    free(fetch->order);
    free(fetch->reused_key);
}

static const struct channel_piece *piece_at(const struct fetch *fetch, size_t index)
{
    return &fetch->list.pieces.items[fetch->order[index]];
}

static uint64_t version_of(struct cache_key name)
{
    uint64_t version;
    memcpy(&version, name.hash, sizeof(version));
    return version;
}

static void note_reuse(struct fetch *fetch, const char *key, int64_t size)
{
    fetch->reused_bytes += size;
    if (!fetch->reused_key) {
        free(atomic_exchange(&fetch->reused_key, xstrdup(key)));
    }
}

static bool clear_folder(int64_t coming_bytes, void *arg, struct error *err)
{
    const struct fetch *fetch = arg;
    if (!input_folder_clear(fetch->folder, fetch->progress, err)) {
        return false;
    }
    cache_make_room(fetch->input->cache, coming_bytes);
    progress_touch(fetch->progress);
    return true;
}

static bool list_prefix(store_visitor *visit, void *visit_arg, void *arg, struct error *err)
{
    const struct fetch *fetch = arg;
    return cache_list(fetch->input->cache, fetch->store, fetch->prefix, visit, visit_arg,
                      fetch->progress, err);
}

static bool list_pieces(store_visitor *visit, void *visit_arg, void *arg, struct error *err)
{
    const struct fetch *fetch = arg;
    for (size_t i = 0; i < fetch->count; i++) {
        const struct store_object object = channel_piece_object(piece_at(fetch, i));
        if (!visit(piece_at(fetch, i)->text, &object, visit_arg, err)) {
            return false;
        }
    }
    return true;
}

/* An empty object may turn out to mark a folder, so its file is always made anew. */
static bool has_object(const char *key, const struct store_object *object, const char *path,
                       void *arg)
{
    struct fetch *fetch = arg;
    progress_touch(fetch->progress);
    const struct cache_key name = cache_key_of(fetch->store, key, object);
    bool is_kept = object->size > 0 && input_folder_keep(fetch->folder, path, version_of(name));
    cache_note_use(fetch->input->cache, &name, is_kept ? RECENT_USE_MS : 0);
    if (is_kept) {
        note_reuse(fetch, key, object->size);
    }
    return is_kept;
}

static bool fetch_object(struct fetch *fetch, const char *key, const struct store_object *object,
                         int fd, struct error *err)
{
    bool was_cached;
    if (object->size == 0) {
        progress_touch(fetch->progress);
        return progress_check(fetch->progress, err);
    }
    if (!cache_fetch(fetch->input->cache, fetch->store, key, object, fd, fetch->progress,
                     &was_cached, err)) {
        return false;
    }
    if (was_cached) {
        note_reuse(fetch, key, object->size);
    } else {
        fetch->has_downloaded = true;
    }
    return true;
}

static bool fill_object(const char *key, const struct store_object *object, const char *path,
                        int fd, void *arg, struct error *err)
{
    struct fetch *fetch = arg;
    if (!fetch_object(fetch, key, object, fd, err)) {
        return false;
    }
    input_folder_add(fetch->folder, path, fd, version_of(cache_key_of(fetch->store, key, object)));
    return true;
}

/* Credentials that may list a prefix need not be allowed to read it. */
static bool check_may_read(const struct fetch *fetch, struct error *err)
{
    struct store_object object;
    return fetch->has_downloaded || !fetch->reused_key ||
           store_head(fetch->store, fetch->reused_key, fetch->progress, &object, err) ||
           err->kind != ERROR_DENIED;
}

static bool fetch_objects(struct fetch *fetch, struct error *err)
{
    const struct transfer_helper helper = {
        .list = fetch->order ? list_pieces : list_prefix,
        .may_be_empty = fetch->order != NULL,
        .has_exact_names = channel_has_manifest(fetch->input->channel),
        .has = has_object,
        .clear = clear_folder,
        .fill = fill_object,
        .arg = fetch,
    };
    return transfer_fetch_helped(fetch->store, fetch->prefix, fetch->input->source, &helper,
                                 fetch->progress, err) &&
           check_may_read(fetch, err);
}

static uint64_t version_of_file(const struct stat *st)
{
    const int64_t facts[] = {(int64_t)st->st_dev, (int64_t)st->st_ino, st->st_size,
                             st->st_mtim.tv_sec,  st->st_mtim.tv_nsec, st->st_ctim.tv_sec,
                             st->st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof(facts));
}

struct copying {
    const struct fetch *fetch;
    int root;
};

static bool copy_piece(size_t index, void *arg, struct error *err)
{
    const struct copying *copying = arg;
    const struct fetch *fetch = copying->fetch;
    const char *original = piece_at(fetch, index)->text;
    const char *path = original + fetch->list.prefix_len;
    SCOPED(fd_close) int from = -1;
    SCOPED(fd_close) int dir = -1;
    progress_touch(fetch->progress);
    if (!progress_check(fetch->progress, err) || !channel_open_file(original, &from, err) ||
        !fs_open_parent(copying->root, path, true, &dir, err)) {
        return false;
    }
    SCOPED(fd_close)
    int fd = openat(dir, path_base(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    struct stat st;
    if (fd < 0 || fstat(from, &st) < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    if (!fd_copy(from, fd, err)) {
        return error_wrap(err, "copy %s", original);
    }
    input_folder_add(fetch->folder, path, fd, version_of_file(&st));
    return close(TAKE_FD(fd)) == 0 || error_errno(err, errno, "write %s", path);
}

static bool copy_files(struct fetch *fetch, struct error *err)
{
    size_t missing = 0;
    int64_t bytes = 0;
    for (size_t i = 0; i < fetch->count; i++) {
        const char *original = piece_at(fetch, i)->text;
        struct stat st = {0};
        if (stat(original, &st) < 0 ||
            !input_folder_keep(fetch->folder, original + fetch->list.prefix_len,
                               version_of_file(&st))) {
            fetch->order[missing++] = fetch->order[i];
            bytes += st.st_size;
        }
    }
    SCOPED(fd_close) int root = open(fetch->input->source, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0) {
        return error_errno(err, errno, "open %s", fetch->input->source);
    }
    struct copying copying = {fetch, root};
    return clear_folder(bytes, fetch, err) &&
           transfer_each(&(struct transfer_batch){NULL, missing, copy_piece, .arg = &copying}, err);
}

/* A manifest may name a file twice. */
static void drop_repeats(struct fetch *fetch)
{
    SCOPED(map_done) struct map seen = {0};
    size_t kept = 0;
    for (size_t i = 0; i < fetch->count; i++) {
        if (!map_put(&seen, piece_at(fetch, i)->text, fetch)) {
            fetch->order[kept++] = fetch->order[i];
        }
    }
    fetch->count = kept;
}

/* All pieces of a File channel have one prefix, so they are of one kind and store. */
static bool fetch_pieces(struct fetch *fetch, struct error *err)
{
    const struct input *input = fetch->input;
    fetch->list.cache = input->cache;
    if (!channel_list_load(&fetch->list, input->channel, input->share, fetch->progress, err)) {
        return false;
    }
    const struct channel_piece *first = &fetch->list.pieces.items[0];
    fetch->store = first->store;
    fetch->order = channel_list_order(&fetch->list, input->channel, 0, &fetch->count);
    if (!channel_has_manifest(input->channel)) {
        return fetch->store ? fetch_objects(fetch, err) : copy_files(fetch, err);
    }
    drop_repeats(fetch);
    SCOPED(freep) char *prefix = xstrndup(first->text, fetch->list.prefix_len);
    fetch->prefix = prefix;
    return fetch->store ? channel_list_describe(&fetch->list, fetch->order, fetch->count,
                                                fetch->progress, err) &&
                              fetch_objects(fetch, err)
                        : copy_files(fetch, err);
}

/* An archive that the cache has no room for is unpacked as it arrives, which takes no space. */
static bool unpack(struct fetch *fetch, const char *key, const struct store_object *object,
                   struct error *err)
{
    const struct input *input = fetch->input;
    SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
    bool was_cached;
    if (!cache_obtain(input->cache, fetch->store, key, object, fetch->progress, &entry, &was_cached,
                      err)) {
        return false;
    }
    if (entry.fd < 0) {
        return transfer_unpack(input->channel->uri, input->source, fetch->progress, err);
    }
    fetch->reused_bytes += was_cached ? object->size : 0;
    return targz_unpack(entry.fd, input->source, err) || error_wrap(err, "%s", input->channel->uri);
}

static bool fetch_archive(struct fetch *fetch, struct error *err)
{
    const char *key = path_base(fetch->input->channel->uri);
    SCOPED(freep) char *place = path_dir(fetch->input->channel->uri);
    SCOPED(store_freep) struct store *store = NULL;
    struct store_object object;
    if (!store_open(place, &store, err) || !store_head(store, key, fetch->progress, &object, err)) {
        return false;
    }
    fetch->store = store;
    uint64_t version = version_of(cache_key_of(store, key, &object));
    if (input_folder_keep_all(fetch->folder, version)) {
        fetch->reused_bytes = object.size;
        return true;
    }
    return clear_folder(object.size, fetch, err) && unpack(fetch, key, &object, err) &&
           input_folder_add_all(fetch->folder, version, err);
}

static bool fetch_channel(struct fetch *fetch, struct error *err)
{
    const struct input *input = fetch->input;
    SCOPED(uri_done) struct uri uri = {0};
    if (input->channel->is_archive) {
        return fetch_archive(fetch, err);
    }
    if (!uri_parse(input->channel->uri, &uri, err)) {
        return false;
    }
    fetch->prefix = uri.path;
    if (channel_has_manifest(input->channel) || input->share.count > 1) {
        return fetch_pieces(fetch, err);
    }
    return channel_list_store(&fetch->list, uri.bucket, &fetch->store, err) &&
           fetch_objects(fetch, err);
}

static bool fill_folder(const struct input *input, struct progress *progress, struct error *err)
{
    SCOPED(fetch_done) struct fetch fetch = {input, .progress = progress};
    if (!input_folder_open(input, &fetch.folder, err)) {
        return false;
    }
    bool ok = fetch_channel(&fetch, err);
    cache_make_room(input->cache, 0);
    if (ok && fetch.reused_bytes >= WORTH_TELLING_BYTES) {
        log_info("channel %s: %s was on this machine already", input->channel->name,
                 units_size(fetch.reused_bytes).text);
    }
    struct error later;
    return input_folder_close(fetch.folder, ok ? err : &later) && ok;
}

/* A whole local folder is copied only if it is code, which stays with the attempt. */
static bool copy_whole(const struct input *input, struct progress *progress, struct error *err)
{
    const char *from = uri_display(input->channel->uri);
    return fs_is_dir(from) ? tree_copy(from, input->source, err) &&
                                 input_links_mend_copy(from, input->source, err)
                           : transfer_fetch_tree(input->channel->uri, input->source, progress, err);
}

bool file_mode_prepare(struct input *input, struct progress *progress, struct error *err)
{
    bool is_whole = channel_is_local_prefix(input->channel) && input->share.count == 1;
    return (is_whole ? copy_whole : fill_folder)(input, progress, err) ||
           error_wrap(err, "fetch channel %s", input->channel->name);
}
