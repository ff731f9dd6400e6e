/* output_progress: tells what each line of a job's output says about its progress. Pure.
 *
 * A line is compared with the last one of its kind (line_digest.h). It is news if its wording is
 * new, or if a counter or a number about the training has moved. A number that only keeps time, or
 * goes up and down as a monitor's readings do, makes no news. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "observe/stall/line_digest.h"

enum {
    OUTPUT_PROGRESS_LINE_BYTES = 1024,
    OUTPUT_PROGRESS_RECENT_LINES = 256,
    OUTPUT_PROGRESS_KINDS = 128,
    OUTPUT_PROGRESS_BUDGET_BYTES = 64 * 1024,
};

enum output_grade {
    OUTPUT_NOTHING,  /* a warning or a wait that has been seen before, or a spinner */
    OUTPUT_REPEAT,   /* any other line that has, or one with only a new time or reading */
    OUTPUT_RETRY,    /* a line of waiting with a new count or id */
    OUTPUT_NEWS,     /* progress, if a worker wrote it */
    OUTPUT_TRAINING, /* a step, a loss or the like that has not been seen before */
    OUTPUT_GRADES,
};

/* The history of one number in a kind of line. */
struct output_progress_field {
    double last;
    double highest;
    double origin; /* its value when it last failed to keep time */
    int64_t origin_ms;
    int records; /* how often it has been the highest so far */
    bool rose;
    bool fell;
};

struct output_progress_kind {
    uint64_t hash;
    uint64_t training; /* as in the digest of its last line */
    uint64_t seen;     /* the count of all lines at that one */
    struct output_progress_field fields[LINE_DIGEST_NUMBERS];
};

struct output_progress_recent {
    uint64_t hashes[OUTPUT_PROGRESS_RECENT_LINES];
    size_t count;
};

struct output_progress_stream {
    char line[OUTPUT_PROGRESS_LINE_BYTES + 1];
    size_t len;
    size_t last_len;  /* while `len` is 0: that of a whole plain line that `line` still holds */
    uint64_t earlier; /* the hash of what did not fit in `line` */
    bool redrawn;     /* it began with a carriage return */
    bool judged;      /* as far as it goes */
    bool ignored;     /* it is Spotter's own, or its start was passed over */
    enum output_grade if_repeated; /* the grade of a copy of the last line */
};

/* All zeros to begin with. */
struct output_progress {
    struct output_progress_stream streams[2];
    int64_t
        lateness_ms; /* how long before it is added a line may have been written; for the caller */
    uint64_t counts[OUTPUT_GRADES]; /* of the lines so far */

    struct output_progress_recent texts;
    struct output_progress_recent trainings;
    struct output_progress_kind kinds[OUTPUT_PROGRESS_KINDS];
    uint64_t lines;
    uint64_t counting_lines;
    bool found;
    size_t spent_bytes;
};

/* `fd` is 1 or 2. Once something new has been found and the budget is spent, all is passed over
 * until output_progress_take, so a flood of output costs next to nothing. `wall_ms` tells a Unix
 * time from a count. */
void output_progress_add(struct output_progress *progress, int fd, const char *data, size_t len,
                         int64_t wall_ms);

/* Forgets the recent lines, all but the last `kept`. */
void output_progress_forget(struct output_progress *progress, size_t kept);

/* Whether any line since the last call was new and no retry, unfinished lines included. */
bool output_progress_take(struct output_progress *progress, int64_t wall_ms);
