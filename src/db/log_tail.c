#include "db/log_tail.h"

#include <string.h>

#include "base/buf.h"
#include "base/mem.h"

/* A progress bar makes a line without end. Of a longer one, the start is dropped. */
enum { OPEN_LINE_MAX_BYTES = 64 * 1024 };

struct open_line {
    const char *writer;
    struct logfile_record record; /* the last that added to it */
    struct buf text;
};

static void open_line_free(void *data)
{
    struct open_line *line = data;
    if (line) {
        buf_done(&line->text);
        free(line);
    }
}

void log_tail_done(struct log_tail *tail)
{
    map_done_with(&tail->open_lines, open_line_free);
}

static void keep_open(struct log_tail *tail, const char *key, const char *writer,
                      const struct logfile_record *record)
{
    struct open_line *line = map_get(&tail->open_lines, key);
    if (!line) {
        line = xcalloc(1, sizeof(*line));
        map_put(&tail->open_lines, key, line);
    }
    line->writer = writer;
    line->record = *record;
    buf_add(&line->text, record->data, record->len);
    if (line->text.len > 2 * (size_t)OPEN_LINE_MAX_BYTES) {
        buf_consume(&line->text, line->text.len - OPEN_LINE_MAX_BYTES);
    }
}

static void pass_open_lines(struct log_tail *tail, logs_visitor *visit, void *arg)
{
    MAP_EACH(entry, &tail->open_lines) {
        struct open_line *line = entry->value;
        line->record.data = line->text.data;
        line->record.len = line->text.len;
        visit(line->writer, &line->record, arg);
    }
}

void log_tail_pass(struct log_tail *tail, const char *writer, const struct logfile_record *record,
                   logs_visitor *visit, void *arg)
{
    if (tail->lines_to_drop == 0) {
        visit(writer, record, arg);
        return;
    }
    struct logfile_record rest = *record;
    for (const char *end; tail->lines_to_drop > 0 && (end = memchr(rest.data, '\n', rest.len));
         tail->lines_to_drop--) {
        rest.len -= (size_t)(end + 1 - rest.data);
        rest.data = end + 1;
    }
    SCOPED(freep) char *key = xasprintf("%s %d", writer, record->stream);
    if (rest.len < record->len) {
        open_line_free(map_remove(&tail->open_lines, key));
    }
    if (tail->lines_to_drop == 0) {
        pass_open_lines(tail, visit, arg);
    }
    if (rest.len > 0 && tail->lines_to_drop == 0) {
        visit(writer, &rest, arg);
    } else if (rest.len > 0) {
        keep_open(tail, key, writer, &rest);
    }
}
