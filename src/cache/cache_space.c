/* How large the cache may be, and what goes when it is too large.
 *
 * Processes share no count, which a kill could leave wrong. Each measures the folder, and grants
 * itself a part of the room that it finds before it measures again. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/vec.h"
#include "cache/cache_internal.h"

enum {
    MAX_FOLDERS = 64,
    DEFAULT_SHARE = 4,  /* by default the cache takes one part in this many of the room */
    CREDIT_SHARE = 8,   /* a process may add one part in this many of the limit unmeasured */
    RESERVE_SHARE = 20, /* whatever the setting, this part of the disk and its inodes stays free */
};

#define RESERVE_MAX_BYTES (10 * GIB)
#define BLOCK_BYTES (4 * KIB)

struct item {
    char name[sizeof(CACHE_FOLDERS) + 60];
    enum { ITEM_FOLDER, ITEM_ENTRY, ITEM_AWAITED } kind; /* in the order of eviction */
    int64_t bytes;
    int64_t used_ns;
};

struct survey {
    VEC(struct item) items; /* of each kind, the least recently used first */
    size_t folders;
    int64_t bytes;         /* with claims at their full size, and without awaited folders */
    int64_t written_bytes; /* of those, what the disk has given out so far */
    int64_t limit_bytes;
};

static void survey_done(struct survey *survey)
{
    free(survey->items.items);
}

