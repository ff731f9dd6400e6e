#include "formats/metricfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/map.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "formats/bytes.h"
#include "formats/crc.h"

#define MAGIC "spotter-metrics "
#define FILE_HEADER MAGIC "002\n"
#define FIRST_FILE_HEADER MAGIC "001\n" /* the same, with fewer sources */

enum {
    FILE_HEADER_BYTES = sizeof(FILE_HEADER) - 1,
    BLOCK_FULL_BYTES = 60 * 1024, /* one more point, with its name, stays below 64 KiB */
    READ_BYTES = 256 * 1024,
    UNWRITTEN_MAX_BYTES = 16 * 1024 * 1024,
    RESERVED_SERIES = 256, /* which the tags of event files cannot crowd out */
};

struct series {
    enum metric_source source;
    char *name;
};

struct metricfile_reader {
    char *path;
    int64_t offset; /* of the next block; 0 until the file's header has been read */
    VEC(struct series) series;
};

struct metricfile_writer {
    char *path;
    int fd;
    int64_t size;
    struct map numbers;   /* of the series, by key_of() */
    size_t series;        /* more than those, if a damaged file has a name twice */
    struct buf unwritten; /* whole blocks */
    struct buf block;
    struct metric_point last; /* in the block; its name is not kept */
    bool warned_of_series;
    bool warned_of_loss;
};

const char *metric_source_name(enum metric_source source)
{
    static const char *const names[] = {
        [METRIC_REGEX] = "regex",       [METRIC_TENSORBOARD] = "tensorboard",
        [METRIC_DEBUGGER] = "debugger", [METRIC_SYSTEM] = "system",
        [METRIC_PRINTED] = "printed",   [METRIC_GAP] = "gap",
    };
    return names[source];
}

struct metricfile_reader *metricfile_reader_new(const char *path)
{
    struct metricfile_reader *reader = xcalloc(1, sizeof(*reader));
    reader->path = xstrdup(path);
    return reader;
}

void metricfile_reader_free(struct metricfile_reader *reader)
{
    if (!reader) {
        return;
    }
    VEC_EACH(series, &reader->series) {
        free(series->name);
    }
    free(reader->series.items);
    free(reader->path);
    free(reader);
}

/* A difference is stored with its sign in the lowest bit, and wraps around. */
static void add_difference(struct buf *out, int64_t from, int64_t to)
{
    uint64_t difference = (uint64_t)to - (uint64_t)from;
    bytes_add_varint(out, difference << 1 ^ -(difference >> 63));
}

static bool take_difference(struct bytes *block, int64_t *number)
{
    uint64_t stored;
    if (!bytes_take_varint(block, &stored)) {
        return false;
    }
    *number = (int64_t)((uint64_t)*number + (stored >> 1 ^ -(stored & 1)));
    return true;
}

static bool take_new_series(struct metricfile_reader *reader, struct bytes *block)
{
    uint64_t source;
    struct bytes name;
    if (reader->series.len == METRIC_MAX_SERIES || !bytes_take_varint(block, &source) ||
        source < METRIC_REGEX || source > METRIC_GAP || !bytes_take_counted(block, &name) ||
        name.len > METRIC_NAME_MAX_BYTES || !utf8_valid((const char *)name.data, name.len)) {
        return false;
    }
    VEC_PUSH(&reader->series, (struct series){(enum metric_source)source,
                                              xstrndup((const char *)name.data, name.len)});
    return true;
}

static bool visit_block(struct metricfile_reader *reader, struct bytes block,
                        metricfile_visitor *visit, void *arg)
{
    uint64_t attempt;
    if (!bytes_take_varint(&block, &attempt) || attempt > INT_MAX) {
        return false;
    }
    struct metric_point point = {.attempt = (int)attempt};
    while (block.len > 0) {
        uint64_t number;
        uint64_t bits;
        int64_t rank = 0;
        if (!bytes_take_varint(&block, &number) || number > reader->series.len ||
            (number == reader->series.len && !take_new_series(reader, &block)) ||
            !take_difference(&block, &point.wall_ms) || !take_difference(&block, &point.step) ||
            !take_difference(&block, &rank) || !bytes_take_fixed(&block, sizeof(bits), &bits)) {
            return false;
        }
        point.source = reader->series.items[number].source;
        point.name = reader->series.items[number].name;
        point.rank = (int)rank;
        point.value = bytes_double_of(bits);
        visit(number, &point, arg);
    }
    return true;
}

