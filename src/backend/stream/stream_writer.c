#include "backend/stream/stream_writer.h"

#include <fcntl.h>

#include "base/fs.h"
#include "base/random.h"
#include "base/str.h"
#include "store/transfer.h"
#include "sys/worker.h"

#define HEAD_EVERY_MS (2 * SECOND_MS)

enum { ID_BYTES = 8 };

struct wish {
    int64_t ticket;
    int64_t bytes;
    json_t *record;
    bool is_urgent;
};

struct stream_writer {
    struct store *store;
    struct worker *worker;
    json_t *writers;
    char *id;
    int spool;     /* has each byte at its offset in the stream */
    int64_t bytes; /* the caller's */

    pthread_mutex_t lock; /* guards `wish` */
    struct wish wish;
    _Atomic int64_t stored_ticket;
    atomic_bool is_replaced;

    /* These are the worker's. */
    struct progress *progress;
    int64_t sealed; /* how many segments are stored */
    struct store_object head;
    int64_t head_ms;
    int64_t heads;
    bool lacks_conditions; /* the store does */
};

static bool read_spool(const struct stream_writer *writer, int64_t offset, size_t len,
                       struct buf *out, struct error *err)
{
    if (!fd_pread_all(writer->spool, buf_reserve(out, len), len, offset, err)) {
        return error_wrap(err, "read the job's unstored output");
    }
    buf_set_len(out, out->len + len);
    return true;
}

static bool seal(size_t index, void *arg, struct error *err)
{
    const struct stream_writer *writer = arg;
    int64_t number = writer->sealed + (int64_t)index;
    SCOPED(freep) char *key = job_stream_segment_key(writer->writers, number);
    SCOPED(buf_done) struct buf data = {0};
    return read_spool(writer, number * STREAM_SEGMENT_BYTES, STREAM_SEGMENT_BYTES, &data, err) &&
           store_write(writer->store, key, data.data, data.len, NULL, writer->progress, NULL, err);
}

static bool seal_up_to(struct stream_writer *writer, int64_t count, struct error *err)
{
    const struct transfer_batch batch = {writer->store, (size_t)(count - writer->sealed), seal,
                                         writer, .item_bytes = STREAM_SEGMENT_BYTES};
    if (batch.count > 0) {
        if (!transfer_each(&batch, err)) {
            return false;
        }
        writer->sealed = count;
        fallocate(writer->spool, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  count * STREAM_SEGMENT_BYTES);
    }
    return true;
}

/* A conflict may come of a write of our own, whose answer was lost. */
static bool resolve_conflict(struct stream_writer *writer, struct error *err)
{
    SCOPED(stream_head_done) struct stream_head found = {0};
    if (!stream_head_refresh(&found, writer->store, writer->progress, NULL, err)) {
        return false;
    }
    if (str_eq(json_get_str(found.record, "Id"), writer->id)) {
        writer->head = found.object;
        return error_set(err, ERROR_TRANSIENT, "a write was answered late");
    }
    writer->is_replaced = true;
    return error_set(err, ERROR_CONFLICT, "another keeper has taken the job over");
}

static bool write_head(struct stream_writer *writer, struct wish *wish, struct error *err)
{
    json_set_int(wish->record, "Version", STREAM_VERSION);
    json_set_int(wish->record, "Bytes", wish->bytes);
    json_set_int(wish->record, "Number", ++writer->heads); /* so that no two have one ETag */
    json_set_str(wish->record, "Id", writer->id);
    json_object_set_new(wish->record, "Writers", json_deep_copy(writer->writers));
    SCOPED(freep) char *line = json_compact(wish->record);
    SCOPED(buf_done) struct buf content = {0};
    buf_printf(&content, "%s\n", line);
    int64_t tail = wish->bytes % STREAM_SEGMENT_BYTES;
    if (!read_spool(writer, wish->bytes - tail, (size_t)tail, &content, err)) {
        return false;
    }
    const struct store_condition same = {!*writer->head.etag,
                                         *writer->head.etag ? writer->head.etag : NULL};
    struct store_object written;
    if (store_write(writer->store, STREAM_HEAD, content.data, content.len,
                    writer->lacks_conditions ? NULL : &same, writer->progress, &written, err)) {
        writer->head = written;
        return true;
    }
    if (err->kind == ERROR_INVALID && !TAKE_AND_SET(writer->lacks_conditions, true)) {
        return write_head(writer, wish, err);
    }
    return err->kind == ERROR_CONFLICT && resolve_conflict(writer, err);
}