static int64_t in_blocks(int64_t size)
{
    return (size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

/* What the disk can still take, less its reserve. It may be negative. */
static int64_t spare_bytes(int root)
{
    struct statvfs disk;
    if (fstatvfs(root, &disk) < 0 || disk.f_favail < disk.f_files / RESERVE_SHARE) {
        return 0;
    }
    int64_t reserve = (int64_t)(disk.f_blocks / RESERVE_SHARE * disk.f_frsize);
    return (int64_t)(disk.f_bavail * disk.f_frsize) - MIN(reserve, RESERVE_MAX_BYTES);
}

static int64_t last_use_ns(const struct stat *st)
{
    return st->st_mtim.tv_sec * SECOND_NS + st->st_mtim.tv_nsec;
}

static bool count_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    struct survey *survey = arg;
    struct item item = {"", ITEM_ENTRY, in_blocks(entry->st.st_size), last_use_ns(&entry->st)};
    if (S_ISREG(entry->st.st_mode)) {
        snprintf(item.name, sizeof(item.name), CACHE_ENTRIES "/%s", entry->path);
        VEC_PUSH(&survey->items, item);
        survey->bytes += item.bytes;
        survey->written_bytes += MIN(entry->st.st_blocks * S_BLKSIZE, item.bytes);
    }
    return true;
}

/* An awaited folder's time of last use is still to come. */
static bool count_folder(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    struct survey *survey = arg;
    struct item item = {"", ITEM_AWAITED, cache_folder_bytes(entry->name), last_use_ns(&entry->st)};
    snprintf(item.name, sizeof(item.name), CACHE_FOLDERS "/%s", entry->name);
    if (item.used_ns <= clock_wall_ns()) {
        item.kind = ITEM_FOLDER;
        survey->folders++;
        survey->bytes += item.bytes;
        survey->written_bytes += item.bytes;
    }
    VEC_PUSH(&survey->items, item);
    entry->skip = true;
    return true;
}

static int compare_items(const void *a, const void *b)
{
    const struct item *first = a;
    const struct item *second = b;
    return first->kind != second->kind
               ? (int)first->kind - (int)second->kind
               : (first->used_ns > second->used_ns) - (first->used_ns < second->used_ns);
}

static struct survey take_survey(const struct cache *cache)
{
    struct survey survey = {0};
    SCOPED(freep) char *entries = path_join(cache->dir, CACHE_ENTRIES);
    SCOPED(freep) char *folders = path_join(cache->dir, CACHE_FOLDERS);
    struct error absent;
    tree_walk(entries, count_entry, NULL, &survey, &absent);
    tree_walk(folders, count_folder, NULL, &survey, &absent);
    VEC_SORT(&survey.items, compare_items);
    int64_t room = MAX(spare_bytes(cache->root) + survey.written_bytes - cache->coming_bytes, 0);
    survey.limit_bytes =
        cache->limit_bytes < 0 ? room / DEFAULT_SHARE : MIN(room, cache->limit_bytes);
    return survey;
}

/* Returns whether the item has gone, or if `is_dry` whether it could. */
static bool evict(const struct cache *cache, const struct item *item, bool is_dry)
{
    if (item->kind != ITEM_ENTRY) {
        return is_dry || cache_remove_folder(cache, item->name);
    }
    SCOPED(fd_close) int fd = openat(cache->root, item->name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || !cache_lock(fd, F_WRLCK)) {
        return fd < 0 && errno == ENOENT;
    }
    if (!is_dry) {
        cache_unlink(cache->root, item->name, fd);
    }
    return true;
}

/* Evicts folders, and entries that were last used before `before_ns`, until the cache is no larger
 * than `bytes`. */
static void shrink(const struct cache *cache, struct survey *survey, int64_t bytes,
                   int64_t before_ns)
{
    VEC_EACH(item, &survey->items) {
        bool is_folder = item->kind == ITEM_FOLDER;
        bool is_due = is_folder ? survey->bytes > bytes || survey->folders > MAX_FOLDERS
                                : survey->bytes > bytes && item->used_ns < before_ns;
        if (is_due && item->kind != ITEM_AWAITED && evict(cache, item, false)) {
            survey->bytes -= item->bytes;
            survey->folders -= is_folder;
        }
    }
}

/* Measures, evicts and renews the credit, with the lock held. */
static void find_credit(struct cache *cache, int64_t wanted)
{
    SCOPED(survey_done) struct survey survey = take_survey(cache);
    int64_t credit = survey.limit_bytes / CREDIT_SHARE;
    if (wanted <= survey.limit_bytes && survey.bytes + wanted > survey.limit_bytes) {
        shrink(cache, &survey, survey.limit_bytes - MAX(wanted, credit), cache->round_began_ns);
    }
    int64_t room = survey.limit_bytes - survey.bytes;
    cache->credit_bytes = MIN(room, MAX(wanted, credit));
    cache->refused_bytes = wanted > room ? wanted : INT64_MAX;
}

bool cache_space_take(struct cache *cache, int64_t size)
{
    int64_t wanted = in_blocks(size);
    if (cache_is_off(cache) || cache_root(cache) < 0) {
        return false;
    }
    pthread_mutex_lock(&cache->lock);
    /* Only an entry that is much smaller than one that was refused is worth another survey. */
    if (wanted > cache->credit_bytes && wanted <= cache->refused_bytes / 2) {
        find_credit(cache, wanted);
    }
    bool has_room = wanted <= cache->credit_bytes && wanted <= spare_bytes(cache->root);
    if (has_room) {
        cache->credit_bytes -= wanted;
        cache->has_grown = true;
    }
    pthread_mutex_unlock(&cache->lock);
    return has_room;
}

void cache_space_trim(struct cache *cache)
{
    SCOPED(survey_done) struct survey survey = take_survey(cache);
    shrink(cache, &survey, survey.limit_bytes, INT64_MAX);
}

static void forget_survey(struct cache *cache)
{
    cache->credit_bytes = 0;
    cache->refused_bytes = INT64_MAX;
}

void cache_make_room(struct cache *cache, int64_t bytes)
{
    if (bytes > 0 && cache_root(cache) < 0) {
        return;
    }
    pthread_mutex_lock(&cache->lock);
    cache->coming_bytes = bytes;
    forget_survey(cache);
    if (bytes > 0 && bytes > spare_bytes(cache->root)) {
        cache_space_trim(cache);
    }
    pthread_mutex_unlock(&cache->lock);
}

void cache_new_round(struct cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    cache->round_began_ns = clock_wall_ns();
    forget_survey(cache);
    pthread_mutex_unlock(&cache->lock);
}

struct cache_pruning cache_prune(struct cache *cache, int64_t until_ms, bool is_dry)
{
    struct cache_pruning pruning = {0};
    if (!fs_is_dir(cache->dir) || cache_root(cache) < 0) {
        return pruning;
    }
    SCOPED(survey_done) struct survey survey = take_survey(cache);
    VEC_EACH(item, &survey.items) {
        int64_t used_ms =
            item->used_ns / MILLISECOND_NS - (item->kind == ITEM_AWAITED ? CACHE_AWAIT_MS : 0);
        if (used_ms > until_ms) {
            pruning.new_bytes += item->bytes;
        } else {
            *(evict(cache, item, is_dry) ? &pruning.freed_bytes : &pruning.pinned_bytes) +=
                item->bytes;
        }
    }
    return pruning;
}
