/* The reads of an object_reader: answering them, and failing them. */
#include "host/fastfile/object_reader.h"

#include "base/fs.h"
#include "host/fastfile/reader_internal.h"

enum {
    LEAD_MAX_BLOCKS = 64,
    LEAD_SHARE = 4,      /* one reader may fill one part in this many of the window */
    KEEP_READ_MS = 2000, /* a block that was read, for the rest of it and for the check */
    ABANDON_AFTER_MS = 200,
};

bool object_reader_new(const struct object_reader_options *options, const char *dir,
                       struct object_reader **ret_reader, struct error *err)
{
    struct object_reader *reader = xmalloc(sizeof(*reader));
    *reader = (struct object_reader){
        .options = *options,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .copies = xcalloc(options->tree->nodes.len, sizeof(struct copy *)),
        .flags = xcalloc(options->tree->nodes.len, sizeof(*reader->flags)),
        .window = -1,
        .ahead.tree = options->tree,
    };
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&reader->changed, &monotonic);
    if (!window_open(reader, dir, err)) {
        object_reader_free(reader);
        return false;
    }
    reader->ahead.max_lead = MIN(reader->slot_count / LEAD_SHARE, LEAD_MAX_BLOCKS);
    *ret_reader = reader;
    return true;
}

static struct block_run blocks_of(const struct object_read *read)
{
    uint32_t first = (uint32_t)(read->offset / READ_BLOCK_BYTES);
    return (struct block_run){read->node, first,
                              read_ahead_blocks_of(read->offset + (int64_t)read->len) - first};
}

static bool is_ready(const struct copy *copy, const struct object_read *read)
{
    const struct block_run run = blocks_of(read);
    for (uint32_t i = run.first; i < run.first + run.count; i++) {
        if (!copy_has_block(copy, i)) {
            return false;
        }
    }
    return true;
}

static bool brings(const struct fetch *fetch, const struct object_read *read)
{
    const struct block_run run = blocks_of(read);
    return run.node == fetch->copy->node && run.first < fetch->first + fetch->count &&
           run.first + run.count > fetch->first + fetch->arrived;
}

bool reader_awaits(const struct object_reader *reader, const struct fetch *fetch)
{
    for (const struct object_read *read = reader->waiting; read; read = read->next) {
        if (brings(fetch, read)) {
            return true;
        }
    }
    return false;
}

static void fail(struct object_reader *reader, const struct copy *copy)
{
    if (!reader->failed_ms && !reader->is_stopping) {
        reader->failed_ms = clock_now_ms();
        reader->has_given_up = reader->fill_is_over = true;
        (void)error_set(&reader->failure, ERROR_SYSTEM, "%s", copy->fault);
    }
}

void reader_condemn(struct object_reader *reader, struct copy *copy, const struct error *why)
{
    if (copy->fault) {
        return;
    }
    bool is_misled = why->kind == ERROR_CORRUPT && copy_is_in_doubt(copy);
    copy->fault =
        xasprintf("%s%s", why->text, is_misled ? "; the script had read some of it by then" : "");
    if (copy_is_in_doubt(copy)) {
        fail(reader, copy);
    }
    pthread_cond_broadcast(&reader->changed);
}

/* Copies the part of a read that lies in one block. The block's slot, if any, has our user. */
static bool load_part(const struct object_reader *reader, const struct copy *copy,
                      const struct object_read *read, uint32_t block, int slot, char *data,
                      struct error *err)
{
    int64_t start = (int64_t)block * READ_BLOCK_BYTES;
    int64_t from = MAX(read->offset, start);
    size_t len = (size_t)(MIN(read->offset + (int64_t)read->len, start + READ_BLOCK_BYTES) - from);
    data += from - read->offset;
    bool ok = slot < 0 ? fd_pread_all(copy->entry.fd, data, len, from, err)
                       : fd_pread_all(reader->window, data, len,
                                      (int64_t)slot * READ_BLOCK_BYTES + from - start, err);
    if (!ok) {
        SCOPED(freep)
        char *location =
            store_locate(reader->options.store, object_tree_key(reader->options.tree, copy->node));
        return error_wrap(err, "read this machine's copy of %s", location);
    }
    return true;
}

/* Returns the slot in which the block is now held, or -1 if it is in the entry. */
static int use_block(struct object_reader *reader, struct copy *copy, uint32_t index, bool is_check)
{
    struct block *block = &copy->blocks[index];
    if (copy->is_whole) {
        return -1;
    }
    if (!is_check && !block->was_read) {
        block->was_read = true;
        copy->read++;
    }
    if (block->in_entry) {
        return -1;
    }
    struct slot *slot = &reader->slots[block->slot];
    slot->users++;
    if (block->was_read) {
        slot->is_unread = false;
        slot->keep_until_ms = clock_now_ms() + KEEP_READ_MS;
    }
    return block->slot;
}

