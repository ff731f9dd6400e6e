#include "formats/logfile.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"

#define MAGIC "spotter-log "
#define FILE_HEADER MAGIC "001\n"

enum {
    FILE_HEADER_BYTES = sizeof(FILE_HEADER) - 1,
    RECORD_MAX_BYTES = 256 * 1024,
    READ_BYTES = 2 * RECORD_MAX_BYTES,
    LEAN_READ_BYTES = 16 * 1024,
};

/* Little-endian. */
struct record_header {
    uint64_t time_us;
    uint32_t len;
    uint32_t stream;
};

struct logfile_reader {
    char *path;
    int fd;
    int64_t offset; /* of chunk[at] in the file; 0 until the file's header has been read */
    bool lean;
    char *chunk;
    size_t at;
    size_t len;
};

struct logfile_writer {
    pthread_mutex_t lock;
    int fd;
    int64_t size;
    int64_t last_us;
    int64_t lost_bytes;
    int lost_errno;
    bool takes_messages;
};

struct logfile_reader *logfile_reader_new(const char *path)
{
    struct logfile_reader *reader = xmalloc(sizeof(*reader));
    *reader = (struct logfile_reader){xstrdup(path), .fd = -1};
    return reader;
}

struct logfile_reader *logfile_reader_new_lean(const char *path)
{
    struct logfile_reader *reader = logfile_reader_new(path);
    reader->lean = true;
    return reader;
}

void logfile_reader_free(struct logfile_reader *reader)
{
    if (reader) {
        fd_close(&reader->fd);
        free(reader->path);
        free(reader->chunk);
        free(reader);
    }
}

static bool pass_file_header(struct logfile_reader *reader, struct error *err)
{
    /* A power cut can leave zeros where nothing had reached the disk. */
    if (reader->len < FILE_HEADER_BYTES || reader->chunk[0] == 0) {
        reader->len = 0;
        return true;
    }
    if (memcmp(reader->chunk, FILE_HEADER, FILE_HEADER_BYTES) != 0) {
        reader->len = 0;
        return error_set(err, ERROR_INVALID, "%s %s", reader->path,
                         memcmp(reader->chunk, MAGIC, strlen(MAGIC)) == 0
                             ? "was written by a newer Spotter; upgrade this one"
                             : "is not a Spotter log");
    }
    reader->at = FILE_HEADER_BYTES;
    reader->offset = FILE_HEADER_BYTES;
    return true;
}

static bool read_chunk(struct logfile_reader *reader, size_t size, struct error *err)
{
    if (reader->lean || !reader->chunk) {
        reader->chunk = xreallocarray(reader->chunk, size, 1);
    }
    ssize_t n = pread(reader->fd, reader->chunk, size, reader->offset);
    reader->at = 0;
    reader->len = (size_t)MAX(n, 0);
    if (n < 0) {
        return error_errno(err, errno, "read %s", reader->path);
    }
    return reader->offset > 0 || pass_file_header(reader, err);
}

bool logfile_reader_fill(struct logfile_reader *reader, struct error *err)
{
    if (reader->fd < 0 && (reader->fd = open(reader->path, O_RDONLY | O_CLOEXEC)) < 0) {
        return errno == ENOENT || error_errno(err, errno, "open %s", reader->path);
    }
    size_t size = reader->lean ? LEAN_READ_BYTES : READ_BYTES;
    struct logfile_record record;
    bool ok = read_chunk(reader, size, err);
    while (ok && reader->len == size && size < READ_BYTES &&
           !logfile_reader_peek(reader, &record)) {
        size *= 2;
        ok = read_chunk(reader, size, err);
    }
    if (reader->lean) {
        fd_close(&reader->fd);
    }
    return ok;
}

/* A record that is cut short or makes no sense, as after a power cut, is the end of the log. */
static bool parse_record(const char *data, size_t left, struct logfile_record *ret_record)
{
    struct record_header header;
    if (left < sizeof(header)) {
        return false;
    }
    memcpy(&header, data, sizeof(header));
    uint32_t len = le32toh(header.len);
    uint32_t stream = le32toh(header.stream);
    if (len > left - sizeof(header) || stream < LOGFILE_STDOUT || stream > LOGFILE_SPOTTER) {
        return false;
    }
    *ret_record = (struct logfile_record){(int64_t)le64toh(header.time_us), stream,
                                          data + sizeof(header), len};
    return true;
}

size_t logfile_whole_len(const char *data, size_t len, bool is_start)
{
    size_t at = is_start ? FILE_HEADER_BYTES : 0;
    if (len < at) {
        return 0;
    }
    for (struct logfile_record record; parse_record(data + at, len - at, &record);) {
        at += sizeof(struct record_header) + record.len;
    }
    return at;
}

bool logfile_reader_peek(const struct logfile_reader *reader, struct logfile_record *ret_record)
{
    return reader->chunk &&
           parse_record(reader->chunk + reader->at, reader->len - reader->at, ret_record);
}

void logfile_reader_skip(struct logfile_reader *reader)
{
    struct logfile_record record;
    if (logfile_reader_peek(reader, &record)) {
        reader->at += sizeof(struct record_header) + record.len;
        reader->offset += (int64_t)(sizeof(struct record_header) + record.len);
    }
}

int64_t logfile_reader_tell(const struct logfile_reader *reader)
{
    return reader->offset;
}

void logfile_reader_seek(struct logfile_reader *reader, int64_t offset)
{
    reader->offset = offset;
    reader->at = reader->len = 0;
}