static bool take_block(struct bytes *chunk, struct bytes *ret_block)
{
    uint64_t len;
    uint64_t crc;
    return bytes_take_fixed(chunk, 4, &len) && len > 0 && bytes_take_fixed(chunk, 4, &crc) &&
           bytes_take(chunk, len, ret_block) && crc == crc32c_add(0, ret_block->data, len);
}

size_t metricfile_whole_len(const char *data, size_t len, bool is_start)
{
    struct bytes rest = {(const uint8_t *)data, len};
    struct bytes part;
    size_t whole = 0;
    for (bool ok = !is_start || bytes_take(&rest, FILE_HEADER_BYTES, &part); ok;
         ok = take_block(&rest, &part)) {
        whole = len - rest.len;
    }
    return whole;
}

static bool check_file_header(const char *path, struct bytes header, struct error *err)
{
    if (memcmp(header.data, FILE_HEADER, FILE_HEADER_BYTES) == 0 ||
        memcmp(header.data, FIRST_FILE_HEADER, FILE_HEADER_BYTES) == 0) {
        return true;
    }
    return error_set(err, ERROR_INVALID, "%s %s", path,
                     memcmp(header.data, MAGIC, strlen(MAGIC)) == 0
                         ? "was written by a newer Spotter; upgrade this one"
                         : "is not a Spotter metric file");
}

static bool visit_chunk(struct metricfile_reader *reader, struct bytes chunk,
                        metricfile_visitor *visit, void *arg, struct error *err)
{
    int64_t end = reader->offset + (int64_t)chunk.len;
    struct bytes part;
    if (reader->offset == 0) {
        /* A power cut can leave zeros where nothing had reached the disk. */
        if (!bytes_take(&chunk, FILE_HEADER_BYTES, &part) || part.data[0] == 0) {
            return true;
        }
        if (!check_file_header(reader->path, part, err)) {
            return false;
        }
        reader->offset = FILE_HEADER_BYTES;
    }
    while (take_block(&chunk, &part)) {
        if (!visit_block(reader, part, visit, arg)) {
            return error_set(err, ERROR_CORRUPT, "%s makes no sense after byte %lld", reader->path,
                             (long long)reader->offset);
        }
        reader->offset = end - (int64_t)chunk.len;
    }
    return true;
}

bool metricfile_read(struct metricfile_reader *reader, metricfile_visitor *visit, void *arg,
                     bool *ret_more, struct error *err)
{
    *ret_more = false;
    SCOPED(fd_close) int fd = open(reader->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return errno == ENOENT || error_errno(err, errno, "open %s", reader->path);
    }
    SCOPED(freep) uint8_t *chunk = xmalloc(READ_BYTES);
    ssize_t len = pread(fd, chunk, READ_BYTES, reader->offset);
    if (len < 0) {
        return error_errno(err, errno, "read %s", reader->path);
    }
    int64_t before = MAX(reader->offset, FILE_HEADER_BYTES);
    bool ok = visit_chunk(reader, (struct bytes){chunk, (size_t)len}, visit, arg, err);
    *ret_more = reader->offset > before;
    return ok;
}

/* The source as a digit, then the name as it is stored. */
static char *key_of(enum metric_source source, const char *name)
{
    struct buf key = {0};
    buf_add_char(&key, (char)('0' + source));
    utf8_repair(&key, name, strlen(name));
    size_t len = MIN(key.len, 1 + METRIC_NAME_MAX_BYTES);
    while ((key.data[len] & 0xc0) == 0x80) {
        len--;
    }
    buf_set_len(&key, len);
    return buf_take(&key);
}

static void number_series(struct metricfile_writer *writer, const char *key)
{
    size_t *kept = xmalloc(sizeof(*kept));
    *kept = writer->series++;
    free(map_put(&writer->numbers, key, kept));
}

static void note_series(size_t series, const struct metric_point *point, void *arg)
{
    struct metricfile_writer *writer = arg;
    if (series == writer->series) {
        SCOPED(freep) char *key = key_of(point->source, point->name);
        number_series(writer, key);
    }
}

