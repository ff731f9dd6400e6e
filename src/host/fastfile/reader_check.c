/* How an object_reader verifies a large object.
 *
 * A store's checksum covers the whole object, and most must be computed in order. So a check
 * follows the blocks as they arrive, and reads them back while they are still here. What has left
 * the window before the check got there is fetched again, and must be as it was. */
#include <string.h>

#include "base/str.h"
#include "host/fastfile/reader_internal.h"

#define FOLLOW_PATIENCE_MS (5 * MINUTE_MS)

enum {
    FOLLOWERS_MAX = 32,
    CHECKS_MAX = 48,
    CHUNK_BYTES = 256 << 10,
    SETTLE_POLL_MS = 100,
};

struct check {
    struct object_read read;
    struct object_reader *reader;
    struct copy *copy;
    struct progress progress;
    bool was_whole; /* the copy was, when the check began */
    void *data;
    enum { READ_WAITING, READ_DONE, READ_FAILED } state;
};

/* Until the check is due, it fetches nothing for itself. Called without the lock. */
static bool await_block(struct check *check, uint32_t block, struct error *err)
{
    struct object_reader *reader = check->reader;
    const struct copy *copy = check->copy;
    int64_t until_ms = clock_now_ms() + FOLLOW_PATIENCE_MS;
    pthread_mutex_lock(&reader->lock);
    bool is_there;
    while (!(is_there = copy->blocks[block].is_seen || copy->check_is_due) && !copy->fault &&
           !check->progress.cancelled && clock_now_ms() < until_ms) {
        reader_wait(reader, until_ms - clock_now_ms());
    }
    pthread_mutex_unlock(&reader->lock);
    progress_touch(&check->progress);
    return (is_there && !check->progress.cancelled) ||
           error_set(err, ERROR_CANCELLED, "the rest was not read");
}

