/* stall_report: groups the stacks of a job's processes, as JSON and as text. Pure.
 *
 * A report is the JSON object
 *   Time        when the stacks were taken, in seconds since 1970
 *   Groups      processes with equal stacks, the odd ones first:
 *     Processes   [{Pid, Name, Rank?, Host?, Variables}]
 *     Kernel, Threads   of the first of them (stacks.h); each frame also has its short Place
 *     File, Line, Function, Place   the deepest line of the user's code, if there is one
 *     WaitsFor    "ranks", "thread", "process" or "gpu", where the stack tells
 *   Notes       [text]: what could not be seen, and why
 * and for a stall also
 *   Summary     "Stalled: no progress for 5m (train.py:88 in forward_hook)"
 *   Activity    "idle", "spinning", "busy" or "repeating"
 *   LastProgressTime, DetectedTime, LimitSeconds */
#pragma once

#include "base/json.h"

enum stall_activity {
    STALL_ACTIVITY_IDLE,
    STALL_ACTIVITY_SPINNING,
    STALL_ACTIVITY_BUSY,
    STALL_ACTIVITY_REPEATING
};

struct stall_facts {
    enum stall_activity activity;
    int64_t progress_wall_ms;
    int64_t detected_wall_ms;
    int64_t limit_ms;
    bool preparing;        /* the script has not started */
    const char *host;      /* NULL unless the job has several, and its processes do not say which */
    char *const *absences; /* what else the summary is to say; NULL-terminated, or NULL */
};

/* `processes` is an array as in stacks.h. `code_dirs` is as in frame.h. */
json_t *stall_report_new(const json_t *processes, char *const *code_dirs, int64_t wall_ms);

/* The steps of that, for stall_merge.h. Until it is finished, each group of a report has a Key that
 * equal stacks share, and its Suspicion, which is the lower the likelier it is the cause. */
json_t *stall_report_of_host(const json_t *processes, char *const *code_dirs, const char *host);
void stall_report_sort(json_t *report);
void stall_report_limit_frames(json_t *report, size_t max_bytes);
void stall_report_finish(json_t *report);

/* Of a group's processes. Among several hosts, not all that count are listed. */
const json_t *stall_report_first(const json_t *group);
int64_t stall_report_count(const json_t *group);

/* "train.py:88 in load, rank 2 on algo-2" for the first group, or NULL without one. */
char *stall_report_locate(const json_t *report, bool with_hosts);

/* Adds it unless it is there. */
void stall_report_note(json_t *report, const char *text);

/* Makes it the report of a stall. */
void stall_report_declare(json_t *report, const struct stall_facts *facts);

/* A copy, whose summary says how long the stall has lasted by now. NULL gives NULL. */
json_t *stall_report_as_of(const json_t *report, int64_t wall_ms);

/* Adds lines for people, with all but the summary. They hold no control characters. */
void stall_report_lines(const json_t *report, struct strv *out);
