#include "host/serving/batches.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "formats/bytes.h"
#include "formats/gzip.h"

#define RECORDIO_MAGIC UINT32_C(0xced7230a)
#define BOM "\xef\xbb\xbf"

enum {
    READ_BYTES = 256 << 10,
    RECORDIO_HEAD = 8,
    RECORDIO_LEN_BITS = 29,
    TFRECORD_HEAD = 12,
    TFRECORD_TAIL = 4,
};

struct batches {
    char *dir;
    struct batches_options options;
    struct strv files;
    size_t next_file;

    /* Of the open file. */
    int fd;
    struct gzip_reader *gzip;
    bool is_read;
    struct buf window;
    size_t taken;    /* bytes of the window */
    size_t searched; /* bytes after those that have no line end */
    int64_t number;  /* of records taken */
};

void batch_done(struct batch *batch)
{
    buf_done(&batch->data);
    free(batch->records.items);
}

size_t batch_record_start(const struct batch *batch, size_t index)
{
    return index > 0 ? batch->records.items[index - 1].end : 0;
}

static bool add_file(struct tree_entry *entry, void *files, struct error *err)
{
    (void)err;
    struct stat st;
    if (fstatat(entry->dir, entry->name, &st, 0) == 0 && S_ISREG(st.st_mode)) {
        strv_add(files, entry->path);
    }
    return true;
}

bool batches_open(const char *dir, const struct batches_options *options,
                  struct batches **ret_batches, struct error *err)
{
    SCOPED(batches_freep) struct batches *batches = xmalloc(sizeof(*batches));
    *batches = (struct batches){xstrdup(dir), *options, .fd = -1};
    if (!tree_walk(dir, add_file, NULL, &batches->files, err)) {
        return false;
    }
    *ret_batches = TAKE(batches);
    return true;
}

static void close_file(struct batches *batches)
{
    gzip_reader_free(TAKE(batches->gzip));
    fd_close(&batches->fd);
    buf_set_len(&batches->window, 0);
    batches->taken = batches->searched = 0;
    batches->number = 0;
    batches->is_read = false;
}

void batches_free(struct batches *batches)
{
    if (batches) {
        gzip_reader_free(batches->gzip);
        fd_close(&batches->fd);
        buf_done(&batches->window);
        strv_done(&batches->files);
        free(batches->dir);
        free(batches);
    }
}

static bool read_more(struct batches *batches, struct error *err)
{
    struct buf *window = &batches->window;
    buf_consume(window, TAKE_AND_SET(batches->taken, 0));
    size_t before = window->len;
    char *room = buf_reserve(window, READ_BYTES);
    if (batches->gzip) {
        const void *data;
        size_t len;
        if (!gzip_read(batches->gzip, &data, &len, err)) {
            return false;
        }
        buf_add(window, data, len);
    } else {
        ssize_t len = TEMP_FAILURE_RETRY(read(batches->fd, room, READ_BYTES));
        if (len < 0) {
            return error_errno(err, errno, "read it");
        }
        buf_set_len(window, before + (size_t)len);
    }
    batches->is_read = window->len == before;
    return true;
}

static bool open_file(struct batches *batches, struct error *err)
{
    SCOPED(freep) char *path = path_join(batches->dir, batches->files.items[batches->next_file++]);
    batches->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (batches->fd < 0) {
        return error_errno(err, errno, "open it");
    }
    batches->gzip = batches->options.is_gzip ? gzip_reader_new(batches->fd) : NULL;
    if (!read_more(batches, err)) {
        return false;
    }
    if (batches->options.split == SPLIT_LINE && str_starts(buf_str(&batches->window), BOM)) {
        batches->taken = strlen(BOM);
    }
    return true;
}

static uint64_t little_endian(const char *at, size_t width)
{
    uint64_t value = 0;
    bytes_take_fixed(&(struct bytes){(const uint8_t *)at, width}, width, &value);
    return value;
}

