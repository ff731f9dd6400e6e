/* How an object_reader gets bytes from the store: for reads, ahead of them, and to fill the
 * cache. */
#include "base/fs.h"
#include "base/str.h"
#include "host/fastfile/reader_internal.h"
#include "store/transfer.h"

enum {
    KEEP_UNREAD_MS = 60000,
    AHEAD_THREADS_MAX = 256,
    FILL_FAILURES_MAX = 100,
    FILL_RETRY_MS = 1000,
    FILL_YIELDED_BLOCKS = 16, /* that may be on their way while a read waits for a large object */
};

static int64_t start_of(uint32_t block)
{
    return (int64_t)block * READ_BLOCK_BYTES;
}

static struct fetch *fetch_new(struct object_reader *reader, struct block_run run,
                               enum priority priority)
{
    struct fetch *fetch = xmalloc(sizeof(*fetch));
    *fetch = (struct fetch){reader,    reader->fetches, copy_hold(reader, run.node),
                            run.first, run.count,       .arrived = 0};
    reader->fetches = fetch;
    progress_init(&fetch->progress, reader->options.idle_timeout_ms);
    fetch->progress.priority = priority;
    for (uint32_t i = run.first; i < run.first + run.count; i++) {
        fetch->copy->blocks[i].is_coming = true;
    }
    return fetch;
}

static void fetch_free(struct fetch *fetch)
{
    struct object_reader *reader = fetch->reader;
    struct fetch **link = &reader->fetches;
    while (*link != fetch) {
        link = &(*link)->next;
    }
    *link = fetch->next;
    for (uint32_t i = fetch->first + fetch->arrived; i < fetch->first + fetch->count; i++) {
        fetch->copy->blocks[i].is_coming = false;
    }
    reader_dispatch(reader, fetch->copy);
    copy_release(reader, fetch->copy);
    free(fetch);
}

/* Makes the fetch's next block readable. */
static void accept_block(struct fetch *fetch)
{
    struct copy *copy = fetch->copy;
    uint32_t index = fetch->first + fetch->arrived++;
    struct block *block = &copy->blocks[index];
    copy->seen += !block->is_seen;
    block->is_seen = true;
    block->is_coming = false;
    block->crc32c = fetch->crc32c;
    if (fetch->to_entry) {
        copy->in_entry += !block->in_entry;
        block->in_entry = true;
        return;
    }
    struct slot *slot = &fetch->reader->slots[block->slot];
    slot->is_unread = true;
    slot->keep_until_ms = clock_now_ms() + KEEP_UNREAD_MS;
    block->in_window = true;
    copy->in_window++;
    window_release(fetch->reader, copy, index);
}

/* For a large object. Called without the lock. */
static bool end_block(struct fetch *fetch, struct error *err)
{
    struct object_reader *reader = fetch->reader;
    pthread_mutex_lock(&reader->lock);
    const struct block *block = &fetch->copy->blocks[fetch->first + fetch->arrived];
    bool agrees = !block->is_seen || block->crc32c == fetch->crc32c;
    if (agrees) {
        accept_block(fetch);
        check_consider(reader, fetch->copy);
        reader_dispatch(reader, fetch->copy);
    }
    pthread_mutex_unlock(&reader->lock);
    fetch->crc32c = 0;
    return agrees || error_set(err, ERROR_CORRUPT,
                               "the download is corrupt: the store sent other bytes the last time");
}

static bool take_bytes(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    struct fetch *fetch = arg;
    const struct copy *copy = fetch->copy;
    if (offset + (int64_t)len > MIN(start_of(fetch->first + fetch->count), copy->size)) {
        return error_set(err, ERROR_CONFLICT, "another writer has changed it");
    }
    for (const char *rest = data; len > 0;) {
        uint32_t block = (uint32_t)(offset / READ_BLOCK_BYTES);
        int64_t end = MIN(start_of(block + 1), copy->size);
        size_t part = MIN(len, (size_t)(end - offset));
        bool is_written = fetch->to_entry
                              ? fd_pwrite_all(copy->entry.fd, rest, part, offset, err)
                              : fd_pwrite_all(fetch->reader->window, rest, part,
                                              start_of(fetch->slots[block - fetch->first]) +
                                                  offset - start_of(block),
                                              err);
        if (!is_written) {
            fetch->disk_failed = true;
            return error_wrap(err, "save the download");
        }
        if (fetch->to_entry) {
            cache_note_bytes(&copy->entry, rest, part, offset);
        }
        fetch->crc32c = crc32c_add(fetch->crc32c, rest, part);
        fetch->received += (int64_t)part;
        rest += part, offset += (int64_t)part, len -= part;
        if (offset == end && !copy_is_small(copy) && !end_block(fetch, err)) {
            return false;
        }
    }
    return true;
}

