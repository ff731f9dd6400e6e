#include "cli/printer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "observe/text/lines.h"
#include "spec/layout.h"

/* Enough digits for a time in milliseconds, and few enough to print it as it is. */
#define JSON_NUMBERS JSON_REAL_PRECISION(15)

enum { BLOCKED_EVERY_MS = 100 };

struct source_copy {
    struct printer *printer;
    char *writer;
    enum logfile_stream stream;
    struct lines lines;
    struct buf ready; /* whole lines, as they are to be printed */
};

/* The most that is sure not to block once poll has found room. */
static size_t safe_bytes(int fd)
{
    struct stat st;
    if (fstat(fd, &st) < 0 || S_ISREG(st.st_mode) || (S_ISCHR(st.st_mode) && !isatty(fd))) {
        return SIZE_MAX;
    }
    int unread = -1;
    bool is_empty_pipe = S_ISFIFO(st.st_mode) && ioctl(fd, FIONREAD, &unread) == 0 && unread == 0;
    int room = is_empty_pipe ? fcntl(fd, F_GETPIPE_SZ) : 0;
    return (size_t)MAX(room, PIPE_BUF);
}

/* Returns an errno, or 0. Another program may have left the terminal non-blocking. */
static int write_fully(const struct printer *printer, int fd, const char *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        if (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, BLOCKED_EVERY_MS) == 0) {
            if (printer->on_blocked) {
                printer->on_blocked(printer->arg);
            }
            continue;
        }
        size_t piece = len - done;
        if (printer->on_blocked && piece > PIPE_BUF) {
            size_t safe = safe_bytes(fd);
            piece = MIN(piece, safe);
        }
        ssize_t n = write(fd, data + done, piece);
        if (n < 0 && errno != EAGAIN && errno != EINTR) {
            return errno;
        }
        done += (size_t)MAX(n, 0);
    }
    return 0;
}

void printer_clear_line(struct printer *printer)
{
    meter_erase(&printer->meter);
    if (TAKE_AND_SET(printer->mid_line, false)) {
        write_fully(printer, STDERR_FILENO, "\n", 1);
    }
}

static void put(struct printer *printer, enum logfile_stream stream, const char *data, size_t len)
{
    if (len == 0) {
        return;
    }
    if (stream == LOGFILE_SPOTTER) {
        printer_clear_line(printer);
    }
    meter_erase(&printer->meter);
    int fd = stream == LOGFILE_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
    int code = write_fully(printer, fd, data, len);
    if (code != 0 && fd == STDOUT_FILENO) {
        printer->broken = true;
        if (code != EPIPE) {
            error_errno(&printer->error, code, "write the output");
        }
    }
    if (fd == STDERR_FILENO || isatty(fd)) {
        printer->mid_line = data[len - 1] != '\n';
    }
}

static void add_json_line(struct source_copy *source, const char *text, size_t len, int64_t time_ms)
{
    static const char *const names[] = {
        [LOGFILE_STDOUT] = "stdout", [LOGFILE_STDERR] = "stderr", [LOGFILE_SPOTTER] = "spotter"};
    SCOPED(buf_done) struct buf line = {0};
    utf8_repair(&line, text, len);
    SCOPED_JSON json_t *json =
        json_pack("{sf ss ss ss%}", "Time", (double)time_ms / SECOND_MS, "Host", source->writer,
                  "Stream", names[source->stream], "Text", buf_str(&line), line.len);
    SCOPED(freep) char *dumped = mem_checked(json_dumps(json, JSON_NUMBERS));
    buf_printf(&source->ready, "%s\n", dumped);
}

static void add_line(const char *text, size_t len, int64_t time_ms, void *arg)
{
    struct source_copy *source = arg;
    struct buf *out = &source->ready;
    if (source->printer->style == PRINTER_JSON) {
        add_json_line(source, text, len, time_ms);
        return;
    }
    if (source->printer->style == PRINTER_TIMED) {
        buf_printf(out, "%s.%03d ", units_date(time_ms).text, (int)(time_ms % SECOND_MS));
    }
    if (source->printer->names_hosts && !str_eq(source->writer, LAYOUT_KEEPER)) {
        buf_printf(out, "[%s] ", source->writer);
    }
    buf_add(out, text, len);
    buf_add_char(out, '\n');
}

static void put_lines(struct source_copy *source)
{
    struct printer *printer = source->printer;
    put(printer, printer->style == PRINTER_JSON ? LOGFILE_STDOUT : source->stream,
        source->ready.data, source->ready.len);
    buf_done(&source->ready);
}

void printer_print(const char *writer, const struct logfile_record *record, void *arg)
{
    struct printer *printer = arg;
    if (printer->style == PRINTER_RAW && !printer->names_hosts) {
        put(printer, record->stream, record->data, record->len);
        return;
    }
    SCOPED(freep) char *key = xasprintf("%s %d", writer, record->stream);
    struct source_copy *source = map_get(&printer->sources, key);
    if (!source) {
        source = xmalloc(sizeof(*source));
        *source = (struct source_copy){printer, xstrdup(writer), .stream = record->stream};
        map_put(&printer->sources, key, source);
    }
    lines_add(&source->lines, record->data, record->len, record->time_us / 1000, add_line, source);
    put_lines(source);
}

static void finish_source(void *arg)
{
    struct source_copy *source = arg;
    lines_flush(&source->lines, add_line, source);
    put_lines(source);
    lines_done(&source->lines);
    free(source->writer);
    free(source);
}

void printer_done(struct printer *printer)
{
    map_done_with(&printer->sources, finish_source);
    meter_erase(&printer->meter);
}

void printer_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_NUMBERS);
    putchar('\n');
    json_decref(value);
}
