/* Where an object_reader keeps bytes: in entries of the cache, and in its window. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <time.h>

#include "base/fs.h"
#include "host/fastfile/reader_internal.h"
#include "sys/thread.h"

enum {
    ENTRIES_MAX = 256, /* that reads may hold open; the fill's own width limits its entries */
    SLOTS_MIN = 32,
    SLOTS_MAX = 1024,
    DISK_SHARE = 8, /* the window takes at most one part in this many of the free space */
};

void reader_wait(struct object_reader *reader, int64_t duration_ms)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + duration_ms * MILLISECOND_NS;
    until = (struct timespec){until.tv_sec + nanoseconds / SECOND_NS, nanoseconds % SECOND_NS};
    pthread_cond_timedwait(&reader->changed, &reader->lock, &until);
}

void reader_start_thread(struct object_reader *reader, void *(*run)(void *), void *arg)
{
    reader->threads++;
    pthread_detach(thread_start(run, arg));
}

void reader_end_thread(struct object_reader *reader)
{
    reader->threads--;
    pthread_cond_broadcast(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

struct cache_key reader_cache_key(const struct object_reader *reader, uint32_t node)
{
    const struct object_tree *tree = reader->options.tree;
    const struct store_object object = object_tree_object(tree, node);
    return cache_key_of(reader->options.store, object_tree_key(tree, node), &object);
}

struct copy *copy_hold(struct object_reader *reader, uint32_t node)
{
    struct copy *copy = reader->copies[node];
    if (!copy) {
        int64_t size = object_tree_size(reader->options.tree, node);
        copy = reader->copies[node] = xmalloc(sizeof(*copy));
        *copy = (struct copy){node, size, read_ahead_blocks_of(size), .entry = CACHE_ENTRY_NONE};
        copy->blocks = xcalloc(copy->count, sizeof(*copy->blocks));
    }
    copy->users++;
    return copy;
}

static void forget_entry_blocks(struct copy *copy)
{
    for (uint32_t i = 0; copy->in_entry > 0; i++) {
        copy->in_entry -= copy->blocks[i].in_entry;
        copy->blocks[i].in_entry = false;
    }
}

static void drop_entry(struct object_reader *reader, struct copy *copy)
{
    cache_entry_done(&copy->entry);
    reader->entries -= TAKE_AND_SET(copy->has_entry, false);
    forget_entry_blocks(copy);
}

/* Other threads may be reading the entry, so it stays open until the copy has no users. */
void copy_distrust(struct object_reader *reader, struct copy *copy)
{
    copy->is_whole = copy->is_sealed = false;
    forget_entry_blocks(copy);
    if (copy->check == CHECK_PASSED && copy->seen < copy->count) {
        copy->check = CHECK_NONE;
    }
    reader->flags[copy->node] &= (uint8_t)~NODE_KEPT;
    reader->flags[copy->node] |= NODE_NO_CACHE;
}

static void vacate(struct slot *slot)
{
    struct block *block = &slot->copy->blocks[slot->block];
    slot->copy->in_window -= block->in_window;
    block->in_window = false;
    *slot = (struct slot){0};
}

void copy_free(struct object_reader *reader, struct copy *copy)
{
    drop_entry(reader, copy);
    for (uint32_t i = 0; copy->in_window > 0; i++) {
        if (copy->blocks[i].in_window) {
            vacate(&reader->slots[copy->blocks[i].slot]);
        }
    }
    reader->copies[copy->node] = NULL;
    free(copy->blocks);
    free(copy->fault);
    free(copy);
}

void copy_release(struct object_reader *reader, struct copy *copy)
{
    if (--copy->users > 0) {
        return;
    }
    bool is_needless = copy->is_whole ? !copy_is_in_doubt(copy)
                                      : (copy_is_small(copy) ? copy->in_window : copy->seen) == 0;
    if (is_needless && !copy->fault) {
        copy_free(reader, copy);
    } else if (!copy->is_whole && (copy->fault || copy_is_small(copy) ||
                                   (reader->flags[copy->node] & NODE_NO_CACHE))) {
        drop_entry(reader, copy);
    }
}

enum cache_answer copy_attach(struct object_reader *reader, struct copy *copy, bool is_fill)
{
    const struct object_reader_options *options = &reader->options;
    while (copy->is_attaching) {
        pthread_cond_wait(&reader->changed, &reader->lock);
    }
    if (copy->is_whole) {
        return CACHE_FOUND;
    }
    if (!options->cache || (reader->flags[copy->node] & NODE_NO_CACHE)) {
        return CACHE_MISSING;
    }
    if (copy->has_entry) {
        return CACHE_CLAIMED;
    }
    bool may_claim = is_fill || reader->entries < ENTRIES_MAX;
    copy->is_attaching = true;
    pthread_mutex_unlock(&reader->lock);
    const struct cache_key key = reader_cache_key(reader, copy->node);
    enum cache_answer answer =
        (may_claim ? cache_claim : cache_find)(options->cache, &key, &copy->entry);
    pthread_mutex_lock(&reader->lock);
    copy->is_attaching = false;
    copy->is_whole = copy->is_sealed = answer == CACHE_FOUND;
    copy->has_entry = copy->is_whole || answer == CACHE_CLAIMED;
    reader->entries += copy->has_entry;
    reader->flags[copy->node] &= (uint8_t)~NODE_KEPT;
    reader->flags[copy->node] |= copy->is_whole ? NODE_KEPT : 0;
    pthread_cond_broadcast(&reader->changed);
    if (copy->is_whole && copy_is_in_doubt(copy)) {
        check_consider(reader, copy);
    }
    return answer;
}

static uint32_t crc32c_of(const struct copy *copy)
{
    uint32_t crc32c = copy->blocks[0].crc32c;
    for (uint32_t i = 1; !copy_is_small(copy) && i < copy->count; i++) {
        int64_t len = MIN(copy->size - (int64_t)i * READ_BLOCK_BYTES, READ_BLOCK_BYTES);
        crc32c = crc32c_join(crc32c, copy->blocks[i].crc32c, len);
    }
    return crc32c;
}

void copy_publish(struct object_reader *reader, struct copy *copy)
{
    if (copy->in_entry < copy->count || copy->is_whole || copy->fault ||
        !(copy_is_small(copy) || copy->check == CHECK_PASSED)) {
        return;
    }
    copy->is_whole = true;
    uint32_t crc32c = crc32c_of(copy);
    pthread_mutex_unlock(&reader->lock);
    bool is_kept = cache_publish(&copy->entry, crc32c);
    pthread_mutex_lock(&reader->lock);
    copy->is_sealed = is_kept;
    reader->flags[copy->node] |= is_kept ? NODE_KEPT : NODE_NO_CACHE;
    pthread_cond_broadcast(&reader->changed);
}

/* On a disk that is nearly full, the smallest window is kept in memory. */
bool window_open(struct object_reader *reader, const char *dir, struct error *err)
{
    struct statvfs disk = {0};
    statvfs(dir, &disk);
    uint64_t slots = disk.f_bavail * disk.f_frsize / DISK_SHARE / READ_BLOCK_BYTES;
    reader->slot_count = (uint32_t)MIN(MAX(slots, SLOTS_MIN), SLOTS_MAX);
    reader->slots = xcalloc(reader->slot_count, sizeof(*reader->slots));
    if (slots >= SLOTS_MIN) {
        return fs_open_nameless(dir, &reader->window, err);
    }
    reader->window = memfd_create("window", MFD_CLOEXEC);
    return reader->window >= 0 || error_errno(err, errno, "create a file in memory");
}

/* A slot whose time is up goes before a free one, so that the window takes no more disk and page
 * cache than its readers need. */
static int64_t rank_of(const struct slot *slot, int64_t now_ms)
{
    return slot->copy ? slot->keep_until_ms : now_ms;
}

static struct slot *find_victim(struct object_reader *reader, int64_t now_ms)
{
    struct slot *victim = NULL;
    for (struct slot *slot = reader->slots; slot < reader->slots + reader->slot_count; slot++) {
        if (slot->users == 0 && (!victim || rank_of(slot, now_ms) < rank_of(victim, now_ms))) {
            victim = slot;
        }
    }
    return victim;
}

bool window_take(struct object_reader *reader, struct copy *copy, uint32_t first, uint32_t count,
                 bool is_needed)
{
    int64_t now_ms = clock_now_ms();
    uint32_t usable = 0;
    for (uint32_t i = 0; i < reader->slot_count; i++) {
        const struct slot *slot = &reader->slots[i];
        usable +=
            slot->users == 0 && (is_needed || !slot->is_unread || slot->keep_until_ms < now_ms);
    }
    /* A small object that has lost one block is fetched again whole, and gives up the others. */
    for (uint32_t i = first; i < first + count; i++) {
        if (copy->blocks[i].in_window && reader->slots[copy->blocks[i].slot].users > 0) {
            return false;
        }
    }
    for (uint32_t i = first; usable >= count && i < first + count; i++) {
        if (copy->blocks[i].in_window) {
            vacate(&reader->slots[copy->blocks[i].slot]);
        }
        struct slot *slot = find_victim(reader, now_ms);
        if (slot->copy) {
            struct copy *former = copy_hold(reader, slot->copy->node);
            vacate(slot);
            copy_release(reader, former);
        }
        *slot = (struct slot){copy, i, .users = 1};
        copy->blocks[i].slot = (uint16_t)(slot - reader->slots);
    }
    return usable >= count;
}

void window_release(struct object_reader *reader, struct copy *copy, uint32_t block)
{
    struct slot *slot = &reader->slots[copy->blocks[block].slot];
    if (--slot->users > 0) {
        return;
    }
    if (!copy->blocks[block].in_window) {
        vacate(slot);
    }
    pthread_cond_broadcast(&reader->changed);
}