/* The next record's length, as far as the window tells it; else more than the window has. */
static bool measure(struct batches *batches, uint64_t *ret_len, struct error *err)
{
    const char *at = buf_str(&batches->window) + batches->taken;
    size_t left = batches->window.len - batches->taken;
    enum batches_split split = batches->options.split;
    *ret_len = left + !batches->is_read;
    if (split == SPLIT_LINE) {
        const char *end = memchr(at + batches->searched, '\n', left - batches->searched);
        batches->searched = end ? 0 : left;
        *ret_len = end ? (size_t)(end - at) + 1 : *ret_len;
    } else if (split == SPLIT_RECORDIO && left > 0) {
        *ret_len = RECORDIO_HEAD;
        if (left >= RECORDIO_HEAD && little_endian(at, 4) != RECORDIO_MAGIC) {
            return error_set(err, ERROR_CORRUPT, "it is not RecordIO; check the SplitType");
        }
        if (left >= RECORDIO_HEAD) {
            *ret_len += ((little_endian(at + 4, 4) & ((1U << RECORDIO_LEN_BITS) - 1)) + 3) & ~3U;
        }
    } else if (split == SPLIT_TFRECORD && left > 0) {
        *ret_len = TFRECORD_HEAD + TFRECORD_TAIL;
        *ret_len += left >= TFRECORD_HEAD ? MIN(little_endian(at, 8), UINT32_MAX) : 0;
    }
    return true;
}

/* Gets the next record into the window, and gives its length, which is 0 at the file's end. */
static bool peek(struct batches *batches, size_t *ret_len, struct error *err)
{
    for (uint64_t len; measure(batches, &len, err);) {
        size_t left = batches->window.len - batches->taken;
        if (MIN(len, left) > batches->options.max_bytes) {
            return error_set(err, ERROR_INVALID,
                             "it is larger than a request may be, %s; raise MaxPayloadInMB, or "
                             "check the SplitType",
                             units_size((int64_t)batches->options.max_bytes).text);
        }
        if (len <= left) {
            *ret_len = len;
            return true;
        }
        if (batches->is_read) {
            return error_set(err, ERROR_CORRUPT, "the file ends inside it; check the SplitType");
        }
        if (!read_more(batches, err)) {
            return false;
        }
    }
    return false;
}

static void take_record(struct batches *batches, struct batch *batch, size_t len)
{
    const char *at = batches->window.data + batches->taken;
    batches->taken += len;
    batches->searched = 0;
    batches->number++;
    if (batches->options.split == SPLIT_LINE) {
        size_t text_len = len - (at[len - 1] == '\n');
        text_len -= text_len > 0 && at[text_len - 1] == '\r';
        if (text_len == 0) {
            return;
        }
        buf_add(&batch->data, at, text_len);
        buf_add_char(&batch->data, '\n');
    } else {
        buf_add(&batch->data, at, len);
    }
    VEC_PUSH(&batch->records, (struct batch_record){(uint32_t)batch->data.len,
                                                    (uint32_t)(batches->number - batch->base)});
}

static bool blame(const struct batches *batches, const char *file, int64_t first, int64_t last,
                  struct error *err)
{
    const char *unit = batches->options.split == SPLIT_LINE ? "line" : "record";
    if (batches->options.split == SPLIT_NONE) {
        return error_wrap(err, "%s", file);
    }
    return first == last
               ? error_wrap(err, "%s, %s %" PRId64, file, unit, first)
               : error_wrap(err, "%s, %ss %" PRId64 " to %" PRId64, file, unit, first, last);
}

bool batches_blame(const struct batches *batches, const struct batch *batch, size_t first,
                   size_t end, struct error *err)
{
    return blame(batches, batch->file, batch->base + batch->records.items[first].number,
                 batch->base + batch->records.items[end - 1].number, err);
}

bool batches_next(struct batches *batches, struct batch *batch, struct error *err)
{
    const struct batches_options *options = &batches->options;
    buf_reserve(&batch->data, 0);
    buf_set_len(&batch->data, 0);
    batch->records.len = 0;
    batch->file = NULL;
    if (batches->fd < 0 && batches->next_file == batches->files.len) {
        return true;
    }
    bool is_open = batches->fd >= 0 || open_file(batches, err);
    batch->file = batches->files.items[batches->next_file - 1];
    batch->base = batches->number;
    if (!is_open) {
        return error_wrap(err, "%s", batch->file);
    }
    for (size_t len = 0; peek(batches, &len, err); take_record(batches, batch, len)) {
        batch->ends_file = len == 0;
        if (batch->ends_file) {
            close_file(batches);
            return true;
        }
        if (batch->records.len > 0 &&
            (options->is_single || batch->data.len + len >= options->max_bytes)) {
            return true;
        }
    }
    return blame(batches, batch->file, batches->number + 1, batches->number + 1, err);
}
