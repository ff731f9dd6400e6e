/* line_digest: takes a line of output apart into its wording and its numbers, and says what each
 * number is about. Timestamps are left out. Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LINE_DIGEST_NUMBERS = 16 };

enum line_subject {
    LINE_SUBJECT_UNKNOWN,
    LINE_SUBJECT_TRAINING, /* "step 7", "val_loss=0.3" */
    LINE_SUBJECT_MACHINE,  /* "cpu 3%", "elapsed 12", "40s" */
};

struct line_number {
    double value;
    enum line_subject subject;
    bool is_part; /* of a total, as the 3 in "3/60" */
};

struct line_digest {
    uint64_t text;     /* a hash of the whole line */
    uint64_t kind;     /* is equal for lines that differ only in their numbers */
    uint64_t training; /* a hash of the kind and of the numbers that are about the training */
    bool timed_bar;    /* it is a progress bar with tqdm's times */
    bool waits;        /* it tells of waiting or of trying again */
    bool complains;    /* it is a warning or an error */
    size_t count;
    struct line_number numbers[LINE_DIGEST_NUMBERS]; /* the first ones */
};

/* `line[len]` must be NUL. `earlier` is the `text` of the line's earlier part, or 0. `wall_ms`
 * tells a timestamp from a date or a count that is the job's data. */
void line_digest_take(const char *line, size_t len, uint64_t earlier, int64_t wall_ms,
                      struct line_digest *ret_digest);
