/* watch: looks at a supervised command from outside. It reports a stall, acts on it by policy, and
 * at the end says why the command failed. Everything happens on the loop's thread, and only
 * watch_conclude ever waits, for a few seconds at most. */
#pragma once

#include "base/json.h"
#include "host/peer/peer_group.h"
#include "host/process/supervisor.h"
#include "spec/stall_policy.h"

/* `report` is borrowed. stall_report.h describes it. */
typedef void watch_callback(json_t *report, void *arg);

/* All is copied. The lists are NULL-terminated. Any pointer but `program` may be NULL. */
struct watch_options {
    struct stall_policy policy;
    const char *program;          /* as in "train.py exited with code 7" */
    const char *host;             /* only if the job has several */
    struct crew *crew;            /* likewise; it must outlive the watch */
    char *const *code_dirs;       /* the user's own code, by the paths that the job sees */
    char *const *hyperparameters; /* their names */
    /* Where the job writes its results: pairs of our path and the job's own name for it. */
    char *const *folders;
    const char *failure_path; /* output/failure */
    /* Until this file exists the command is only preparing, as with pip, and is never ended. */
    const char *started_path;
    /* If the job runs in a container: the pid of its first process, or 0 while there is none. */
    pid_t (*container_pid)(void *arg);
    watch_callback *on_stall; /* also with NULL, when the job has recovered */
    void *arg;
};

struct watch;

/* Call it just after supervisor_start. The supervisor must last until watch_conclude. */
struct watch *watch_start(struct loop *loop, struct supervisor *supervisor,
                          const struct watch_options *options);

/* Free it before the loop. */
void watch_free(struct watch *watch);
DEFINE_FREEP(struct watch, watch_free)

/* Takes all that the supervisor's on_output gets. */
void watch_output(struct watch *watch, int fd, const char *data, size_t len);

/* Someone else has asked the command to stop: its grace time is no stall. */
void watch_stopping(struct watch *watch);

/* Calls back exactly once with the stacks: later, or from watch_conclude or watch_free. */
void watch_stacks(struct watch *watch, watch_callback *callback, void *arg);

/* Whether the watch has ended the command, or begun to, for a stall. The command has then failed,
 * and ended abnormally, whatever the supervisor's result says. */
bool watch_gave_up(const struct watch *watch);

/* For a caller that makes no second attempt: the command's code, but never 0 after giving up, and
 * EX_TEMPFAIL if the policy asks for a restart. */
int watch_exit_code(const struct watch *watch, int code);

struct watch_end {
    bool failed; /* false if it completed, or was stopped on request */
    struct proc_status status;
    const char *failed_step; /* if the script never started: why */
    bool for_peer;           /* we stopped it, with watch_stopping, because another host failed */
};

/* Call it once, when the command has ended. If it failed, watch_gave_up or `for_peer`, returns the
 * diagnosis (diagnoser.h; its Kind may also be "stall"), whose "Reason" is the whole FailureReason,
 * and writes that to `failure_path` unless the script has. Otherwise returns NULL. */
json_t *watch_conclude(struct watch *watch, const struct watch_end *end);
