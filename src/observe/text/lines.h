/* lines: cuts a stream of bytes into lines for people, in bounded memory. Pure.
 *
 * A progress bar redraws its line with carriage returns. Of such redraws only the last is kept,
 * and one every few seconds before it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

enum { LINES_MAX_BYTES = 64 * 1024, LINES_REDRAW_EVERY_MS = 5000 };

/* `text` has no line ending. `time_ms` is when its last byte came. */
typedef void lines_visitor(const char *text, size_t len, int64_t time_ms, void *arg);

/* All zeros to begin with. */
struct lines {
    struct buf line;
    bool returned; /* the last byte was a carriage return */
    int64_t time_ms;
    int64_t shown_ms;
};

void lines_add(struct lines *lines, const char *data, size_t len, int64_t time_ms,
               lines_visitor *visit, void *arg);

/* The same, and `overdrawn` gets the redraws that `visit` does not. */
void lines_add_all(struct lines *lines, const char *data, size_t len, int64_t time_ms,
                   lines_visitor *visit, lines_visitor *overdrawn, void *arg);

/* Gives up the line that has no end yet. */
void lines_flush(struct lines *lines, lines_visitor *visit, void *arg);
void lines_done(struct lines *lines);