static void take_answer(struct object_read *read, const void *data)
{
    struct check *check = (struct check *)read;
    struct object_reader *reader = check->reader;
    if (data) {
        memcpy(check->data, data, read->len);
    }
    pthread_mutex_lock(&reader->lock);
    check->state = data ? READ_DONE : READ_FAILED;
    pthread_cond_broadcast(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

/* A store_source. A read that fails has already condemned the copy, if there was cause. */
static bool read_back(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    struct check *check = arg;
    struct object_reader *reader = check->reader;
    if (!await_block(check, read_ahead_blocks_of(offset + (int64_t)len) - 1, err)) {
        return false;
    }
    check->read =
        (struct object_read){check->copy->node, offset, len, take_answer, .is_check = true};
    check->data = data;
    check->state = READ_WAITING;
    object_reader_read(reader, &check->read);
    pthread_mutex_lock(&reader->lock);
    while (check->state == READ_WAITING) {
        pthread_cond_wait(&reader->changed, &reader->lock);
    }
    pthread_mutex_unlock(&reader->lock);
    progress_touch(&check->progress);
    return check->state == READ_DONE || error_set(err, ERROR_CANCELLED, "it could not be read");
}

/* Another job has put the object in the cache, verified. So the blocks that we fetched before are
 * good if they agree with it. Called without the lock, as are the next two. */
static bool compare_with_entry(struct check *check, bool *ret_agrees, struct error *err)
{
    const struct copy *copy = check->copy;
    SCOPED(freep) char *data = xmalloc(READ_BLOCK_BYTES);
    *ret_agrees = true;
    for (uint32_t i = 0; *ret_agrees && i < copy->count; i++) {
        pthread_mutex_lock(&check->reader->lock);
        const struct block block = copy->blocks[i];
        pthread_mutex_unlock(&check->reader->lock);
        int64_t at = (int64_t)i * READ_BLOCK_BYTES;
        size_t len = (size_t)MIN(copy->size - at, READ_BLOCK_BYTES);
        if (block.was_read && !read_back(check, data, len, at, err)) {
            return false;
        }
        *ret_agrees = !block.was_read || crc32c_add(0, data, len) == block.crc32c;
    }
    return true;
}

static bool compare_with_crc(struct check *check, const struct store_object *object,
                             bool *ret_agrees, struct error *err)
{
    SCOPED(freep) char *data = xmalloc(CHUNK_BYTES);
    uint64_t crc = 0;
    for (int64_t at = 0; at < object->size; at += CHUNK_BYTES) {
        size_t len = (size_t)MIN(object->size - at, CHUNK_BYTES);
        if (!read_back(check, data, len, at, err)) {
            return false;
        }
        crc = crc_add(object->crc_kind, crc, data, len);
    }
    *ret_agrees = crc == object->crc;
    return true;
}

static bool verify(struct check *check, struct error *err)
{
    bool is_whole = check->was_whole;
    const struct object_reader_options *options = &check->reader->options;
    const char *key = object_tree_key(options->tree, check->copy->node);
    SCOPED(freep) char *location = store_locate(options->store, key);
    const struct store_object listed = object_tree_object(options->tree, check->copy->node);
    struct store_object found = listed;
    bool agrees = true;
    if (!is_whole && !store_head(options->store, key, &check->progress, &found, err)) {
        return false;
    }
    if (!str_eq(found.etag, listed.etag)) {
        return error_set(err, ERROR_CONFLICT, "read %s: another writer has changed it", location);
    }
    bool ok =
        is_whole ? compare_with_entry(check, &agrees, err)
        : found.crc_kind != CRC_NONE
            ? compare_with_crc(check, &found, &agrees, err)
            : store_verify(options->store, key, &found, &(struct store_source){read_back, check, 0},
                           &check->progress, err);
    return ok && (agrees || error_set(err, ERROR_CORRUPT,
                                      "read %s: the download is corrupt: it does not match its "
                                      "checksum",
                                      location));
}

static void start_queued(struct object_reader *reader);

/* A check that ends before it is due proves nothing, and is made again when it is. So is one that
 * has read from another job's entry in the place of our blocks. */
static void conclude(const struct check *check, bool ok, const struct error *err)
{
    struct object_reader *reader = check->reader;
    struct copy *copy = check->copy;
    copy->check = CHECK_NONE;
    if (ok && copy->is_whole == check->was_whole && (copy->is_whole || copy->seen == copy->count)) {
        copy->check = CHECK_PASSED;
        copy_publish(reader, copy);
    } else if (ok || err->kind == ERROR_CANCELLED || !copy->check_is_due ||
               (err->kind == ERROR_TRANSIENT && copy->read == 0)) {
        check_consider(reader, copy);
    } else {
        reader_condemn(reader, copy, err);
        reader_dispatch(reader, copy);
    }
}

static void *run_check(void *arg)
{
    struct check *check = arg;
    struct object_reader *reader = check->reader;
    struct error err;
    bool ok = verify(check, &err);
    pthread_mutex_lock(&reader->lock);
    VEC_EACH(item, &reader->checks) {
        if (*item == check) {
            *item = reader->checks.items[--reader->checks.len];
        }
    }
    conclude(check, ok, &err);
    copy_release(reader, check->copy);
    free(check);
    start_queued(reader);
    reader_end_thread(reader);
    return NULL;
}

static void start_queued(struct object_reader *reader)
{
    while (reader->check_queue.len > 0 && reader->checks.len < CHECKS_MAX && !reader->is_stopping) {
        struct copy *copy = reader->check_queue.items[--reader->check_queue.len];
        struct check *check = xmalloc(sizeof(*check));
        *check = (struct check){.reader = reader, .copy = copy, .was_whole = copy->is_whole};
        progress_init(&check->progress, reader->options.idle_timeout_ms);
        VEC_PUSH(&reader->checks, check);
        reader_start_thread(reader, run_check, check);
    }
}

void check_consider(struct object_reader *reader, struct copy *copy)
{
    copy->check_is_due |= copy->seen == copy->count || copy->is_whole;
    /* One block may be only a header, and is not worth a follower. */
    bool is_followed = !copy->was_followed && copy->blocks[0].is_seen && copy->blocks[1].is_seen &&
                       reader->checks.len < FOLLOWERS_MAX;
    if (copy->check == CHECK_NONE && !copy->fault && !reader->has_given_up &&
        (copy->check_is_due || is_followed) && !(reader->is_settling && copy->read == 0)) {
        copy->check = CHECK_RUNNING;
        copy->was_followed = true;
        VEC_PUSH(&reader->check_queue, copy_hold(reader, copy->node));
        start_queued(reader);
    }
}

void check_cancel_all(struct object_reader *reader)
{
    VEC_EACH(check, &reader->checks) {
        (*check)->progress.cancelled = true;
    }
}

static bool is_owed(const struct copy *copy)
{
    return copy && copy_is_in_doubt(copy) && copy->check_is_due;
}

bool object_reader_settle(struct object_reader *reader, bool fetches_rest,
                          struct progress *progress, size_t *ret_unchecked, struct error *err)
{
    size_t nodes = reader->options.tree->nodes.len;
    size_t unchecked = 0;
    pthread_mutex_lock(&reader->lock);
    reader->is_settling = reader->fill_is_over = true;
    for (size_t node = 0; node < nodes; node++) {
        struct copy *copy = reader->copies[node];
        if (copy && copy_is_in_doubt(copy)) {
            copy->check_is_due |= fetches_rest && copy->count - copy->seen <= copy->read;
            unchecked += !copy->check_is_due;
            check_consider(reader, copy);
        }
    }
    VEC_EACH(check, &reader->checks) {
        (*check)->progress.cancelled = !is_owed((*check)->copy);
    }
    pthread_cond_broadcast(&reader->changed);
    bool ok = true;
    for (size_t node = 0; ok && node < nodes && !reader->failed_ms;) {
        if (is_owed(reader->copies[node])) {
            reader_wait(reader, SETTLE_POLL_MS);
            ok = progress_check(progress, err);
        } else {
            node++;
        }
    }
    pthread_mutex_unlock(&reader->lock);
    *ret_unchecked = unchecked;
    return ok;
}
