/* The batches of transfer.h. */
#include "store/transfer.h"

#include "base/mem.h"
#include "http/engine.h"

enum {
    FAR_MS = 5,
    FEWEST_THREADS = 16,
    REQUESTS_PER_MS = 7,         /* a little more than S3 promises to read from one prefix */
    REQUESTS_PER_CONNECTION = 8, /* at least, to be worth its handshakes */
};

/* The budget decides when a request starts. A batch counts in the same units, but only so as not to
 * open more files and uploads than can move. */
struct run {
    const struct transfer_batch *batch;
    int capacity;

    pthread_mutex_t gate; /* held by the one thread that waits for room; guards `next` */
    size_t next;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t freed;
    int room;
    bool failed;
};

enum transfer_class transfer_class_of(int64_t size)
{
    return size <= BUDGET_UNIT_BYTES      ? TRANSFER_TINY
           : size <= TRANSFER_RANGE_BYTES ? TRANSFER_SMALL
                                          : TRANSFER_LARGE;
}

static int64_t size_of(const struct transfer_batch *batch, size_t index)
{
    return batch->size_of ? batch->size_of(index, batch->arg) : batch->item_bytes;
}

/* Only a crowd of small items far away is worth many connections. */
static int thread_count(const struct transfer_batch *batch, int64_t round_trip_ms)
{
    if (round_trip_ms * REQUESTS_PER_MS <= FEWEST_THREADS) {
        return FEWEST_THREADS;
    }
    size_t most = (size_t)MIN(round_trip_ms * REQUESTS_PER_MS, engine_connections());
    size_t small = 0;
    for (size_t i = 0; i < batch->count && small < most * REQUESTS_PER_CONNECTION; i++) {
        small += budget_units(size_of(batch, i)) < BUDGET_STREAM_UNITS;
    }
    return (int)MAX(small / REQUESTS_PER_CONNECTION, FEWEST_THREADS);
}

/* Two large objects overlap, so that the link is busy while one begins or ends. */
static int units_of(const struct run *run, int64_t size)
{
    int64_t requests = (MAX(size, 1) - 1) / TRANSFER_RANGE_BYTES + 1;
    return (int)MIN(requests * budget_units(size), run->capacity / 2);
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
    int64_t round_trip_ms = batch->store ? store_round_trip_ms(batch->store) : 0;
    /* Half of the streams fill the link to a store that is near. */
    int capacity = round_trip_ms >= FAR_MS ? BUDGET_UNITS : BUDGET_UNITS / 2;
    struct run run = {
        .batch = batch,
        .capacity = capacity,
        .gate = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .freed = PTHREAD_COND_INITIALIZER,
        .room = capacity,
    };
    return thread_each(batch->count, thread_count(batch, round_trip_ms), run_next, &run, err);
}
