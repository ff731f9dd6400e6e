#include "store/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "store/transfer.h"

#define MEMORY_PART_BYTES (8 * MIB)
#define LARGEST_PART_BYTES (5 * GIB)

enum {
    SLOTS = 5,
    SLOTS_IN_MEMORY = 4, /* for all the writers of a process */
    EVEN_PARTS = 9000,   /* after these, the guess was wrong */
    PARTS_PER_DOUBLING = 100,
};

/* Holds one part. The part with the index i is in the slot i % SLOTS. */
struct slot {
    int fd;
    int64_t capacity;
    bool is_counted; /* in `slots_in_memory` */
    struct transfer_part part;
    bool is_full; /* from then until the store has the part, the rest does not change */
};

struct writer {
    struct store *store;
    char *key;
    int64_t expected_bytes;
    struct progress *progress;
    struct slot slots[SLOTS];
    struct slot *filling;
    atomic_bool abandoned;

    /* Once the first part is full, a thread sends the parts. It owns `ok` and `err`. */
    struct store_upload *upload;
    pthread_t thread;
    bool is_sending;
    bool ok;
    struct error err;

    pthread_mutex_t lock; /* guards changes to the rest, and to each `is_full` */
    pthread_cond_t changed;
    size_t filled;  /* the number of parts so far */
    bool is_closed; /* no more will come, or one has failed */
};

static atomic_int slots_in_memory;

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
        writer->slots[i].fd = -1;
    }
    writer->filling = &writer->slots[0];
    writer->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    writer->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return writer;
}

static void slot_done(struct slot *slot)
{
    fd_close(&slot->fd);
    if (TAKE_AND_SET(slot->is_counted, false)) {
        slots_in_memory--;
    }
}