static bool step(void *arg, struct progress *progress, int64_t *due_ms, struct error *err)
{
    struct stream_writer *writer = arg;
    writer->progress = progress;
    if (writer->is_replaced) {
        return error_set(err, ERROR_CONFLICT, "another keeper has taken the job over");
    }
    pthread_mutex_lock(&writer->lock);
    struct wish wish = writer->wish;
    bool is_new = wish.ticket > writer->stored_ticket;
    *due_ms = writer->head_ms + (!is_new ? STREAM_BEAT_MS : wish.is_urgent ? 0 : HEAD_EVERY_MS);
    bool is_due = clock_now_ms() >= *due_ms;
    SCOPED_JSON json_t *record = wish.record = is_due ? json_deep_copy(wish.record) : NULL;
    writer->wish.is_urgent &= !is_due;
    pthread_mutex_unlock(&writer->lock);
    if (!record) {
        return true;
    }
    if (!seal_up_to(writer, wish.bytes / STREAM_SEGMENT_BYTES, err) ||
        !write_head(writer, &wish, err)) {
        writer->head_ms = -STREAM_BEAT_MS; /* the next try is due at once */
        return false;
    }
    writer->stored_ticket = wish.ticket;
    writer->head_ms = clock_now_ms();
    *due_ms = 0;
    return true;
}

bool stream_writer_new(struct store *store, const struct stream_head *last, const char *spool_dir,
                       struct stream_writer **ret_writer, struct error *err)
{
    SCOPED(fd_close) int spool = -1;
    int64_t sealed = last->bytes / STREAM_SEGMENT_BYTES;
    if (!fs_open_nameless(spool_dir, &spool, err) ||
        !fd_pwrite_all(spool, buf_str(&last->tail), last->tail.len, sealed * STREAM_SEGMENT_BYTES,
                       err)) {
        return false;
    }
    struct stream_writer *writer = xmalloc(sizeof(*writer));
    *writer = (struct stream_writer){
        .store = store,
        .worker = worker_new(step, writer),
        .writers = json_deep_copy(json_object_get(last->record, "Writers")) ?: json_array(),
        .id = random_hex(ID_BYTES),
        .spool = TAKE_FD(spool),
        .bytes = last->bytes,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .sealed = sealed,
        .head = last->object,
    };
    json_array_append_new(writer->writers, json_integer(sealed));
    *ret_writer = writer;
    return true;
}

void stream_writer_free(struct stream_writer *writer)
{
    if (writer) {
        worker_free(writer->worker);
        json_decref(writer->wish.record);
        json_decref(writer->writers);
        fd_close(&writer->spool);
        free(writer->id);
        free(writer);
    }
}

bool stream_writer_add(struct stream_writer *writer, const struct buf *data, struct error *err)
{
    if (!fd_pwrite_all(writer->spool, buf_str(data), data->len, writer->bytes, err)) {
        return error_wrap(err, "keep the job's output");
    }
    writer->bytes += (int64_t)data->len;
    return true;
}

int64_t stream_writer_publish(struct stream_writer *writer, json_t *record, bool is_urgent)
{
    pthread_mutex_lock(&writer->lock);
    struct wish *wish = &writer->wish;
    wish->ticket += wish->bytes != writer->bytes || !json_equal(wish->record, record);
    wish->bytes = writer->bytes;
    wish->is_urgent |= is_urgent;
    json_decref(TAKE_AND_SET(wish->record, record));
    int64_t ticket = wish->ticket;
    pthread_mutex_unlock(&writer->lock);
    worker_wake(writer->worker);
    return ticket;
}

bool stream_writer_has_stored(const struct stream_writer *writer, int64_t ticket)
{
    return writer->stored_ticket >= ticket;
}

/* Only the calling thread changes the ticket. */
static bool has_stored_all(void *arg)
{
    const struct stream_writer *writer = arg;
    return stream_writer_has_stored(writer, writer->wish.ticket);
}

bool stream_writer_flush(struct stream_writer *writer, struct progress *progress, struct error *err)
{
    return worker_await(writer->worker, has_stored_all, progress, err);
}

char *stream_writer_trouble(const struct stream_writer *writer)
{
    return worker_trouble(writer->worker, &(bool){false});
}

bool stream_writer_is_replaced(const struct stream_writer *writer)
{
    return writer->is_replaced;
}
