/* diagnoser: reads a job's output as it comes, and at the end says why the job failed. One pass,
 * bounded memory, no I/O. How the bytes are cut into calls makes no difference. */
#pragma once

#include "base/json.h"
#include "sys/proc.h"

#define DIAGNOSER_PREFIX "AlgorithmError: "

enum { DIAGNOSER_REASON_MAX = 1024, DIAGNOSER_LEAD_MAX = 200 }; /* in characters */

/* `reason` without that prefix, if it has it. */
const char *diagnoser_bare(const char *reason);

/* All is copied. The lists are NULL-terminated, or NULL. */
struct diagnoser_options {
    const char *program;          /* as in "train.py exited with code 7" */
    char *const *code_dirs;       /* the user's own code, by the paths that the job sees */
    char *const *hyperparameters; /* their names */
    const char *host;             /* NULL unless the job has several */
};

struct diagnoser_end {
    struct proc_status status;
    const json_t *evidence;   /* from oom_and_disk_findings, or NULL */
    const char *failure_file; /* its text, or NULL */
    const char *failed_step;  /* if the script never started: why, in the words of `train` */
    int64_t stopped_ms;       /* when we stopped it for another host's sake, or 0 */
};

struct diagnoser;

struct diagnoser *diagnoser_new(const struct diagnoser_options *options);
void diagnoser_free(struct diagnoser *diagnoser);
DEFINE_FREEP(struct diagnoser, diagnoser_free)

/* Gives the time, since 1970, of what follows. It orders the faults of several hosts, and shows
 * that a script has outlived one. */
void diagnoser_set_time(struct diagnoser *diagnoser, int64_t wall_ms);

/* `fd` is 1 or 2. */
void diagnoser_feed(struct diagnoser *diagnoser, int fd, const char *data, size_t len);

/* The first rank of which a launcher of ours has said that it ended well, or a negative number. */
int diagnoser_finisher(const struct diagnoser *diagnoser);

/* Only for a job that failed, and after its last output. Returns an object with these keys:
 * - Reason: the whole FailureReason, and always there.
 * - Cause: as in "ValueError: bad batch".
 * - Kind: exception, signal, memory, volume, message, failure-file, effect or exit; or peer, if it
 *   was stopped for another host and shows no fault of its own.
 * - File, Line, Function, Rank, Host and Hint: each where it is known.
 * - Traceback: the lines that tell of the cause, as one text.
 * - Effects: a list of the errors that follow from another.
 * - Others: a list of the errors that the job outlived, or that came later.
 * - Evidence: as given.
 * - FromScript: whether the script's failure file is the reason.
 * - TimeMs and Clue, only with a `host`: when the cause was first seen, and what root_cause_hosts.h
 * needs. */
json_t *diagnoser_conclude(struct diagnoser *diagnoser, const struct diagnoser_end *end);

/* For a script that exited with 0, after its last output. If that ends in a crash, returns an
 * object with a Summary that names it, and a Traceback if there is one. Otherwise returns NULL. */
json_t *diagnoser_notice(struct diagnoser *diagnoser);