/* If the entry is damaged, the read waits for the store instead. Unlocks meanwhile. */
static void answer_from_cache(struct object_reader *reader, struct copy *copy,
                              struct object_read *read)
{
    pthread_mutex_unlock(&reader->lock);
    SCOPED(freep) char *data = xmalloc(read->len);
    struct error damage;
    bool ok = cache_read(&copy->entry, data, read->len, read->offset, &damage);
    if (ok) {
        read->answer(read, data);
    }
    pthread_mutex_lock(&reader->lock);
    if (!ok) {
        copy_distrust(reader, copy_hold(reader, read->node));
        read->began_ms = clock_now_ms();
        read->next = TAKE_AND_SET(reader->waiting, read);
        reader_dispatch(reader, copy);
    }
}

/* Answers a read that is ready or doomed, and is in no list. Unlocks meanwhile. */
static void answer(struct object_reader *reader, struct copy *copy, struct object_read *read)
{
    if (copy->is_sealed && !copy->fault) {
        answer_from_cache(reader, copy, read);
        return;
    }
    const struct block_run run = blocks_of(read);
    bool is_served = !copy->fault && is_ready(copy, read);
    bool is_check = read->is_check;
    SCOPED(freep) int *slots = xcalloc(run.count, sizeof(*slots));
    for (uint32_t i = 0; is_served && i < run.count; i++) {
        slots[i] = use_block(reader, copy, run.first + i, is_check);
    }
    if (copy->fault && !is_check) {
        fail(reader, copy);
    }
    pthread_mutex_unlock(&reader->lock);

    SCOPED(freep) char *data = is_served ? xmalloc(read->len) : NULL;
    struct error err;
    bool ok = is_served;
    for (uint32_t i = 0; ok && i < run.count; i++) {
        ok = load_part(reader, copy, read, run.first + i, slots[i], data, &err);
    }
    if (is_served && !ok) {
        pthread_mutex_lock(&reader->lock);
        reader_condemn(reader, copy, &err);
        if (!is_check) {
            fail(reader, copy);
        }
        pthread_mutex_unlock(&reader->lock);
    }
    read->answer(read, ok ? data : NULL);

    pthread_mutex_lock(&reader->lock);
    for (uint32_t i = 0; is_served && i < run.count; i++) {
        if (slots[i] >= 0) {
            window_release(reader, copy, run.first + i);
        }
    }
}

static bool can_answer(const struct object_reader *reader, const struct copy *copy,
                       const struct object_read *read)
{
    return copy->fault || reader->has_given_up || is_ready(copy, read);
}

/* Answers the waiting reads that `is_over` picks, of one copy or for NULL of all. */
static void answer_waiting(struct object_reader *reader, const struct copy *only,
                           __typeof__(can_answer) *is_over)
{
    for (struct object_read **link = &reader->waiting; *link;) {
        struct object_read *read = *link;
        struct copy *copy = reader->copies[read->node];
        if ((only && copy != only) || !is_over(reader, copy, read)) {
            link = &read->next;
            continue;
        }
        *link = read->next;
        reader->fed_ms = !read->is_check && is_ready(copy, read) ? clock_now_ms() : reader->fed_ms;
        answer(reader, copy, read);
        copy_release(reader, copy);
        link = &reader->waiting; /* the list may have changed */
    }
}

static void fetch_for(struct object_reader *reader, const struct object_read *read)
{
    fetch_missing(reader, blocks_of(read), false);
    for (struct fetch *fetch = reader->fetches; fetch; fetch = fetch->next) {
        if (brings(fetch, read)) {
            fetch->progress.priority =
                MAX(fetch->progress.priority, read->is_check ? PRIORITY_NORMAL : PRIORITY_URGENT);
        }
    }
}

void reader_dispatch(struct object_reader *reader, struct copy *copy)
{
    answer_waiting(reader, copy, can_answer);
    for (const struct object_read *read = reader->waiting; read; read = read->next) {
        if (read->node == copy->node) {
            fetch_for(reader, read);
        }
    }
    pthread_cond_broadcast(&reader->changed);
}

static void fetch_ahead(struct block_run run, void *arg)
{
    struct object_reader *reader = arg;
    if (!(reader->flags[run.node] & (NODE_KEPT | NODE_NO_FILL))) {
        fetch_missing(reader, run, true);
    }
}

