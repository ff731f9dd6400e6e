/* watchdog: looks at a supervised command from outside. It reports a stall, acts on it by policy,
 * and at the end says why the command failed. Everything happens on the loop's thread, and only
 * watchdog_conclude ever waits, for a few seconds at most. */
#pragma once

#include "base/json.h"
#include "host/peer/peer_group.h"
#include "host/process/supervisor.h"
#include "spec/stall_policy.h"

/* `report` is borrowed. stall_report.h describes it. */
typedef void watchdog_callback(json_t *report, void *arg);

/* All is copied. The lists are NULL-terminated. Any pointer but `program` may be NULL. */
struct watchdog_options {
    struct stall_policy policy;
    const char *program;          /* as in "train.py exited with code 7" */
    const char *host;             /* only if the job has several */
    struct peer_group *peers;     /* likewise; it must outlive the watchdog */
    char *const *code_dirs;       /* the user's own code, by the paths that the job sees */
    char *const *hyperparameters; /* their names */
    /* Where the job writes its results: pairs of our path and the job's own name for it. */
    char *const *folders;
    const char *failure_path; /* output/failure */
    /* Until watchdog_script_started the command only prepares, as with pip, and is never ended. */
    bool is_prepared_first;
    /* If the job runs in a container: the pid of its first process, or 0 while there is none. */
    pid_t (*container_pid)(void *arg);
    bool (*awaits_user)(void *arg); /* time at a prompt is no stall */
    /* Nor is a wait for input that is arriving. The first gives the time when some last did, or 0.
     * The second describes a wait for input that is not arriving, or gives NULL. */
    int64_t (*input_fed_ms)(void *arg);
    const char *(*input_wait)(void *arg);
    watchdog_callback *on_stall; /* also with NULL, when the job has recovered */
    void *arg;
};

struct watchdog;

/* Call it just after supervisor_start. The supervisor must last until watchdog_conclude. */
struct watchdog *watchdog_start(struct loop *loop, struct supervisor *supervisor,
                                const struct watchdog_options *options);

/* Free it before the loop. */
void watchdog_free(struct watchdog *watchdog);
DEFINE_FREEP(struct watchdog, watchdog_free)

/* Takes all that the supervisor's on_output gets. */
void watchdog_output(struct watchdog *watchdog, int fd, const char *data, size_t len);

/* May be repeated. */
void watchdog_script_started(struct watchdog *watchdog);

/* Someone else has asked the command to stop: its grace time is no stall. */
void watchdog_stopping(struct watchdog *watchdog);

/* Calls back exactly once with the stacks: later, or from watchdog_conclude or watchdog_free. */
void watchdog_stacks(struct watchdog *watchdog, watchdog_callback *callback, void *arg);

/* Whether the watchdog has ended the command, or begun to, for a stall. The command has then
 * failed, and ended abnormally, whatever the supervisor's result says. */
bool watchdog_gave_up(const struct watchdog *watchdog);

/* For a command that has completed: the crash that it logged last (diagnoser.h), or NULL. */
json_t *watchdog_notice(struct watchdog *watchdog);

struct watchdog_end {
    bool failed; /* false if it completed, or was stopped on request */
    struct proc_status status;
    const char *failed_step; /* if the script never started: why */
    bool for_peer; /* we stopped it, with watchdog_stopping, because another host failed */
};

/* Call it once, when the command has ended. If it failed, watchdog_gave_up or `for_peer`, returns
 * the diagnosis (diagnoser.h; its Kind may also be "stall"), whose "Reason" is the whole
 * FailureReason, and writes that to `failure_path` unless the script has. Otherwise returns
 * NULL. */
json_t *watchdog_conclude(struct watchdog *watchdog, const struct watchdog_end *end);
