/* stall_timer: decides when a job that shows no progress counts as stalled. Pure; times are
 * monotonic. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

/* A learned limit is a multiple of the longest silence so far, within these bounds. The floor is
 * lower, and the multiple higher, once the job has shown a steady pace. */
#define STALL_TIMER_FLOOR_MS (10 * MINUTE_MS)
#define STALL_TIMER_STEADY_FLOOR_MS MINUTE_MS
#define STALL_TIMER_CEILING_MS (6 * HOUR_MS)

enum {
    STALL_TIMER_RHYTHM_FACTOR = 3,
    STALL_TIMER_STEADY_FACTOR = 10,
    STALL_TIMER_STEADY_SIGNS = 50,
    STALL_TIMER_STARTING_SIGNS = 10, /* until then, time spent working is start-up, not pace */
    STALL_TIMER_BUSY_FACTOR = 10,
};

struct stall_timer {
    int64_t given_ms; /* 0: the limit is learned */
    int64_t warn_ms;  /* as in stall_policy.h; the driver sets it */
    int64_t longest_silence_ms;
    int64_t signs;
    int64_t pace_ms;      /* the longest silence, without the work of starting up */
    int64_t told_pace_ms; /* the steady pace of another host, or 0; the driver sets it */
    int64_t repeated_ms;  /* when the job last gave a sign that proves no progress */
    int64_t progress_ms;  /* when the job last showed progress */
    int64_t active_ms;    /* when it was last seen to work; never before that */
    bool warned;          /* this silence has been reported, and the job's own limit is to come */
    bool declared;        /* there is no more to say of this silence */
};

void stall_timer_init(struct stall_timer *stall, int64_t given_ms, int64_t now_ms);

/* Either may be told late, and out of order. Returns the silence that a recovery ends, else 0. */
int64_t stall_timer_progress(struct stall_timer *stall, int64_t at_ms);
void stall_timer_active(struct stall_timer *stall, int64_t at_ms);

/* A retry with a counter, or a sign from a thread that may be only a heartbeat. */
void stall_timer_repeated(struct stall_timer *stall, int64_t at_ms);

/* Counts a sign of the host's own toward its pace. Call it before stall_timer_progress. */
void stall_timer_count(struct stall_timer *stall, int64_t at_ms);

/* The host's own pace once that is steady, and 0 before. */
int64_t stall_timer_pace_ms(const struct stall_timer *stall);

/* Leaves out time in which nobody watched, as when job and watcher were suspended together. */
void stall_timer_excuse(struct stall_timer *stall, int64_t from_ms, int64_t now_ms);

/* Does so if a look that was due at `due_ms` comes much too late. */
void stall_timer_excuse_if_late(struct stall_timer *stall, int64_t due_ms, int64_t now_ms);

/* The limit that comes next: the job's own, or `warn_ms` before it. */
int64_t stall_timer_limit_ms(const struct stall_timer *stall);

enum stall_verdict {
    STALL_NONE,
    STALL_IDLE,      /* neither progress nor work for the limit */
    STALL_REPEATING, /* no work, and only doubtful signs for many times the limit */
    STALL_BUSY,      /* work, but no progress for many times the limit */
};

enum stall_verdict stall_timer_judge(const struct stall_timer *stall, int64_t now_ms);

/* Notes that a stall is being reported. Returns whether it ends the job, which it does only if the
 * policy `would_end` it and the limit was the job's own. */
bool stall_timer_declare(struct stall_timer *stall, bool would_end);

/* How often to look at a job. */
int64_t stall_timer_tick_ms(int64_t given_ms, int64_t warn_ms);

/* How long a silence is not yet worth a closer look. */
int64_t stall_timer_calm_ms(const struct stall_timer *stall);

/* How often hosts tell each other of progress. */
int64_t stall_timer_output_ms(const struct stall_timer *stall);
