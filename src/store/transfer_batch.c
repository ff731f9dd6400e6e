/* The batches of transfer.h. */
#include "store/transfer.h"

#include <sys/resource.h>

#include "base/mem.h"

enum {
    STREAMS = 16,
    TINY_BYTES = 64 << 10,
    TINY_AT_ONCE = 256,
    REQUESTS_PER_MS = 7,         /* a little more than S3 promises to read from one prefix */
    REQUESTS_PER_CONNECTION = 8, /* at least, to be worth its handshakes */
    DESCRIPTORS_PER_REQUEST = 16,
};

/* A batch has room for STREAMS * `width` units. A tiny item takes STREAMS of them, and a stream
 * takes `width`. */
struct run {
    const struct transfer_batch *batch;
    int width;

    pthread_mutex_t gate; /* held by the one thread that waits for room; guards `next` */
    size_t next;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t freed;
    int room;
    bool failed;
};

enum transfer_class transfer_class_of(int64_t size)
{
    return size <= TINY_BYTES             ? TRANSFER_TINY
           : size <= TRANSFER_RANGE_BYTES ? TRANSFER_SMALL
                                          : TRANSFER_LARGE;
}

static int64_t size_of(const struct transfer_batch *batch, size_t index)
{
    return batch->size_of ? batch->size_of(index, batch->arg) : batch->item_bytes;
}

/* Only a crowd of tiny items far away is worth more connections than there are streams. */
static int width_of(const struct transfer_batch *batch)
{
    size_t tiny = 0;
    for (size_t i = 0; i < batch->count && tiny < (size_t)TINY_AT_ONCE * REQUESTS_PER_CONNECTION;
         i++) {
        tiny += transfer_class_of(size_of(batch, i)) == TRANSFER_TINY;
    }
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    size_t needed = batch->store ? (size_t)store_round_trip_ms(batch->store) * REQUESTS_PER_MS : 0;
    size_t allowed = MIN(files.rlim_cur / DESCRIPTORS_PER_REQUEST, TINY_AT_ONCE);
    return (int)MAX(MIN(MIN(needed, allowed), tiny / REQUESTS_PER_CONNECTION), STREAMS);
}

static int units_of(const struct run *run, int64_t size)
{
    if (transfer_class_of(size) == TRANSFER_TINY) {
        return STREAMS;
    }
    return run->width * (int)MIN((size - 1) / TRANSFER_RANGE_BYTES + 1, STREAMS);
}

static bool run_next(size_t turn, void *arg, struct error *err)
{
    (void)turn;
    struct run *run = arg;
    pthread_mutex_lock(&run->gate);
    size_t index = run->next++;
    int units = units_of(run, size_of(run->batch, index));
    pthread_mutex_lock(&run->lock);
    while (run->room < units) {
        pthread_cond_wait(&run->freed, &run->lock);
    }
    run->room -= units;
    bool is_wanted = !run->failed;
    pthread_mutex_unlock(&run->lock);
    pthread_mutex_unlock(&run->gate);

    bool ok = !is_wanted || run->batch->work(index, run->batch->arg, err);

    pthread_mutex_lock(&run->lock);
    run->room += units;
    run->failed |= !ok;
    pthread_cond_signal(&run->freed);
    pthread_mutex_unlock(&run->lock);
    return ok;
}

bool transfer_each(const struct transfer_batch *batch, struct error *err)
{
    int width = width_of(batch);
    struct run run = {
        .batch = batch,
        .width = width,
        .gate = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .freed = PTHREAD_COND_INITIALIZER,
        .room = STREAMS * width,
    };
    return thread_each(batch->count, width, run_next, &run, err);
}
