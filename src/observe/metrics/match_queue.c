#include "observe/metrics/match_queue.h"

#include <string.h>

enum { BATCH_BYTES = 256 * 1024, EDGE_BYTES = 1024 };

struct chunk_header {
    int64_t wall_ms;
    uint32_t len;
    uint32_t stream;
};

struct matching {
    struct match_queue_reader *reader;
    bool *torn;
    struct points *out;
};

static bool add_chunk(struct match_queue *backlog, bool is_stderr, const char *data, size_t len,
                      int64_t wall_ms)
{
    bool fits = backlog->chunks.len + len <=
                (backlog->only_losses ? MATCH_QUEUE_LOSSES_MAX_BYTES : MATCH_QUEUE_MAX_BYTES);
    if (!fits) {
        buf_consume(&backlog->chunks, backlog->chunks.len);
        backlog->after_gap = true;
    }
    const struct chunk_header header = {wall_ms, (uint32_t)len, is_stderr};
    buf_add(&backlog->chunks, &header, sizeof(header));
    buf_add(&backlog->chunks, data, len);
    return fits;
}

bool match_queue_add(struct match_queue *backlog, bool is_stderr, const char *data, size_t len,
                     int64_t wall_ms)
{
    if (!backlog->only_losses || len <= 2 * EDGE_BYTES || printed_losses_may_be_in(data, len)) {
        return add_chunk(backlog, is_stderr, data, len, wall_ms);
    }
    /* The first and last lines may have their loss in another piece of the output. */
    const char *first_end = memchr(data, '\n', EDGE_BYTES) ?: data + EDGE_BYTES;
    const char *edge = data + len - EDGE_BYTES;
    const char *last = memrchr(edge, '\n', EDGE_BYTES) ?: edge;
    bool fits = add_chunk(backlog, is_stderr, data, (size_t)(first_end - data), wall_ms);
    fits &= add_chunk(backlog, is_stderr, "\n", *last != '\n', wall_ms);
    return add_chunk(backlog, is_stderr, last, (size_t)(data + len - last), wall_ms) && fits;
}

void match_queue_done(struct match_queue *backlog)
{
    buf_done(&backlog->chunks);
}

void match_queue_reader_feed(struct match_queue_reader *reader, struct match_queue *backlog)
{
    if (reader->at == reader->backlog.chunks.len) {
        match_queue_done(&reader->backlog);
        reader->backlog = *backlog;
        reader->at = 0;
        for (size_t i = 0; i < ARRAY_LEN(reader->streams); i++) {
            reader->streams[i].torn |= backlog->after_gap;
        }
        *backlog = (struct match_queue){.only_losses = backlog->only_losses};
    }
    reader->has_all = backlog->chunks.len == 0;
}

static void match_line(const char *text, size_t len, int64_t wall_ms, void *arg)
{
    const struct matching *matching = arg;
    struct match_queue_reader *reader = matching->reader;
    if (TAKE_AND_SET(*matching->torn, false)) {
        return;
    }
    if (reader->patterns) {
        metric_regex_match(reader->patterns, text, len, wall_ms, matching->out);
    }
    printed_losses_match(&reader->losses, text, len, wall_ms, false, matching->out);
}

static void match_overdrawn(const char *text, size_t len, int64_t wall_ms, void *arg)
{
    const struct matching *matching = arg;
    struct match_queue_reader *reader = matching->reader;
    if (TAKE_AND_SET(*matching->torn, false)) {
        return;
    }
    if (reader->patterns) {
        metric_regex_match_overdrawn(reader->patterns, text, len, wall_ms, matching->out);
    }
    printed_losses_match(&reader->losses, text, len, wall_ms, true, matching->out);
}

bool match_queue_reader_match(struct match_queue_reader *reader, bool is_end, struct points *out)
{
    const struct buf *chunks = &reader->backlog.chunks;
    size_t pause_at = MIN(reader->at + BATCH_BYTES, chunks->len);
    while (reader->at < pause_at && out->len < POINTS_BATCH) {
        struct chunk_header header;
        memcpy(&header, chunks->data + reader->at, sizeof(header));
        struct matching matching = {reader, &reader->streams[header.stream].torn, out};
        lines_add_all(&reader->streams[header.stream].lines,
                      chunks->data + reader->at + sizeof(header), header.len, header.wall_ms,
                      match_line, match_overdrawn, &matching);
        reader->at += sizeof(header) + header.len;
    }
    bool more = reader->at < chunks->len || !reader->has_all;
    for (size_t i = 0; is_end && !more && i < ARRAY_LEN(reader->streams); i++) {
        struct matching matching = {reader, &reader->streams[i].torn, out};
        lines_flush(&reader->streams[i].lines, match_line, &matching);
    }
    return more;
}

void match_queue_reader_done(struct match_queue_reader *reader)
{
    metric_regex_free(reader->patterns);
    printed_losses_done(&reader->losses);
    match_queue_done(&reader->backlog);
    for (size_t i = 0; i < ARRAY_LEN(reader->streams); i++) {
        lines_done(&reader->streams[i].lines);
    }
}
