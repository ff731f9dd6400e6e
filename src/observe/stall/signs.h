/* signs: holds a job's new lines and changed files until it is known who wrote them, and then
 * counts as progress only what the workers (workers.h) can have caused. Pure. */
#pragma once

#include "base/vec.h"
#include "observe/stall/output_progress.h"
#include "observe/stall/stall_timer.h"

/* Each is the last time at which that was seen, or 0. */
struct signs_authors {
    int64_t known_ms;    /* the rest covers all that was written until then */
    int64_t active_ms;   /* workers computed or moved data */
    int64_t moved_ms;    /* a worker wrote, or computed with a stack that moved */
    int64_t computed_ms; /* the second of those alone */
    int64_t helper_wrote_ms;
    int64_t doubtful_ms; /* a task that may be a worker did something */
    int64_t stirred_ms;  /* a worker did light work, which polling can also look like */
};

/* News that waits for its author. */
struct signs_pending {
    int64_t at_ms;
    bool is_of_training; /* its grade is OUTPUT_TRAINING */
};

/* All zeros to begin with. */
struct signs {
    struct output_progress output;
    uint64_t counts[OUTPUT_GRADES];    /* the output's, as far as they have been noted */
    int64_t last_ms[OUTPUT_GRADES];    /* when a line of each grade last came */
    VEC(struct signs_pending) pending; /* in order */
    int64_t printed_ms;                /* when any output last came */
    int64_t files_ms;
    bool files_are_pending;
    struct signs_authors authors;
};

/* Gets the time of a sign that is progress, and must pass it to stall_timer_progress. */
typedef void signs_visitor(int64_t at_ms, void *arg);

void signs_done(struct signs *signs);

void signs_add_output(struct signs *signs, int fd, const char *data, size_t len, int64_t now_ms,
                      int64_t wall_ms);

/* Call it at each tick. It also judges the lines that have no end yet. */
void signs_collect(struct signs *signs, int64_t now_ms, int64_t wall_ms);

/* `wrote_ms` is when the job's files last changed, and `repeated_ms` when a log last grew by lines
 * that were no news. Both may be the same as before. */
void signs_add_files(struct signs *signs, int64_t wrote_ms, int64_t repeated_ms);

bool signs_are_pending(const struct signs *signs);

/* Judges the signs that `authors` covers, and tells the timer of activity and repetition. */
void signs_credit(struct signs *signs, const struct signs_authors *authors,
                  struct stall_timer *stall, signs_visitor *visit, void *arg);

/* Takes the other signs for progress too, unless a helper is known to write in this silence. */
void signs_trust_pending(struct signs *signs, const struct stall_timer *stall, signs_visitor *visit,
                         void *arg);