/* Called without the lock. */
static bool download(struct fetch *fetch, struct error *err)
{
    const struct object_reader_options *options = &fetch->reader->options;
    const struct copy *copy = fetch->copy;
    const char *key = object_tree_key(options->tree, copy->node);
    const struct store_object listed = object_tree_object(options->tree, copy->node);
    int64_t start = start_of(fetch->first);
    const struct store_range range = {
        start, MIN(start_of(fetch->first + fetch->count), copy->size) - start, listed.etag};
    struct store_object found;
    if (!store_get(options->store, key, copy_is_small(copy) ? NULL : &range,
                   &(struct store_sink){take_bytes, fetch}, &fetch->progress, &found, err)) {
        return false;
    }
    if (str_eq(found.etag, listed.etag) && found.size == listed.size &&
        fetch->received == range.len) {
        return true;
    }
    SCOPED(freep) char *location = store_locate(options->store, key);
    return error_set(err, ERROR_CONFLICT, "read %s: another writer has changed it", location);
}

static bool is_moot(const struct fetch *fetch)
{
    return fetch->copy->is_whole || fetch->copy->fault || fetch->progress.cancelled;
}

/* Only a fetch that a read waits for may itself wait for room, or push out unread blocks. */
static bool find_room(struct fetch *fetch)
{
    struct object_reader *reader = fetch->reader;
    for (; !is_moot(fetch); pthread_cond_wait(&reader->changed, &reader->lock)) {
        bool is_needed = reader_awaits(reader, fetch);
        if (window_take(reader, fetch->copy, fetch->first, fetch->count, is_needed)) {
            for (uint32_t i = 0; i < fetch->count; i++) {
                fetch->slots[i] = fetch->copy->blocks[fetch->first + i].slot;
            }
            progress_touch(&fetch->progress);
            return true;
        }
        if (!is_needed) {
            break;
        }
    }
    return false;
}

/* A failure that nobody waits for is forgotten, and a later read tries for itself. Two versions of
 * one block are never forgotten, since the script may have read the wrong one. */
static void note_failure(struct fetch *fetch, const struct error *err)
{
    struct object_reader *reader = fetch->reader;
    struct copy *copy = fetch->copy;
    if (fetch->disk_failed && fetch->to_entry) {
        reader->flags[copy->node] |= NODE_NO_CACHE;
    } else if (fetch->progress.cancelled) {
        return;
    } else if (reader_awaits(reader, fetch) ||
               (err->kind == ERROR_CORRUPT && !copy_is_small(copy) &&
                copy->check != CHECK_PASSED)) {
        reader_condemn(reader, copy, err);
    } else {
        reader->flags[copy->node] |= NODE_NO_FILL;
        reader->fill_is_over |= ++reader->fill_failures >= FILL_FAILURES_MAX;
    }
}

/* Frees the fetch. Unlocks meanwhile. */
static void carry_out(struct fetch *fetch)
{
    struct object_reader *reader = fetch->reader;
    struct copy *copy = fetch->copy;
    if (!is_moot(fetch) && (fetch->to_entry || find_room(fetch))) {
        struct error err;
        pthread_mutex_unlock(&reader->lock);
        bool ok = download(fetch, &err);
        pthread_mutex_lock(&reader->lock);
        if (!ok) {
            note_failure(fetch, &err);
        }
        while (ok && fetch->arrived < fetch->count) {
            accept_block(fetch);
        }
        for (uint32_t i = fetch->arrived; !fetch->to_entry && i < fetch->count; i++) {
            window_release(reader, copy, fetch->first + i);
        }
        if (ok) {
            reader_dispatch(reader, copy);
            copy_publish(reader, copy);
        }
    }
    fetch_free(fetch);
}

