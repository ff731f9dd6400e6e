/* Listings and downloads by way of the cache. */
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "base/vec.h"
#include "cache/cache_internal.h"
#include "store/transfer.h"

#define MARKS_MAX_BYTES (16 * MIB)

enum { FIRST_PAUSE_MS = 2, LAST_PAUSE_MS = 64 };

struct marking {
    store_visitor *visit;
    void *arg;
    size_t count;
    struct buf marks; /* each with its NUL */
};

static bool mark_and_visit(const char *key, const struct store_object *object, void *arg,
                           struct error *err)
{
    struct marking *marking = arg;
    size_t len = strlen(key) + 1;
    if (++marking->count % STORE_KEYS_PER_MARK == 0 && marking->marks.len + len < MARKS_MAX_BYTES) {
        buf_add(&marking->marks, key, len);
    }
    return marking->visit(key, object, marking->arg, err);
}

/* The marks lie among the entries, and are evicted like them. They need no lock and no seal, since
 * a listing is right whatever its marks are. */
bool cache_list(struct cache *cache, struct store *store, const char *prefix, store_visitor *visit,
                void *arg, struct progress *progress, struct error *err)
{
    if (cache_is_off(cache) || store_folder(store)) {
        return store_list(store, prefix, visit, arg, progress, err);
    }
    const struct cache_key key = cache_key_of(store, prefix, &(struct store_object){.size = -1});
    SCOPED(fd_close) int fd = cache_open_entry(cache, &key, 0);
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(strv_done) struct strv marks = {0};
    struct error ignored;
    if (fd >= 0 && fd_read_all(fd, MARKS_MAX_BYTES, &text, &ignored)) {
        for (size_t at = 0; at < text.len; at += strlen(text.data + at) + 1) {
            strv_add(&marks, text.data + at);
        }
    }
    struct marking marking = {visit, .arg = arg};
    bool ok = store_list_again(store, prefix, &marks, mark_and_visit, &marking, progress, err);
    fd_close(&fd);
    if (ok && marking.marks.len > 0) {
        fd = cache_open_entry(cache, &key, O_CREAT | O_TRUNC);
        fd_write_all(fd, marking.marks.data, marking.marks.len, &ignored);
    }
    buf_done(&marking.marks);
    return ok;
}

/* A download that goes to a claim as well as to its own file. */
struct tee {
    struct cache_entry *claim;
    bool clones;             /* the claim gets the file's blocks at the end, and no copy */
    bool is_late;            /* it gets its copy afterwards */
    pthread_mutex_t writing; /* the kernel too takes one write at a time, but waits by spinning */
    atomic_bool has_failed;
};

static void touch_claim(void *arg)
{
    cache_touch(((const struct tee *)arg)->claim);
}

static void note_bytes(void *arg, const void *data, size_t len, int64_t offset)
{
    cache_note_bytes(((const struct tee *)arg)->claim, data, len, offset);
}

static void copy_to_claim(void *arg, const void *data, size_t len, int64_t offset)
{
    struct tee *tee = arg;
    struct error ignored;
    if (!tee->is_late) {
        note_bytes(tee, data, len, offset);
    }
    if (tee->clones || tee->is_late) {
        touch_claim(tee);
    } else if (!tee->has_failed) {
        pthread_mutex_lock(&tee->writing);
        tee->has_failed |= !fd_pwrite_all(tee->claim->fd, data, len, offset, &ignored);
        pthread_mutex_unlock(&tee->writing);
    }
}

static bool fill_claim(struct cache_entry *claim, struct store *store, const char *key,
                       const struct store_object *object, int fd, struct progress *progress,
                       struct error *err)
{
    /* `fd` is still empty, so this only asks whether the file system can clone. */
    struct tee tee = {claim,
                      object->size >= CACHE_CLONE_MIN_BYTES && ioctl(claim->fd, FICLONE, fd) == 0,
                      .writing = PTHREAD_MUTEX_INITIALIZER};
    tee.is_late = !tee.clones && cache_behind_reserve(claim->cache, object->size);
    const struct transfer_watcher watcher = {copy_to_claim, touch_claim, &tee};
    uint32_t crc32c;
    if (!transfer_fetch_watched(store, key, object, fd, &watcher, progress, &crc32c, err)) {
        cache_behind_give_up(claim->cache, tee.is_late ? object->size : 0);
        return false;
    }
    if (tee.is_late) {
        cache_behind_start(claim, fd, crc32c);
    } else if (tee.clones ? ioctl(claim->fd, FICLONE, fd) == 0 : !tee.has_failed) {
        cache_publish(claim, crc32c);
    }
    return true;
}

/* The wait ends when the other process does, or goes idle for CACHE_CLAIM_IDLE_MS. */
static bool await_entry(struct cache *cache, const struct cache_key *key, struct progress *progress,
                        struct cache_entry *entry, struct error *err)
{
    int64_t pause_ms = FIRST_PAUSE_MS;
    while (cache_claim(cache, key, entry) == CACHE_BUSY) {
        progress_touch(progress);
        if (!progress_sleep(progress, pause_ms, err)) {
            return false;
        }
        pause_ms = MIN(2 * pause_ms, LAST_PAUSE_MS);
    }
    progress_touch(progress); /* making room may have taken a while */
    return true;
}

bool cache_fetch(struct cache *cache, struct store *store, const char *key,
                 const struct store_object *object, int fd, struct progress *progress,
                 bool *ret_was_cached, struct error *err)
{
    const struct cache_key name = cache_key_of(store, key, object);
    SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
    *ret_was_cached = false;
    if (!store_folder(store) && !await_entry(cache, &name, progress, &entry, err)) {
        return false;
    }
    if (entry.is_claim) {
        return fill_claim(&entry, store, key, object, fd, progress, err);
    }
    if (entry.fd >= 0 && cache_copy(&entry, fd, progress, err)) {
        progress_advance(progress, object->size);
        *ret_was_cached = true;
        return true;
    }
    if (entry.fd >= 0 && err->kind != ERROR_CORRUPT) {
        return error_wrap(err, "copy %s from the cache", key);
    }
    return transfer_fetch(store, key, object, fd, progress, NULL, err);
}

bool cache_obtain(struct cache *cache, struct store *store, const char *key,
                  const struct store_object *object, struct progress *progress,
                  struct cache_entry *entry, bool *ret_was_cached, struct error *err)
{
    const struct cache_key name = cache_key_of(store, key, object);
    if (!store_folder(store) && !await_entry(cache, &name, progress, entry, err)) {
        return false;
    }
    *ret_was_cached =
        entry->fd >= 0 && !entry->is_claim && cache_read_through(entry, -1, progress, err);
    if (!entry->is_claim) {
        if (!*ret_was_cached) {
            cache_entry_done(entry);
        }
        return true;
    }
    struct tee tee = {.claim = entry};
    const struct transfer_watcher watcher = {note_bytes, touch_claim, &tee};
    uint32_t crc32c;
    progress->total_bytes += object->size;
    if (transfer_fetch_watched(store, key, object, entry->fd, &watcher, progress, &crc32c, err)) {
        cache_publish(entry, crc32c);
        return true;
    }
    cache_entry_done(entry);
    return err->kind == ERROR_SYSTEM; /* such as a full disk, on which the caller may do better */
}
