#include "store/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "sys/thread.h"

#define MEMORY_PART_BYTES (8 * MIB)
#define LARGEST_PART_BYTES (5 * GIB)

enum {
    SLOTS = 5,
    EVEN_PARTS = 9000, /* after these, the guess was wrong */
    PARTS_PER_DOUBLING = 100,
};

/* Holds one part. While `sending`, its thread owns the rest. */
struct slot {
    struct writer *writer;
    bool sending;
    pthread_t thread;

    int fd;
    int64_t capacity;
    int64_t offset; /* in the object */
    int64_t len;
    int number;
    bool ok;
    struct error err;
};

struct writer {
    struct store *store;
    char *key;
    int64_t expected_bytes;
    struct progress *progress;
    struct store_upload *upload; /* NULL until the first part is full */
    struct slot slots[SLOTS];
    struct slot *filling;

    atomic_int in_flight;
    atomic_bool abandoned;
};

int64_t writer_part_size(int64_t expected_bytes, int number)
{
    int64_t size = MAX((expected_bytes / (EVEN_PARTS * MIB) + 1) * MIB, MEMORY_PART_BYTES);
    for (int n = EVEN_PARTS; n < number && size < LARGEST_PART_BYTES; n += PARTS_PER_DOUBLING) {
        size *= 2;
    }
    return MIN(size, LARGEST_PART_BYTES);
}

struct writer *writer_new(struct store *store, const char *key, int64_t expected_bytes,
                          struct progress *progress)
{
    struct writer *writer = xcalloc(1, sizeof(*writer));
    writer->store = store;
    writer->key = xstrdup(key);
    writer->expected_bytes = expected_bytes;
    writer->progress = progress;
    for (int i = 0; i < SLOTS; i++) {
        writer->slots[i] = (struct slot){.writer = writer, .fd = -1, .ok = true};
    }
    writer->filling = &writer->slots[0];
    writer->filling->number = 1;
    return writer;
}

static bool make_room(struct slot *slot, int64_t capacity, struct error *err)
{
    if (slot->capacity == capacity) {
        return true;
    }
    fd_close(&slot->fd);
    slot->capacity = capacity;
    if (capacity > MEMORY_PART_BYTES) {
        slot->fd = open(getenv("TMPDIR") ?: "/var/tmp", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
        if (slot->fd >= 0 && fallocate(slot->fd, 0, 0, capacity) == 0) {
            return true;
        }
        fd_close(&slot->fd);
    }
    slot->fd = memfd_create("part", MFD_CLOEXEC);
    return slot->fd >= 0 || error_errno(err, errno, "make a buffer for the upload");
}

static bool read_slot(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    const struct slot *slot = arg;
    if (slot->writer->abandoned) {
        return error_set(err, ERROR_CANCELLED, "cancelled");
    }
    return fd_pread_all(slot->fd, data, len, offset - slot->offset, err);
}

static void *send_slot(void *arg)
{
    struct slot *slot = arg;
    struct writer *writer = slot->writer;
    struct store_source source = {.read = read_slot, .arg = slot};
    slot->ok = store_upload_part(writer->upload, slot->number, &source, slot->offset, slot->len,
                                 writer->progress, &slot->err);
    writer->in_flight--;
    return NULL;
}

static bool await_slot(struct slot *slot, struct error *err)
{
    if (TAKE_AND_SET(slot->sending, false)) {
        pthread_join(slot->thread, NULL);
    }
    if (!slot->ok) {
        *err = slot->err;
    }
    return slot->ok;
}

/* Sends the slot being filled, and waits for the next to be free. */
static bool advance(struct writer *writer, struct error *err)
{
    if (!writer->upload &&
        !store_upload_begin(writer->store, writer->key, writer->progress, &writer->upload, err)) {
        return false;
    }
    struct slot *full = writer->filling;
    writer->in_flight++;
    full->sending = true;
    full->thread = thread_start(send_slot, full);

    struct slot *next = &writer->slots[full->number % SLOTS];
    if (!await_slot(next, err)) {
        return false;
    }
    next->number = full->number + 1;
    next->offset = full->offset + full->len;
    next->len = 0;
    writer->filling = next;
    return true;
}

/* Time spent waiting for the caller's bytes does not count against the store. */
static void excuse_store(const struct writer *writer)
{
    if (writer->in_flight == 0) {
        progress_touch(writer->progress);
    }
}

bool writer_add(struct writer *writer, const void *data, size_t len, struct error *err)
{
    excuse_store(writer);
    for (size_t done = 0; done < len;) {
        struct slot *slot = writer->filling;
        int64_t capacity = writer_part_size(writer->expected_bytes, slot->number);
        size_t step = MIN(len - done, (size_t)(capacity - slot->len));
        bool ok = step == 0 ? advance(writer, err)
                            : make_room(slot, capacity, err) &&
                                  fd_pwrite_all(slot->fd, (const char *)data + done, step,
                                                slot->len, err);
        if (!ok) {
            return false;
        }
        writer->filling->len += (int64_t)step;
        done += step;
    }
    return progress_check(writer->progress, err);
}

bool writer_finish(struct writer *writer, struct store_receipt *ret_receipt, struct error *err)
{
    excuse_store(writer);
    if (!writer->upload) {
        return store_put(writer->store, writer->key,
                         &(struct store_source){.read = read_slot, .arg = writer->filling},
                         writer->filling->len, NULL, writer->progress, ret_receipt, err);
    }
    bool ok = advance(writer, err);
    for (int i = 0; ok && i < SLOTS; i++) {
        ok = await_slot(&writer->slots[i], err);
    }
    return ok && store_upload_complete(writer->upload, writer->progress, ret_receipt, err);
}

void writer_free(struct writer *writer)
{
    if (!writer) {
        return;
    }
    writer->abandoned = true;
    for (int i = 0; i < SLOTS; i++) {
        struct error ignored;
        await_slot(&writer->slots[i], &ignored);
        fd_close(&writer->slots[i].fd);
    }
    store_upload_free(writer->upload);
    free(writer->key);
    free(writer);
}
