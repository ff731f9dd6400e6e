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
    DEFAULT_SHARE = 4,  /* by default the cache takes one part in this many of the room */
    CREDIT_SHARE = 8,   /* a process may add one part in this many of the limit unmeasured */
    RESERVE_SHARE = 20, /* whatever the setting, this part of the disk and its inodes stays free */
};

#define RESERVE_MAX_BYTES (10 * GIB)
#define BLOCK_BYTES (4 * KIB)

struct item {
    char name[sizeof(CACHE_ENTRIES "/00/") + 30];
    int64_t bytes;
    int64_t used_ns;
};

struct survey {
    VEC(struct item) items; /* the least recently used first */
    int64_t bytes;          /* with claims at their full size */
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

struct walk {
    struct survey *survey;
    int64_t written_bytes;
};

static bool count_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    struct walk *walk = arg;
    struct item item = {.bytes = in_blocks(entry->st.st_size),
                        .used_ns =
                            entry->st.st_mtim.tv_sec * SECOND_NS + entry->st.st_mtim.tv_nsec};
    if (S_ISREG(entry->st.st_mode)) {
        snprintf(item.name, sizeof(item.name), CACHE_ENTRIES "/%s", entry->path);
        VEC_PUSH(&walk->survey->items, item);
        walk->survey->bytes += item.bytes;
        walk->written_bytes += MIN(entry->st.st_blocks * 512, item.bytes);
    }
    return true;
}

static int compare_items(const void *a, const void *b)
{
    int64_t first = ((const struct item *)a)->used_ns;
    int64_t second = ((const struct item *)b)->used_ns;
    return (first > second) - (first < second);
}

static struct survey take_survey(const struct cache *cache)
{
    struct survey survey = {0};
    struct walk walk = {.survey = &survey};
    SCOPED(freep) char *entries = path_join(cache->dir, CACHE_ENTRIES);
    struct error ignored;
    tree_walk(entries, count_entry, NULL, &walk, &ignored);
    VEC_SORT(&survey.items, compare_items);
    int64_t room = MAX(spare_bytes(cache->root) + walk.written_bytes - cache->coming_bytes, 0);
    survey.limit_bytes =
        cache->limit_bytes < 0 ? room / DEFAULT_SHARE : MIN(room, cache->limit_bytes);
    return survey;
}

static bool evict(int root, const struct item *item)
{
    SCOPED(fd_close) int fd = openat(root, item->name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || !cache_lock(fd, F_WRLCK)) {
        return fd < 0 && errno == ENOENT;
    }
    cache_unlink(root, item->name, fd);
    return true;
}

/* Evicts what was last used before `before_ns`, until the cache is no larger than `bytes`. */
static void shrink(int root, struct survey *survey, int64_t bytes, int64_t before_ns)
{
    VEC_EACH(item, &survey->items) {
        if (survey->bytes > bytes && item->used_ns < before_ns && evict(root, item)) {
            survey->bytes -= item->bytes;
        }
    }
}

/* Measures, evicts and renews the credit, with the lock held. */
static void find_credit(struct cache *cache, int64_t wanted)
{
    SCOPED(survey_done) struct survey survey = take_survey(cache);
    int64_t credit = survey.limit_bytes / CREDIT_SHARE;
    if (wanted <= survey.limit_bytes && survey.bytes + wanted > survey.limit_bytes) {
        shrink(cache->root, &survey, survey.limit_bytes - MAX(wanted, credit),
               cache->round_began_ns);
    }
    int64_t room = survey.limit_bytes - survey.bytes;
    cache->credit_bytes = MIN(room, MAX(wanted, credit));
    cache->refused_bytes = wanted > room ? wanted : INT64_MAX;
}

bool cache_space_take(struct cache *cache, int64_t size)
{
    int64_t wanted = in_blocks(size);
    if (cache->limit_bytes == 0 || cache_root(cache) < 0) {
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
    shrink(cache->root, &survey, survey.limit_bytes, INT64_MAX);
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
