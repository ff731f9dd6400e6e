/* Single objects. Batches are in transfer_batch.c, and trees in transfer_tree.c. */
#include "store/transfer.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "store/driver.h"

struct fetch {
    struct store *store;
    const char *key;
    struct store_object object;
    int fd;
    struct progress *progress;
    int64_t range_bytes;
    struct piece *pieces;
    const struct transfer_watcher *watcher;

    /* The kernel too takes one write at a time, but waits by spinning. This also guards each
     * piece's `len`, and the three members below. */
    pthread_mutex_t writing;
    pthread_cond_t arrived;
    const struct piece *awaited; /* by the check */
    bool is_over;                /* no more will arrive */

    /* The check's thread's, until it is joined. */
    bool is_verified;
    struct error verdict;
};

/* What has arrived of one range. */
struct piece {
    struct fetch *fetch;
    int64_t len;
    uint32_t crc32c;
    uint64_t other_crc; /* of the store's kind, unless that is CRC-32C */
};

static size_t count_of(int64_t size, int64_t each)
{
    return (size_t)((size + each - 1) / each);
}

static bool take_bytes(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    struct piece *piece = arg;
    struct fetch *fetch = piece->fetch;
    enum crc_kind kind = fetch->object.crc_kind;
    piece->crc32c = crc32c_add(piece->crc32c, data, len);
    if (kind != CRC_32C) {
        piece->other_crc = crc_add(kind, piece->other_crc, data, len);
    }
    pthread_mutex_lock(&fetch->writing);
    bool ok = fd_pwrite_all(fetch->fd, data, len, offset, err);
    piece->len += ok ? (int64_t)len : 0;
    if (piece == fetch->awaited) {
        pthread_cond_signal(&fetch->arrived);
    }
    pthread_mutex_unlock(&fetch->writing);
    if (ok && fetch->watcher) {
        fetch->watcher->on_bytes(fetch->watcher->arg, data, len, offset);
    }
    return ok || error_wrap(err, "save the download");
}

static bool fetch_failed(const struct fetch *fetch, enum error_kind kind, const char *why,
                         struct error *err)
{
    SCOPED(freep) char *location = store_locate(fetch->store, fetch->key);
    return error_set(err, kind, "%s: %s", location, why);
}

static bool same_version(const struct fetch *fetch, const struct store_object *found,
                         struct error *err)
{
    return (str_eq(found->etag, fetch->object.etag) && found->size == fetch->object.size) ||
           fetch_failed(fetch, ERROR_CONFLICT, "another writer has changed it", err);
}

/* The store checks an object that is read whole. */
static bool fetch_whole(struct fetch *fetch, struct piece *whole, struct error *err)
{
    struct store_object found;
    fetch->object.crc_kind = CRC_NONE;
    return store_get(fetch->store, fetch->key, NULL, &(struct store_sink){take_bytes, whole},
                     fetch->progress, &found, err) &&
           same_version(fetch, &found, err);
}

static bool fetch_range(size_t index, void *arg, struct error *err)
{
    struct fetch *fetch = arg;
    int64_t offset = (int64_t)index * fetch->range_bytes;
    struct store_range range = {offset, MIN(fetch->range_bytes, fetch->object.size - offset),
                                fetch->object.etag};
    struct piece *piece = &fetch->pieces[index];
    piece->fetch = fetch;
    return store_get(fetch->store, fetch->key, &range, &(struct store_sink){take_bytes, piece},
                     fetch->progress, NULL, err);
}

/* Waits for the bytes first, which takes no longer than the download does. */
static bool read_arrived(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    struct fetch *fetch = arg;
    int64_t end = offset + (int64_t)len;
    bool has_arrived = true;
    pthread_mutex_lock(&fetch->writing);
    for (int64_t i = offset / fetch->range_bytes; has_arrived && i * fetch->range_bytes < end;
         i++) {
        int64_t needed = MIN(end - i * fetch->range_bytes, fetch->range_bytes);
        fetch->awaited = &fetch->pieces[i];
        while (!(has_arrived = fetch->awaited->len >= needed) && !fetch->is_over) {
            pthread_cond_wait(&fetch->arrived, &fetch->writing);
        }
    }
    fetch->awaited = NULL;
    pthread_mutex_unlock(&fetch->writing);
    if (fetch->watcher) {
        fetch->watcher->on_check(fetch->watcher->arg);
    }
    return has_arrived ? fd_pread_all(fetch->fd, data, len, offset, err)
                       : error_set(err, ERROR_CORRUPT, "the download is not as long as the object");
}

static void *verify_behind(void *arg)
{
    struct fetch *fetch = arg;
    fetch->is_verified = store_verify(fetch->store, fetch->key, &fetch->object,
                                      &(struct store_source){.read = read_arrived, .arg = fetch},
                                      fetch->progress, &fetch->verdict);
    return NULL;
}

/* A hash can take as long as the download, so it follows close behind it. */
static bool fetch_and_verify(struct fetch *fetch, const struct transfer_batch *ranges,
                             struct error *err)
{
    pthread_t checker = thread_start(verify_behind, fetch);
    bool ok = transfer_each(ranges, err);
    pthread_mutex_lock(&fetch->writing);
    fetch->is_over = true;
    pthread_cond_signal(&fetch->arrived);
    pthread_mutex_unlock(&fetch->writing);
    pthread_join(checker, NULL);
    if (ok && !fetch->is_verified) {
        *err = fetch->verdict;
    }
    return ok && fetch->is_verified;
}