static void *run_fetch(void *arg)
{
    struct fetch *fetch = arg;
    struct object_reader *reader = fetch->reader;
    pthread_mutex_lock(&reader->lock);
    fetch->to_entry = copy_attach(reader, fetch->copy, false) == CACHE_CLAIMED;
    progress_touch(&fetch->progress);
    carry_out(fetch);
    reader_end_thread(reader);
    return NULL;
}

static bool is_lacking(const struct copy *copy, uint32_t block, bool in_entry)
{
    return !copy->blocks[block].is_coming &&
           !(in_entry ? copy->blocks[block].in_entry : copy_has_block(copy, block));
}

/* Finds the first run among the `wanted` blocks that is neither coming nor here, or with `in_entry`
 * not in the entry. A small object is only ever fetched whole. */
static bool find_lacking(const struct copy *copy, struct block_run wanted, bool in_entry,
                         struct block_run *ret_run)
{
    struct block_run run = {copy->node, wanted.first, 0};
    uint32_t end = wanted.first + wanted.count;
    while (run.first < end && !is_lacking(copy, run.first, in_entry)) {
        run.first++;
    }
    while (run.count < READ_RUN_BLOCKS && run.first + run.count < end &&
           is_lacking(copy, run.first + run.count, in_entry)) {
        run.count++;
    }
    *ret_run = copy_is_small(copy) ? (struct block_run){copy->node, 0, copy->count} : run;
    return run.count > 0;
}

void fetch_missing(struct object_reader *reader, struct block_run wanted, bool is_ahead)
{
    struct copy *copy = copy_hold(reader, wanted.node);
    struct block_run run;
    while (!copy->fault && !reader->has_given_up &&
           !(is_ahead && reader->threads >= AHEAD_THREADS_MAX) &&
           find_lacking(copy, wanted, false, &run)) {
        reader_start_thread(reader, run_fetch, fetch_new(reader, run, PRIORITY_NORMAL));
    }
    copy_release(reader, copy);
}

/* Priorities share out connections, but not a slow link's bandwidth. So while a read waits, the
 * fill of large objects holds back. */
static bool fill_must_yield(const struct object_reader *reader)
{
    uint32_t blocks = 0;
    bool is_awaited = false;
    for (const struct fetch *fetch = reader->fetches; fetch; fetch = fetch->next) {
        is_awaited |= fetch->progress.priority == PRIORITY_URGENT;
        if (fetch->progress.priority == PRIORITY_BACKGROUND && fetch->copy->count > 1) {
            blocks += fetch->count - fetch->arrived;
        }
    }
    return is_awaited && blocks >= FILL_YIELDED_BLOCKS;
}

static bool is_worth_filling(const struct object_reader *reader, const struct copy *copy)
{
    return !reader->fill_is_over && !copy->is_whole && !copy->fault &&
           !(reader->flags[copy->node] & (NODE_NO_FILL | NODE_NO_CACHE));
}

static bool is_in_entry(const struct copy *copy, struct block_run run)
{
    for (uint32_t i = run.first; i < run.first + run.count; i++) {
        if (!copy->blocks[i].in_entry) {
            return false;
        }
    }
    return true;
}

struct fill {
    struct object_reader *reader;
    struct copy *copy;
};

