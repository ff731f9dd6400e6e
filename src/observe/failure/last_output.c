#include "observe/failure/last_output.h"

#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "observe/failure/known_messages.h"
#include "observe/failure/work_signs.h"
#include "observe/text/box.h"

/* A stack of many frames may lie between an error and the end. */
enum { TAIL_BYTES = 32 * 1024, STDIO_BUFFER_BYTES = 8192 };

/* What may follow a stream's last words on the other one. Exit handlers print a little on stdout;
 * stderr is read after stdout, and so brings earlier output too. */
static const size_t later_bytes[2] = {4096, 256};

void last_output_add(struct last_output *last_output, int stream, const char *data, size_t len,
                     int64_t now_ms)
{
    struct last_output_stream *own = &last_output->streams[stream];
    size_t kept = MIN(len, TAIL_BYTES);
    if (len == 0) {
        return;
    }
    if (kept == TAIL_BYTES) {
        buf_set_len(&own->tail, 0);
    } else if (own->tail.len > 4 * TAIL_BYTES) {
        buf_consume(&own->tail, own->tail.len - TAIL_BYTES);
    }
    buf_add(&own->tail, data + len - kept, kept);
    own->recent_bytes = (own->bytes_since > later_bytes[stream] ? 0 : own->recent_bytes) + len;
    own->bytes_since = 0;
    own->time_ms = now_ms;
    last_output->streams[!stream].bytes_since += len;
}

void last_output_done(struct last_output *last_output)
{
    buf_done(&last_output->streams[0].tail);
    buf_done(&last_output->streams[1].tail);
}

static void list_lines(const struct buf *tail, size_t most_bytes, int rank, struct strv *out)
{
    size_t len = MIN(tail->len, MIN(most_bytes, TAIL_BYTES));
    SCOPED(buf_done) struct buf plain = {0};
    SCOPED(strv_done) struct strv lines = {0};
    line_prefix_add_plain(&plain, buf_str(tail) + tail->len - len, len);
    strv_split(&lines, buf_str(&plain), "\n");
    for (size_t i = len == TAIL_BYTES; i < lines.len; i++) {
        SCOPED(buf_done) struct buf line = {0};
        line_prefix_add_plain(&line, lines.items[i], strlen(lines.items[i]));
        struct line_prefix_tag tag = {.end = buf_str(&line), .origin = ORIGIN_UNKNOWN};
        line_prefix_find_tag(buf_str(&line), &tag);
        /* A stack's numbered frames look like the labels of srun, which are rarely indented. */
        const char *text = str_starts(tag.end, "  ") && !strchr(tag.end, '\r')
                               ? tag.end
                               : line_prefix_strip(tag.end, &tag.origin);
        if (rank == NO_RANK || tag.origin.rank == NO_RANK || tag.origin.rank == rank) {
            strv_add(out, str_after(text, "- ") ?: text); /* what a timestamp leaves of " - " */
        }
    }
}

void last_output_lines(const struct last_output *last_output, int stream, struct strv *out)
{
    list_lines(&last_output->streams[stream].tail, TAIL_BYTES, NO_RANK, out);
}

bool last_output_shows_retry(const struct last_output *last_output, const char *exception)
{
    for (int stream = 0; stream < 2; stream++) {
        SCOPED(strv_done) struct strv lines = {0};
        last_output_lines(last_output, stream, &lines);
        if (work_signs_show_retry(&lines, exception)) {
            return true;
        }
    }
    return false;
}

static bool is_noise(const char *line)
{
    const char *word;
    const struct known_message *shape = known_messages_of_line(line, &word);
    return !*line || str_starts(line, "spotter: ") || (shape && shape->reading == READ_NOTHING);
}