static bool fetch_ranges(struct fetch *fetch, struct piece *whole, struct error *err)
{
    struct store_object found = fetch->object;
    /* A listing gives no checksum. */
    if (found.crc_kind == CRC_NONE &&
        !(store_head(fetch->store, fetch->key, fetch->progress, &found, err) &&
          same_version(fetch, &found, err))) {
        return false;
    }
    fetch->object = found;
    fetch->range_bytes = store_part_size(found.size);
    size_t count = count_of(found.size, fetch->range_bytes);
    SCOPED(freep) struct piece *pieces = xcalloc(count, sizeof(*pieces));
    fetch->pieces = pieces;
    struct transfer_batch ranges = {fetch->store, count, fetch_range, fetch,
                                    .item_bytes = TRANSFER_RANGE_BYTES};
    if (!(found.crc_kind == CRC_NONE ? fetch_and_verify(fetch, &ranges, err)
                                     : transfer_each(&ranges, err))) {
        return false;
    }
    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        whole->len += piece->len;
        whole->crc32c = crc32c_join(whole->crc32c, piece->crc32c, piece->len);
        whole->other_crc = crc_join(found.crc_kind, whole->other_crc, piece->other_crc, piece->len);
    }
    uint64_t crc = found.crc_kind == CRC_32C ? whole->crc32c : whole->other_crc;
    return found.crc_kind == CRC_NONE || crc == found.crc ||
           fetch_failed(fetch, ERROR_CORRUPT,
                        "the download is corrupt: it does not match its checksum", err);
}

bool transfer_fetch_watched(struct store *store, const char *key, const struct store_object *object,
                            int fd, const struct transfer_watcher *watcher,
                            struct progress *progress, uint32_t *ret_crc32c, struct error *err)
{
    struct fetch fetch = {store,
                          key,
                          *object,
                          .fd = fd,
                          .progress = progress,
                          .watcher = watcher,
                          .writing = PTHREAD_MUTEX_INITIALIZER,
                          .arrived = PTHREAD_COND_INITIALIZER};
    struct piece whole = {.fetch = &fetch};
    if (!(object->size <= TRANSFER_RANGE_BYTES ? fetch_whole : fetch_ranges)(&fetch, &whole, err)) {
        return false;
    }
    if (whole.len != object->size) {
        return fetch_failed(&fetch, ERROR_CORRUPT, "the download is not as long as the object",
                            err);
    }
    if (ret_crc32c) {
        *ret_crc32c = whole.crc32c;
    }
    return true;
}

bool transfer_fetch(struct store *store, const char *key, const struct store_object *object, int fd,
                    struct progress *progress, uint32_t *ret_crc32c, struct error *err)
{
    return transfer_fetch_watched(store, key, object, fd, NULL, progress, ret_crc32c, err);
}

static bool read_file(void *fd, void *data, size_t len, int64_t offset, struct error *err)
{
    return fd_pread_all(*(const int *)fd, data, len, offset, err);
}

struct store_source transfer_file_source(const int *fd)
{
    return (struct store_source){.read = read_file, .arg = (void *)fd};
}

struct sending {
    struct store_upload *upload;
    const struct transfer_plan *plan;
    struct progress *progress;
};

static bool find_part(const struct transfer_plan *plan, size_t index,
                      struct transfer_part *ret_part)
{
    if (plan->await) {
        return plan->await(index, ret_part, plan->arg);
    }
    int64_t offset = (int64_t)index * plan->part_bytes;
    *ret_part =
        plan->parts
            ? plan->parts[index]
            : (struct transfer_part){offset, .len = MIN(plan->part_bytes, plan->size - offset)};
    return true;
}

static size_t part_count(const struct transfer_plan *plan)
{
    if (plan->await) {
        return STORE_MAX_PARTS + 1; /* the last is refused, with the reason */
    }
    return plan->parts ? plan->count : count_of(plan->size, plan->part_bytes);
}

static bool store_part(size_t index, void *arg, struct error *err)
{
    const struct sending *sending = arg;
    const struct transfer_plan *plan = sending->plan;
    struct transfer_part part;
    if (!find_part(plan, index, &part)) {
        return true;
    }
    int number = (int)index + 1;
    bool ok = part.origin
                  ? plan->copy(sending->upload, number, &part, plan->arg, sending->progress, err)
                  : store_upload_part(sending->upload, number, plan->source, part.offset, part.len,
                                      sending->progress, err);
    if (ok && plan->on_stored) {
        plan->on_stored(&part, plan->arg);
    } else if (!ok && plan->on_failed) {
        plan->on_failed(plan->arg);
    }
    return ok;
}

bool transfer_parts(struct store_upload *upload, const struct transfer_plan *plan,
                    struct progress *progress, struct error *err)
{
    struct transfer_batch parts = {
        .store = upload->store,
        .count = part_count(plan),
        .work = store_part,
        .arg = &(struct sending){upload, plan, progress},
        .item_bytes = TRANSFER_RANGE_BYTES,
    };
    return transfer_each(&parts, err);
}

bool transfer_send(struct store *store, const char *key, const struct store_source *source,
                   int64_t size, struct progress *progress, struct store_receipt *ret_receipt,
                   struct error *err)
{
    struct transfer_plan plan = {
        .size = size, .part_bytes = store_part_size(size), .source = source};
    if (size <= plan.part_bytes) {
        return store_put(store, key, source, size, NULL, progress, ret_receipt, err);
    }
    SCOPED(store_upload_freep) struct store_upload *upload = NULL;
    return store_upload_begin(store, key, progress, &upload, err) &&
           transfer_parts(upload, &plan, progress, err) &&
           store_upload_complete(upload, progress, ret_receipt, err);
}