void object_reader_read(struct object_reader *reader, struct object_read *read)
{
    pthread_mutex_lock(&reader->lock);
    struct copy *copy = copy_hold(reader, read->node);
    const struct block_run run = blocks_of(read);
    /* To claim any other entry may mean making room for it, so a fetch does that. */
    if ((reader->flags[read->node] & NODE_KEPT) && !is_ready(copy, read)) {
        copy_attach(reader, copy, false);
    }
    bool waits = !can_answer(reader, copy, read);
    if (waits) {
        read->began_ms = clock_now_ms();
        read->next = TAKE_AND_SET(reader->waiting, read);
        fetch_for(reader, read);
    }
    bool may_lead = !copy->fault && !copy->is_whole && (!read->is_check || copy->check_is_due);
    for (uint32_t i = 0; may_lead && i < run.count; i++) {
        read_ahead_note(&reader->ahead, (struct block_place){run.node, run.first + i}, fetch_ahead,
                        reader);
    }
    if (!waits) {
        answer(reader, copy, read);
        copy_release(reader, copy);
    }
    pthread_mutex_unlock(&reader->lock);
}

void object_reader_give_up(struct object_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    reader->has_given_up = reader->fill_is_over = true;
    pthread_mutex_unlock(&reader->lock);
}

static bool is_given_up(const struct object_reader *reader, const struct copy *copy,
                        const struct object_read *read)
{
    return !is_ready(copy, read) &&
           (reader->has_given_up ||
            (read->is_abandoned && clock_now_ms() - read->began_ms >= ABANDON_AFTER_MS &&
             read->is_abandoned(read)));
}

/* Returns the fetch on which the read has waited for longest in vain, if any. */
static struct fetch *watch_read(struct object_reader *reader, const struct object_read *read,
                                int64_t *ret_moved_ms)
{
    struct fetch *slowest = NULL;
    for (struct fetch *fetch = reader->fetches; fetch; fetch = fetch->next) {
        if (brings(fetch, read) &&
            (!slowest || fetch->progress.moved_at_ms < slowest->progress.moved_at_ms)) {
            slowest = fetch;
        }
    }
    *ret_moved_ms = MAX(slowest ? slowest->progress.moved_at_ms : 0, read->began_ms);
    return slowest;
}

void object_reader_status(struct object_reader *reader, struct object_reader_status *ret_status)
{
    pthread_mutex_lock(&reader->lock);
    answer_waiting(reader, NULL, is_given_up);
    int64_t now_ms = clock_now_ms();
    struct object_reader_status status = {reader->failed_ms, reader->failure, .silent_ms = 0};
    struct fetch *silent = NULL;
    for (const struct object_read *read = reader->waiting; read; read = read->next) {
        int64_t moved_ms = 0;
        struct fetch *fetch = read->is_check ? NULL : watch_read(reader, read, &moved_ms);
        reader->fed_ms = MAX(reader->fed_ms, moved_ms);
        if (fetch && now_ms - moved_ms > status.silent_ms) {
            status.silent_ms = now_ms - moved_ms;
            silent = fetch;
        }
    }
    status.fed_ms = reader->fed_ms;
    if (silent) {
        SCOPED(freep) char *trouble = progress_trouble(&silent->progress);
        SCOPED(freep)
        char *location = store_locate(reader->options.store,
                                      object_tree_key(reader->options.tree, silent->copy->node));
        (void)error_set(&status.silence, ERROR_TRANSIENT, "%s: %s", location,
                        trouble ?: "the store does not answer");
    }
    pthread_mutex_unlock(&reader->lock);
    *ret_status = status;
}

void object_reader_free(struct object_reader *reader)
{
    if (!reader) {
        return;
    }
    pthread_mutex_lock(&reader->lock);
    reader->is_stopping = reader->has_given_up = reader->fill_is_over = true;
    for (struct fetch *fetch = reader->fetches; fetch; fetch = fetch->next) {
        fetch->progress.cancelled = true;
    }
    check_cancel_all(reader);
    answer_waiting(reader, NULL, can_answer);
    pthread_cond_broadcast(&reader->changed);
    while (reader->threads > 0) {
        pthread_cond_wait(&reader->changed, &reader->lock);
    }
    for (size_t node = 0; node < reader->options.tree->nodes.len; node++) {
        if (reader->copies[node]) {
            copy_free(reader, reader->copies[node]);
        }
    }
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_destroy(&reader->changed);
    fd_close(&reader->window);
    free(reader->checks.items);
    free(reader->check_queue.items);
    free(reader->slots);
    free(reader->flags);
    free(reader->copies);
    free(reader);
}
