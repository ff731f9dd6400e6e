/* Copies of large downloads into the cache, which are made behind the script so that it need not
 * wait for them. A read lease on the file makes a script that opens it for writing wait instead. */
#include <fcntl.h>
#include <signal.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "cache/cache_internal.h"
#include "store/transfer.h"

/* These keep the copies well within the 45 s for which the kernel honours a lease. */
#define BEHIND_MAX_BYTES (2 * GIB)
#define FINISH_WITHIN_MS (10 * SECOND_MS)

enum { POLL_MS = 5 };

struct late_copy {
    struct cache_entry claim;
    int from;
    struct late_copy *next;
};

bool cache_behind_reserve(struct cache *cache, int64_t size)
{
    pthread_mutex_lock(&cache->lock);
    bool fits = size > TRANSFER_RANGE_BYTES && size <= BEHIND_MAX_BYTES - cache->behind_bytes;
    cache->behind_bytes += fits ? size : 0;
    pthread_mutex_unlock(&cache->lock);
    return fits;
}

void cache_behind_give_up(struct cache *cache, int64_t size)
{
    pthread_mutex_lock(&cache->lock);
    cache->behind_bytes -= size;
    pthread_mutex_unlock(&cache->lock);
}

/* The CRC is the download's, so a file that has changed all the same is not published. */
static void *copy_behind(void *arg)
{
    SCOPED(freep) struct late_copy *copy = arg;
    struct cache *cache = copy->claim.cache;
    struct cache_entry source = copy->claim;
    source.fd = copy->from;
    struct error ignored;
    if (cache_read_through(&source, copy->claim.fd, &cache->behind_progress, &ignored)) {
        cache_publish(&copy->claim, source.crc32c);
    }
    cache_entry_done(&copy->claim);

    pthread_mutex_lock(&cache->lock);
    struct late_copy **link = &cache->behind;
    while (*link != copy) {
        link = &(*link)->next;
    }
    *link = copy->next;
    fd_close(&copy->from);
    cache->behind_bytes -= source.key.size;
    pthread_mutex_unlock(&cache->lock);
    return NULL;
}

void cache_behind_start(struct cache_entry *claim, int fd, uint32_t crc32c)
{
    struct cache *cache = claim->cache;
    SCOPED(freep) char *path = xasprintf("/proc/self/fd/%d", fd);
    struct late_copy *copy = xmalloc(sizeof(*copy));
    claim->crc32c = crc32c;
    copy->claim = TAKE_AND_SET(*claim, CACHE_ENTRY_NONE);
    copy->from = open(path, O_RDONLY | O_CLOEXEC); /* a lease needs a descriptor that only reads */
    pthread_mutex_lock(&cache->lock);
    copy->next = cache->behind;
    cache->behind = copy;
    pthread_mutex_unlock(&cache->lock);
    pthread_detach(thread_start(copy_behind, copy));
}

static bool has_copies(struct cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    bool has_any = cache->behind != NULL;
    pthread_mutex_unlock(&cache->lock);
    return has_any;
}

void cache_behind_finish(struct cache *cache)
{
    int64_t deadline_ms = clock_now_ms() + FINISH_WITHIN_MS;
    while (has_copies(cache)) {
        cache->behind_progress.cancelled = clock_now_ms() > deadline_ms;
        clock_sleep_ms(POLL_MS);
    }
    cache->behind_progress.cancelled = false;
}

/* A broken lease sends a signal. This one is ignored, since a copy does not give way. */
void cache_guard_downloads(struct cache *cache)
{
    bool is_guarded = true;
    pthread_mutex_lock(&cache->lock);
    for (const struct late_copy *copy = cache->behind; copy; copy = copy->next) {
        is_guarded &=
            fcntl(copy->from, F_SETSIG, SIGURG) == 0 && fcntl(copy->from, F_SETLEASE, F_RDLCK) == 0;
    }
    pthread_mutex_unlock(&cache->lock);
    if (!is_guarded) {
        cache_behind_finish(cache);
    }
}