static bool make_room(struct slot *slot, int64_t capacity, struct error *err)
{
    if (slot->capacity == capacity) {
        return true;
    }
    slot_done(slot);
    slot->capacity = capacity;
    slot->is_counted = ++slots_in_memory <= SLOTS_IN_MEMORY && capacity <= MEMORY_PART_BYTES;
    if (!slot->is_counted) {
        slots_in_memory--;
        slot->fd = open(getenv("TMPDIR") ?: "/var/tmp", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
        if (slot->fd >= 0 && fallocate(slot->fd, 0, 0, capacity) == 0) {
            return true;
        }
        fd_close(&slot->fd);
    }
    slot->fd = memfd_create("part", MFD_CLOEXEC);
    return slot->fd >= 0 || error_errno(err, errno, "make a buffer for the upload");
}

static struct slot *full_slot_at(struct writer *writer, int64_t offset)
{
    struct slot *slot = writer->slots;
    while (!slot->is_full || offset < slot->part.offset ||
           offset >= slot->part.offset + slot->part.len) {
        slot++;
    }
    return slot;
}

static bool read_part(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    struct writer *writer = arg;
    if (writer->abandoned) {
        return error_set(err, ERROR_CANCELLED, "cancelled");
    }
    if (len == 0) {
        return true;
    }
    pthread_mutex_lock(&writer->lock);
    const struct slot *slot = full_slot_at(writer, offset);
    pthread_mutex_unlock(&writer->lock);
    return fd_pread_all(slot->fd, data, len, offset - slot->part.offset, err);
}

static bool await_part(size_t index, struct transfer_part *ret_part, void *arg)
{
    struct writer *writer = arg;
    pthread_mutex_lock(&writer->lock);
    while (index >= writer->filled && !writer->is_closed) {
        pthread_cond_wait(&writer->changed, &writer->lock);
    }
    bool exists = index < writer->filled;
    if (exists) {
        *ret_part = writer->slots[index % SLOTS].part;
    }
    pthread_mutex_unlock(&writer->lock);
    return exists;
}

static void free_slot(const struct transfer_part *part, void *arg)
{
    struct writer *writer = arg;
    pthread_mutex_lock(&writer->lock);
    full_slot_at(writer, part->offset)->is_full = false;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

static void close_parts(void *arg)
{
    struct writer *writer = arg;
    pthread_mutex_lock(&writer->lock);
    writer->is_closed = true;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

static void *send_parts(void *arg)
{
    struct writer *writer = arg;
    struct transfer_plan plan = {
        .source = &(struct store_source){.read = read_part, .arg = writer},
        .on_stored = free_slot,
        .await = await_part,
        .on_failed = close_parts,
        .arg = writer,
    };
    writer->ok = transfer_parts(writer->upload, &plan, writer->progress, &writer->err);
    return NULL;
}

static bool stop_sending(struct writer *writer, struct error *err)
{
    close_parts(writer);
    if (TAKE_AND_SET(writer->is_sending, false)) {
        pthread_join(writer->thread, NULL);
    }
    if (!writer->ok) {
        *err = writer->err;
    }
    return writer->ok;
}

/* Sends the slot being filled, and waits for the next to be free. */
static bool advance(struct writer *writer, struct error *err)
{
    if (!writer->upload) {
        if (!store_upload_begin(writer->store, writer->key, writer->progress, &writer->upload,
                                err)) {
            return false;
        }
        writer->is_sending = true;
        writer->thread = thread_start(send_parts, writer);
    }
    struct slot *full = writer->filling;
    pthread_mutex_lock(&writer->lock);
    full->is_full = true;
    struct slot *next = &writer->slots[++writer->filled % SLOTS];
    pthread_cond_broadcast(&writer->changed);
    while (next->is_full && !writer->is_closed) {
        pthread_cond_wait(&writer->changed, &writer->lock);
    }
    bool has_failed = writer->is_closed;
    pthread_mutex_unlock(&writer->lock);
    if (has_failed) {
        return stop_sending(writer, err);
    }
    next->part = (struct transfer_part){.offset = full->part.offset + full->part.len};
    writer->filling = next;
    return true;
}

/* Time spent waiting for the caller's bytes does not count against the store. */
static void excuse_store(struct writer *writer)
{
    bool is_busy = false;
    pthread_mutex_lock(&writer->lock);
    for (int i = 0; i < SLOTS; i++) {
        is_busy |= writer->slots[i].is_full;
    }
    pthread_mutex_unlock(&writer->lock);
    if (!is_busy) {
        progress_touch(writer->progress);
    }
}

bool writer_add(struct writer *writer, const void *data, size_t len, struct error *err)
{
    excuse_store(writer);
    for (size_t done = 0; done < len;) {
        struct slot *slot = writer->filling;
        int64_t capacity = writer_part_size(writer->expected_bytes, (int)writer->filled + 1);
        size_t step = MIN(len - done, (size_t)(capacity - slot->part.len));
        bool ok = step == 0 ? advance(writer, err)
                            : make_room(slot, capacity, err) &&
                                  fd_pwrite_all(slot->fd, (const char *)data + done, step,
                                                slot->part.len, err);
        if (!ok) {
            return false;
        }
        writer->filling->part.len += (int64_t)step;
        done += step;
    }
    return progress_check(writer->progress, err);
}

bool writer_finish(struct writer *writer, struct store_receipt *ret_receipt, struct error *err)
{
    excuse_store(writer);
    if (!writer->upload) {
        struct store_source source = transfer_file_source(&writer->filling->fd);
        return store_put(writer->store, writer->key, &source, writer->filling->part.len, NULL,
                         writer->progress, ret_receipt, err);
    }
    return advance(writer, err) && stop_sending(writer, err) &&
           store_upload_complete(writer->upload, writer->progress, ret_receipt, err);
}

void writer_free(struct writer *writer)
{
    if (!writer) {
        return;
    }
    struct error ignored;
    writer->abandoned = true;
    stop_sending(writer, &ignored);
    for (int i = 0; i < SLOTS; i++) {
        slot_done(&writer->slots[i]);
    }
    store_upload_free(writer->upload);
    free(writer->key);
    free(writer);
}