/* Where the records from `at` on reach `goal`; or 0 if they stop making sense before that. */
static size_t follow_records(const char *data, size_t len, size_t at, size_t goal)
{
    struct logfile_record record;
    for (int64_t last_us = 0; at < goal; last_us = record.time_us) {
        if (!parse_record(data + at, len - at, &record) || record.time_us < last_us ||
            record.len == 0 || record.len > RECORD_MAX_BYTES) {
            return 0;
        }
        at += sizeof(struct record_header) + record.len;
    }
    return at;
}

/* Records have no marks between them, and a script may print what looks like some. But such a row
 * ends within the record that holds it, so only a true one goes on for twice the largest. */
static int64_t find_record_before(int fd, int64_t offset)
{
    enum { SPAN = RECORD_MAX_BYTES + sizeof(struct record_header), WINDOW = 3 * SPAN };
    SCOPED(freep) char *data = xmalloc(WINDOW);
    if (offset <= WINDOW || pread(fd, data, WINDOW, offset - WINDOW) != WINDOW) {
        return 0;
    }
    for (size_t at = 0; at < SPAN; at++) {
        size_t found = follow_records(data, WINDOW, at, 2 * (size_t)SPAN);
        if (found > 0) {
            return offset - WINDOW + (int64_t)found;
        }
    }
    return 0;
}

bool logfile_reader_seek_back(struct logfile_reader *reader, int64_t bytes, struct error *err)
{
    logfile_reader_seek(reader, 0);
    if (!logfile_reader_fill(reader, err)) { /* to check the file's header */
        return false;
    }
    SCOPED(fd_close) int fd = open(reader->path, O_RDONLY | O_CLOEXEC);
    struct stat st;
    bool is_log = reader->offset > 0 && fd >= 0 && fstat(fd, &st) == 0;
    logfile_reader_seek(reader, is_log ? find_record_before(fd, st.st_size - bytes) : 0);
    return true;
}

static bool find_end(struct logfile_writer *writer, const char *path, struct error *err)
{
    SCOPED(logfile_reader_freep) struct logfile_reader *reader = logfile_reader_new(path);
    do {
        writer->size = reader->offset;
        if (!logfile_reader_fill(reader, err)) {
            return false;
        }
        for (struct logfile_record record; logfile_reader_peek(reader, &record);) {
            writer->last_us = record.time_us;
            logfile_reader_skip(reader);
        }
    } while (reader->offset > writer->size);
    return true;
}

bool logfile_writer_open(const char *path, struct logfile_writer **ret_writer, struct error *err)
{
    SCOPED(logfile_writer_freep) struct logfile_writer *writer = xmalloc(sizeof(*writer));
    *writer = (struct logfile_writer){.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};
    if (!find_end(writer, path, err)) {
        return false;
    }
    writer->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct stat st;
    /* Only if needed: ext4 writes out, on closing, all of a file that was truncated to nothing. */
    if (writer->fd < 0 || fstat(writer->fd, &st) < 0 ||
        (st.st_size > writer->size && ftruncate(writer->fd, writer->size) < 0)) {
        return error_errno(err, errno, "open %s", path);
    }
    if (writer->size == 0 && !fd_write_all(writer->fd, FILE_HEADER, FILE_HEADER_BYTES, err)) {
        return error_wrap(err, "%s", path);
    }
    writer->size = MAX(writer->size, FILE_HEADER_BYTES);
    *ret_writer = TAKE(writer);
    return true;
}

static bool write_record(struct logfile_writer *writer, enum logfile_stream stream,
                         const void *data, size_t len)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    writer->last_us = MAX(writer->last_us, now.tv_sec * 1000000 + now.tv_nsec / 1000);
    struct record_header header = {htole64((uint64_t)writer->last_us), htole32((uint32_t)len),
                                   htole32(stream)};
    const struct iovec parts[] = {{&header, sizeof(header)}, {(void *)data, len}};
    ssize_t n = pwritev(writer->fd, parts, ARRAY_LEN(parts), writer->size);
    if (n != (ssize_t)(sizeof(header) + len)) {
        writer->lost_errno = n < 0 ? errno : ENOSPC;
        (void)!ftruncate(writer->fd, writer->size);
        return false;
    }
    writer->size += n;
    return true;
}

/* Returns whether the log now accounts for everything. */
static bool report_loss(struct logfile_writer *writer)
{
    if (writer->lost_bytes > 0) {
        struct error why;
        error_errno(&why, writer->lost_errno, "%s of output could not be stored",
                    units_size(writer->lost_bytes).text);
        SCOPED(freep) char *line = xasprintf("spotter: warning: %s\n", why.text);
        if (write_record(writer, LOGFILE_SPOTTER, line, strlen(line))) {
            writer->lost_bytes = 0;
        }
    }
    return writer->lost_bytes == 0;
}

void logfile_append(struct logfile_writer *writer, enum logfile_stream stream, const void *data,
                    size_t len)
{
    pthread_mutex_lock(&writer->lock);
    for (size_t at = 0; at < len; at += RECORD_MAX_BYTES) {
        size_t part = MIN(len - at, RECORD_MAX_BYTES);
        if (!report_loss(writer) || !write_record(writer, stream, (const char *)data + at, part)) {
            writer->lost_bytes += (int64_t)part;
        }
    }
    pthread_mutex_unlock(&writer->lock);
}

static void append_message(enum log_level level, const char *line, void *writer)
{
    (void)level;
    logfile_append(writer, LOGFILE_SPOTTER, line, strlen(line));
}

void logfile_take_messages(struct logfile_writer *writer)
{
    writer->takes_messages = true;
    log_redirect(append_message, writer);
}

void logfile_writer_free(struct logfile_writer *writer)
{
    if (!writer) {
        return;
    }
    if (writer->takes_messages) {
        log_redirect(NULL, NULL);
    }
    report_loss(writer);
    fd_close(&writer->fd);
    free(writer);
}