static bool is_in_fault(const struct faults *faults, const char *printed)
{
    SCOPED(freep) char *line = *printed == ' ' ? xstrdup(printed) : known_messages_tidy(printed);
    VEC_EACH(item, &faults->list) {
        const struct fault *fault = *item;
        if (fault->role != FAULT_REMARK &&
            (str_starts(line, fault->cause) || strstr(fault->cause, line) ||
             str_ends(fault->context ?: "", line))) {
            return true;
        }
    }
    return false;
}

/* From such a line on, it is faulthandler, a launcher or SDK v3's driver that speaks. */
static bool starts_report_of_end(const char *line)
{
    return strstr(line, "Fatal Python error: ") || strstr(line, "failed (exitcode: ") ||
           strstr(line, "sigkill_handler] ") || str_starts(line, "Primary job  terminated") ||
           (str_starts(line, "Command failed with exit code ") && strstr(line, ". Traceback: "));
}

/* The program's own recent lines, since the last fault. */
static void list_candidates(const struct last_output_stream *stream, const struct faults *faults,
                            int rank, struct strv *out)
{
    SCOPED(strv_done) struct strv lines = {0};
    list_lines(&stream->tail, stream->recent_bytes, rank, &lines);
    VEC_EACH(item, &lines) {
        SCOPED(freep) char *line = box_content(*item) ?: xstrdup(*item);
        if (starts_report_of_end(line)) {
            break;
        }
        if (is_noise(line)) {
            continue;
        }
        if (is_in_fault(faults, line)) {
            strv_done(out);
        } else {
            strv_add_owned(out, TAKE(line));
        }
    }
}

/* The last line, if it may be a reason although it has no word of an error. On stderr that is what
 * `sys.exit("message")` and Perl's `die` leave. On stdout it is a verdict that ends the steps. */
static struct error_line plain_words(const struct strv *lines, int stream, int code)
{
    if (stream == 1) {
        return code == 1 || code == UINT8_MAX ? error_line_last(lines, ERROR_LINE_WEAK)
                                              : (struct error_line){0};
    }
    struct error_line last = error_line_last(lines, ERROR_LINE_NONE);
    if (code == 0 || code > 128 || last.is_vague || !work_signs_end_in_verdict(lines)) {
        free(TAKE(last.text));
    }
    return last;
}

static struct error_line words_of(const struct last_output *last_output,
                                  const struct faults *faults, int stream, int code, int rank)
{
    const struct last_output_stream *own = &last_output->streams[stream];
    /* A program that ends well has often survived its last error, so nothing may have followed. */
    bool stale = own->bytes_since > (code == 0 ? 0 : later_bytes[stream]);
    /* Most languages buffer stdout, and write what is left of it as they exit. */
    bool flushed = stream == 1 && code != 0 && own->bytes_since <= STDIO_BUFFER_BYTES &&
                   last_output->streams[0].time_ms - own->time_ms < SECOND_MS / 4;
    SCOPED(strv_done) struct strv lines = {0};
    if (!stale || flushed) {
        list_candidates(own, faults, rank, &lines);
    }
    struct error_line found = error_line_find(&lines);
    if (stale && found.grade < ERROR_LINE_LABELLED && (!found.text || found.lines_after > 0)) {
        error_line_done(&found);
        return (struct error_line){0};
    }
    if (found.grade <= ERROR_LINE_WEAK && (!found.text || found.lines_after > 0)) {
        SCOPED(error_line_done) struct error_line last = plain_words(&lines, stream, code);
        if (last.text) {
            last = TAKE_AND_SET(found, last);
        }
    }
    found.stream = stream;
    return found;
}

struct error_line last_output_words(const struct last_output *last_output,
                                    const struct faults *faults, int code, int rank)
{
    struct error_line output = words_of(last_output, faults, 0, code, rank);
    struct error_line errors = words_of(last_output, faults, 1, code, rank);
    bool on_stdout =
        output.grade > ERROR_LINE_WEAK ? errors.grade <= ERROR_LINE_WEAK : !errors.text;
    error_line_done(on_stdout ? &errors : &output);
    return on_stdout ? output : errors;
}