bool metricfile_writer_open(const char *path, struct metricfile_writer **ret_writer,
                            struct error *err)
{
    SCOPED(metricfile_writer_freep) struct metricfile_writer *writer = xmalloc(sizeof(*writer));
    *writer = (struct metricfile_writer){xstrdup(path), .fd = -1};
    SCOPED(metricfile_reader_freep) struct metricfile_reader *reader = metricfile_reader_new(path);
    for (bool more = true; more;) {
        if (!metricfile_read(reader, note_series, writer, &more, err)) {
            return false;
        }
    }
    writer->size = reader->offset;
    writer->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (writer->fd < 0 || ftruncate(writer->fd, writer->size) < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    if (writer->size == 0) {
        buf_add_str(&writer->unwritten, FILE_HEADER);
    }
    *ret_writer = TAKE(writer);
    return true;
}

void metricfile_writer_free(struct metricfile_writer *writer)
{
    if (writer) {
        fd_close(&writer->fd);
        map_done_with(&writer->numbers, free);
        buf_done(&writer->unwritten);
        buf_done(&writer->block);
        free(writer->path);
        free(writer);
    }
}

static void end_block(struct metricfile_writer *writer)
{
    struct buf *block = &writer->block;
    if (block->len > 0) {
        bytes_add_fixed(&writer->unwritten, 4, block->len);
        bytes_add_fixed(&writer->unwritten, 4, crc32c_add(0, block->data, block->len));
        buf_add(&writer->unwritten, block->data, block->len);
        buf_set_len(block, 0);
    }
}

static bool has_room(struct metricfile_writer *writer, const struct metric_point *point,
                     bool is_new)
{
    bool is_tag = point->source != METRIC_REGEX && point->source != METRIC_SYSTEM &&
                  point->source != METRIC_GAP;
    if (is_new && writer->series + (is_tag ? RESERVED_SERIES : 0) >= METRIC_MAX_SERIES) {
        if (!writer->warned_of_series) {
            SCOPED(freep) char *name = utf8_printable(point->name);
            log_warning("this host has %zu metrics, which is the limit: %s and any other new "
                        "names are not recorded",
                        writer->series, name);
        }
        writer->warned_of_series = true;
        return false;
    }
    if (writer->unwritten.len > UNWRITTEN_MAX_BYTES && point->source != METRIC_GAP) {
        if (!writer->warned_of_loss) {
            log_warning("metrics are being dropped until %s can be written", writer->path);
        }
        writer->warned_of_loss = true;
        return false;
    }
    return true;
}

void metricfile_append(struct metricfile_writer *writer, const struct metric_point *point)
{
    SCOPED(freep) char *key = key_of(point->source, point->name);
    const size_t *number = map_get(&writer->numbers, key);
    if (!has_room(writer, point, !number)) {
        return;
    }
    struct buf *block = &writer->block;
    if (block->len >= BLOCK_FULL_BYTES || point->attempt != writer->last.attempt) {
        end_block(writer);
    }
    if (block->len == 0) {
        writer->last = (struct metric_point){0};
        bytes_add_varint(block, (uint64_t)point->attempt);
    }
    bytes_add_varint(block, number ? *number : writer->series);
    if (!number) {
        number_series(writer, key);
        bytes_add_varint(block, point->source);
        bytes_add_varint(block, strlen(key + 1));
        buf_add_str(block, key + 1);
    }
    add_difference(block, writer->last.wall_ms, point->wall_ms);
    add_difference(block, writer->last.step, point->step);
    add_difference(block, 0, point->rank);
    bytes_add_fixed(block, sizeof(point->value), bytes_bits_of(point->value));
    writer->last = *point;
}

/* A part that got written before a failure is later written over with the same bytes, so a reader
 * that has seen it is not misled. */
bool metricfile_flush(struct metricfile_writer *writer, struct error *err)
{
    end_block(writer);
    struct buf *unwritten = &writer->unwritten;
    if (unwritten->len > 0 &&
        !fd_pwrite_all(writer->fd, unwritten->data, unwritten->len, writer->size, err)) {
        return error_wrap(err, "%s", writer->path);
    }
    writer->size += (int64_t)unwritten->len;
    buf_done(unwritten);
    return true;
}

bool metricfile_has_dropped(const struct metricfile_writer *writer)
{
    return writer->warned_of_series || writer->warned_of_loss;
}

int64_t metricfile_size(const struct metricfile_writer *writer)
{
    return writer->size;
}