/* Called without the lock, as are the other items of a batch. */
static bool fill_run(size_t index, void *arg, struct error *err)
{
    struct object_reader *reader = ((const struct fill *)arg)->reader;
    struct copy *copy = ((const struct fill *)arg)->copy;
    uint32_t first = (uint32_t)index * READ_RUN_BLOCKS;
    const struct block_run wanted = {copy->node, first, MIN(copy->count - first, READ_RUN_BLOCKS)};
    pthread_mutex_lock(&reader->lock);
    while (is_worth_filling(reader, copy) && !is_in_entry(copy, wanted)) {
        struct block_run run;
        if (find_lacking(copy, wanted, true, &run) &&
            !(copy->count > 1 && fill_must_yield(reader))) {
            struct fetch *fetch = fetch_new(reader, run, PRIORITY_BACKGROUND);
            fetch->to_entry = true;
            carry_out(fetch);
        } else {
            pthread_cond_wait(&reader->changed, &reader->lock);
        }
    }
    bool goes_on = is_worth_filling(reader, copy);
    pthread_mutex_unlock(&reader->lock);
    return goes_on || error_set(err, ERROR_CANCELLED, "cancelled");
}

/* It waits for the check too, or open entries would pile up behind a slow hash. */
static void fill_claim(struct object_reader *reader, struct copy *copy)
{
    struct fill fill = {reader, copy};
    const struct transfer_batch runs = {reader->options.store,
                                        (copy->count - 1) / READ_RUN_BLOCKS + 1, fill_run, &fill,
                                        .item_bytes = start_of(READ_RUN_BLOCKS)};
    struct error ignored;
    pthread_mutex_unlock(&reader->lock);
    (void)(runs.count == 1 ? fill_run(0, &fill, &ignored) : transfer_each(&runs, &ignored));
    pthread_mutex_lock(&reader->lock);
    while (is_worth_filling(reader, copy) && copy->check == CHECK_RUNNING) {
        pthread_cond_wait(&reader->changed, &reader->lock);
    }
}

static int64_t size_of_node(size_t index, void *arg)
{
    return object_tree_size(((const struct object_reader *)arg)->options.tree, (uint32_t)index);
}

static bool fill_node(size_t index, void *arg, struct error *err)
{
    struct object_reader *reader = arg;
    pthread_mutex_lock(&reader->lock);
    if (!reader->flags[index] && !reader->fill_is_over && size_of_node(index, reader) > 0) {
        struct copy *copy = copy_hold(reader, (uint32_t)index);
        enum cache_answer answer = copy_attach(reader, copy, true);
        reader->fill_met_others |= answer == CACHE_BUSY;
        if (answer == CACHE_CLAIMED) {
            fill_claim(reader, copy);
        }
        copy_release(reader, copy);
    }
    bool goes_on = !reader->fill_is_over;
    pthread_mutex_unlock(&reader->lock);
    return goes_on || error_set(err, ERROR_CANCELLED, "cancelled");
}

/* Otherwise the fill could evict the channel's later objects to make room for its first. */
static void keep_cached(struct object_reader *reader)
{
    for (uint32_t node = 0; node < reader->options.tree->nodes.len && !reader->is_stopping;
         node++) {
        if (size_of_node(node, reader) > 0) {
            const struct cache_key key = reader_cache_key(reader, node);
            cache_note_use(reader->options.cache, &key, 0);
        }
    }
}

/* Another job may give up what it was filling, so the fill looks again until none is. */
static void *run_fill(void *arg)
{
    struct object_reader *reader = arg;
    const struct transfer_batch nodes = {reader->options.store, reader->options.tree->nodes.len,
                                         fill_node, reader, .size_of = size_of_node};
    keep_cached(reader);
    for (;;) {
        struct error ignored;
        int64_t began_ms = clock_now_ms();
        (void)transfer_each(&nodes, &ignored);
        int64_t again_ms = clock_now_ms() + MAX(clock_now_ms() - began_ms, FILL_RETRY_MS);
        pthread_mutex_lock(&reader->lock);
        reader->fill_is_over |= !TAKE_AND_SET(reader->fill_met_others, false);
        while (!reader->fill_is_over && clock_now_ms() < again_ms) {
            reader_wait(reader, again_ms - clock_now_ms());
        }
        if (reader->fill_is_over) {
            reader_end_thread(reader);
            return NULL;
        }
        pthread_mutex_unlock(&reader->lock);
    }
}

void object_reader_fill(struct object_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    if (reader->options.cache && !TAKE_AND_SET(reader->fill_has_begun, true)) {
        reader_start_thread(reader, run_fill, reader);
    }
    pthread_mutex_unlock(&reader->lock);
}
