#include "observe/text/lines.h"

static void emit(struct lines *lines, lines_visitor *visit, void *arg)
{
    visit(buf_str(&lines->line), lines->line.len, lines->time_ms, arg);
    buf_set_len(&lines->line, 0);
    lines->shown_ms = lines->time_ms;
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* `text` has no line endings. A line that is too long is broken between characters. */
static void add_text(struct lines *lines, const char *text, size_t len, int64_t time_ms,
                     lines_visitor *visit, lines_visitor *overdrawn, void *arg)
{
    if (lines->returned && lines->line.len > 0 &&
        lines->time_ms - lines->shown_ms >= LINES_REDRAW_EVERY_MS) {
        emit(lines, visit, arg);
    } else if (lines->returned) {
        if (overdrawn) {
            overdrawn(buf_str(&lines->line), lines->line.len, lines->time_ms, arg);
        }
        buf_set_len(&lines->line, 0);
    }
    lines->returned = false;
    lines->time_ms = time_ms;
    while (lines->line.len + len > LINES_MAX_BYTES) {
        size_t room = LINES_MAX_BYTES - lines->line.len;
        for (int back = 0; back < 3 && room > 0 && continues_character(text[room]); back++) {
            room--;
        }
        buf_add(&lines->line, text, room);
        emit(lines, visit, arg);
        text += room;
        len -= room;
    }
    buf_add(&lines->line, text, len);
}

void lines_add(struct lines *lines, const char *data, size_t len, int64_t time_ms,
               lines_visitor *visit, void *arg)
{
    lines_add_all(lines, data, len, time_ms, visit, NULL, arg);
}

void lines_add_all(struct lines *lines, const char *data, size_t len, int64_t time_ms,
                   lines_visitor *visit, lines_visitor *overdrawn, void *arg)
{
    for (size_t at = 0; at < len; at++) {
        size_t start = at;
        while (at < len && data[at] != '\n' && data[at] != '\r') {
            at++;
        }
        if (at > start) {
            add_text(lines, data + start, at - start, time_ms, visit, overdrawn, arg);
        }
        if (at < len) {
            lines->returned = data[at] == '\r';
            lines->time_ms = time_ms;
        }
        if (at < len && data[at] == '\n') {
            emit(lines, visit, arg);
        }
    }
}

void lines_flush(struct lines *lines, lines_visitor *visit, void *arg)
{
    if (lines->line.len > 0) {
        emit(lines, visit, arg);
    }
}

void lines_done(struct lines *lines)
{
    buf_done(&lines->line);
}
