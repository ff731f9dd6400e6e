/* output_progress: tells whether a job's output says anything new. Pure.
 *
 * A line is new unless it is among the recent ones, leaving timestamps aside. A progress bar is new
 * whenever it differs from its own last drawing, so one that starts over still advances. A line
 * that tells of waiting or trying again is not made new by its numbers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    OUTPUT_PROGRESS_LINE_BYTES = 1024,
    OUTPUT_PROGRESS_RECENT_LINES = 256,
    OUTPUT_PROGRESS_BARS = 64,
    OUTPUT_PROGRESS_BUDGET_BYTES = 64 * 1024,
};

struct output_progress_stream {
    char line[OUTPUT_PROGRESS_LINE_BYTES + 1];
    size_t len;
    size_t last_len;  /* while `len` is 0: that of a whole plain line that `line` still holds */
    uint64_t earlier; /* the hash of what did not fit in `line` */
    bool redrawn;     /* it began with a carriage return */
    bool judged;      /* as far as it goes */
    bool ignored;     /* it is Spotter's own, or its start was passed over */
};

/* All zeros to begin with. */
struct output_progress {
    struct output_progress_stream streams[2];
    uint64_t recent[OUTPUT_PROGRESS_RECENT_LINES];
    size_t recent_count;
    struct {
        uint64_t shape;
        uint64_t drawing;
    } bars[OUTPUT_PROGRESS_BARS];
    bool found;
    uint64_t news;    /* counts what was new */
    uint64_t retries; /* counts the lines of waiting in which only a number was new */
    size_t spent_bytes;
};

/* `fd` is 1 or 2. Once something new has been found and the budget is spent, all is passed over
 * until output_progress_take, so a flood of output costs next to nothing. `wall_ms` tells a Unix
 * time from a count. */
void output_progress_add(struct output_progress *progress, int fd, const char *data, size_t len,
                         int64_t wall_ms);

/* Forgets the recent lines, all but the last `kept`. */
void output_progress_forget(struct output_progress *progress, size_t kept);

/* Whether anything was new since the last call, unfinished lines included. */
bool output_progress_take(struct output_progress *progress, int64_t wall_ms);
