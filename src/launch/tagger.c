#include "launch/tagger.h"

#include <string.h>

static size_t text_len(const char *at, const char *end)
{
    const char *stop = at;
    while (stop < end && *stop != '\n' && *stop != '\r') {
        stop++;
    }
    return (size_t)(stop - at);
}

static void emit(struct tagger *tagger, struct tagger_writer *writer, size_t len, struct buf *out)
{
    if (len == 0) {
        return;
    }
    writer->overdue = false;
    const char *at = writer->held.data;
    const char *end = at + len;
    at += TAKE_AND_SET(writer->interrupted, false) && *at == '\n';
    if (at < end && tagger->open && tagger->open != writer) {
        buf_add_char(out, '\n');
        tagger->open->interrupted = true;
        *tagger = (struct tagger){0};
    }
    while (at < end) {
        size_t count = text_len(at, end);
        bool empty_line = *at == '\n' && !tagger->open;
        if (!tagger->tagged && (count > 0 || empty_line)) {
            buf_add_str(out, writer->tag);
        }
        buf_add(out, at, MAX(count, 1));
        *tagger = (struct tagger){*at == '\n' ? NULL : writer, count > 0};
        at += MAX(count, 1);
    }
    buf_consume(&writer->held, len);
}

void tagger_add(struct tagger *tagger, struct tagger_writer *writer, const char *data, size_t len,
                struct buf *out)
{
    const char *last = memrchr(data, '\n', len);
    size_t whole = last ? writer->held.len + (size_t)(last + 1 - data) : 0;
    buf_add(&writer->held, data, len);
    emit(tagger, writer, writer->held.len - whole > TAGGER_HOLD_BYTES ? writer->held.len : whole,
         out);
}

void tagger_flush(struct tagger *tagger, struct tagger_writer *writer, struct buf *out)
{
    emit(tagger, writer, writer->held.len, out);
}

void tagger_tick(struct tagger *tagger, struct tagger_writer *writer, struct buf *out)
{
    if (writer->overdue) {
        tagger_flush(tagger, writer, out);
    }
    writer->overdue = writer->held.len > 0;
}
