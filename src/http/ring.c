#include "http/ring.h"

#include <pthread.h>
#include <string.h>

#include "base/mem.h"

enum { COPY_BYTES = 1024 };

static atomic_size_t allowance_used;

/* Wide rings are kept, since malloc would keep one for each thread. */
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static char *spares[RING_ALLOWANCE_BYTES / RING_WIDE_BYTES];
static size_t spare_count;

static char *take_spare(void)
{
    pthread_mutex_lock(&spares_lock);
    char *spare = spare_count > 0 ? spares[--spare_count] : NULL;
    pthread_mutex_unlock(&spares_lock);
    return spare;
}

void ring_init(struct ring *ring, int64_t len)
{
    size_t capacity = len < 0 ? RING_WIDE_BYTES : (size_t)MIN(len, RING_WIDE_BYTES);
    if (capacity > RING_NARROW_BYTES &&
        atomic_fetch_add(&allowance_used, capacity) + capacity > RING_ALLOWANCE_BYTES) {
        allowance_used -= capacity;
        capacity = RING_NARROW_BYTES;
    }
    ring->data = (capacity == RING_WIDE_BYTES ? take_spare() : NULL) ?: xmalloc(capacity);
    ring->capacity = capacity;
    ring->step = (int64_t)capacity == len ? capacity : capacity / 2;
}

void ring_done(struct ring *ring)
{
    if (ring->capacity == RING_WIDE_BYTES) {
        pthread_mutex_lock(&spares_lock);
        if (spare_count < ARRAY_LEN(spares)) {
            spares[spare_count++] = TAKE(ring->data);
        }
        pthread_mutex_unlock(&spares_lock);
    }
    if (ring->capacity > RING_NARROW_BYTES) {
        allowance_used -= ring->capacity;
    }
    free(ring->data);
    *ring = (struct ring){0};
}

void ring_trim(void)
{
    for (char *spare; (spare = take_spare());) {
        free(spare);
    }
}

char *ring_at(const struct ring *ring, int64_t offset, size_t *len)
{
    *len = MIN(*len, ring->step - (size_t)offset % ring->step);
    return ring->data + (size_t)offset % ring->capacity;
}

size_t ring_room(const struct ring *ring)
{
    return ring->capacity - (size_t)(ring->put - ring->taken);
}

/* The copies are short because glibc makes a long one with an instruction that is 20 times slower
 * on AMD's Zen 3 if the buffers start at nearly the same place in a page, as these do. */
static void copy(char *to, const char *from, size_t len)
{
    for (size_t at = 0; at < len; at += COPY_BYTES) {
        memmove(to + at, from + at, MIN(len - at, COPY_BYTES));
    }
}

static bool advance(const struct ring *ring, _Atomic int64_t *count, size_t len)
{
    size_t before = (size_t)atomic_fetch_add(count, (int64_t)len);
    return before % ring->step + len >= ring->step;
}

bool ring_put(struct ring *ring, const char *data, size_t len)
{
    for (size_t at = 0, piece; (piece = len - at) > 0; at += piece) {
        char *place = ring_at(ring, ring->put + (int64_t)at, &piece);
        copy(place, data + at, piece);
    }
    return advance(ring, &ring->put, len);
}

bool ring_take(struct ring *ring, char *data, size_t len)
{
    for (size_t at = 0, piece; (piece = len - at) > 0; at += piece) {
        const char *place = ring_at(ring, ring->taken + (int64_t)at, &piece);
        copy(data + at, place, piece);
    }
    return advance(ring, &ring->taken, len);
}
