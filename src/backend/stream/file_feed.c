#include "backend/stream/file_feed.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/stream/piece.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "formats/metricfile.h"
#include "spec/layout.h"

/* No record of any kind is longer. */
enum { READ_BYTES = 1 << 20 };

void file_feed_done(struct file_feed *feed)
{
    VEC_EACH(file, &feed->files) {
        free(file->path);
    }
    free(feed->files.items);
    *feed = (struct file_feed){.job_dir = feed->job_dir};
}

void file_feed_add(struct file_feed *feed, const char *path, int64_t own_start, int64_t their_start)
{
    VEC_PUSH(&feed->files,
             (struct fed_file){xstrdup(path), own_start, their_start, .offset = own_start});
}

void file_feed_rewind(struct file_feed *feed, const json_t *sizes)
{
    VEC_EACH(file, &feed->files) {
        int64_t size = json_get_int(sizes, file->path, 0);
        file->offset = file->own_start + MAX(size - file->their_start, 0);
        file->stamp = (struct timespec){0};
    }
}

static size_t whole_lines(const char *data, size_t len, bool is_start)
{
    (void)is_start;
    const char *last = memrchr(data, '\n', len);
    return last ? (size_t)(last + 1 - data) : 0;
}

typedef size_t record_cutter(const char *data, size_t len, bool is_start);

/* NULL for a file that is replaced. */
static record_cutter *cutter_of(const char *path)
{
    return str_ends(path, ".log")              ? logfile_whole_len
           : str_ends(path, ".metrics")        ? metricfile_whole_len
           : str_ends(path, "/" LAYOUT_EVENTS) ? whole_lines
                                               : NULL;
}

static void read_records(struct fed_file *file, int fd, const struct stat *st, struct buf *out)
{
    if (st->st_size <= file->offset) {
        return;
    }
    size_t wanted = (size_t)MIN(st->st_size - file->offset, READ_BYTES);
    SCOPED(freep) char *data = xmalloc(wanted);
    ssize_t got = pread(fd, data, wanted, file->offset);
    size_t len = got > 0 ? cutter_of(file->path)(data, (size_t)got, file->offset == 0) : 0;
    if (len > 0) {
        piece_add(out, file->path, file->offset - file->own_start + file->their_start, data, len);
        file->offset += (int64_t)len;
    }
}

/* The offset holds its size, since two writes may have one time. */
static void read_whole(struct fed_file *file, int fd, const struct stat *st, struct buf *out)
{
    if (memcmp(&file->stamp, &st->st_mtim, sizeof(file->stamp)) == 0 &&
        file->offset == st->st_size) {
        return;
    }
    SCOPED(buf_done) struct buf data = {0};
    struct error only_a_note_is_lost;
    if (fd_read_all(fd, PIECE_MAX_BYTES, &data, &only_a_note_is_lost)) {
        piece_add(out, file->path, PIECE_WHOLE_FILE, buf_str(&data), data.len);
    }
    file->stamp = st->st_mtim;
    file->offset = st->st_size;
}

bool file_feed_read(struct file_feed *feed, struct buf *out)
{
    size_t before = out->len;
    VEC_EACH(file, &feed->files) {
        SCOPED(freep) char *path = path_join(feed->job_dir, file->path);
        SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
        struct stat st;
        if (fd >= 0 && fstat(fd, &st) == 0) {
            (cutter_of(file->path) ? read_records : read_whole)(file, fd, &st, out);
        }
    }
    return out->len > before;
}

bool file_feed_echo(struct logfile_reader *log)
{
    struct error ignored;
    struct logfile_record record;
    bool has_any = logfile_reader_fill(log, &ignored) && logfile_reader_peek(log, &record);
    for (; logfile_reader_peek(log, &record); logfile_reader_skip(log)) {
        fd_write_all(record.stream == LOGFILE_STDOUT ? STDOUT_FILENO : STDERR_FILENO, record.data,
                     record.len, &ignored);
    }
    return has_any;
}
