/* script_run: runs a script under the mirror and the watchdog, for every command that runs one.
 *
 * The process that it starts may be the script, or one of Spotter's own that stands for the script
 * and reports on it (script_report.h). A process that has no mirror and no watchdog, because the
 * one above it has them, passes the same reports up. All calls are for the loop's thread. */
#pragma once

#include "host/runner/script_end.h"
#include "host/watchdog/watchdog.h"

enum script_command {
    SCRIPT_COMMAND_PLAIN,    /* the script itself, or anyone's wrapper around it */
    SCRIPT_COMMAND_LAUNCHER, /* ours, above a launcher: it reports a rank's failure */
    SCRIPT_COMMAND_TRAIN,    /* ours: it prepares the script, and reports its start and its end */
};

struct script_run_options {
    struct proc_options proc;
    enum script_command command;
    int64_t grace_ms;
    bool leaves_orphans; /* as in supervisor.h */
    bool passes_signals; /* likewise */
    bool gives_terminal; /* likewise */
    const int *terminal; /* likewise */

    struct mirror *mirror;                   /* of the checkpoints, or NULL */
    const struct watchdog_options *watchdog; /* or NULL */
    const int *report_fd;                    /* the channel to the process above, or NULL */

    /* If set, is called when `train` reports that the script has started. */
    void (*on_start)(const struct script_report *report, void *arg);
    /* Without this, the output goes to our own. */
    void (*on_output)(int fd, const char *data, size_t len, void *arg);
    /* If set, is called on a thread once the command has ended, and may block. Needs a watchdog. */
    loop_callback *clean_up;
    void *arg;
};

struct script_run;

bool script_run_start(struct loop *loop, const struct script_run_options *options,
                      struct script_run **ret_run, struct error *err);

/* Runs the loop until the script's last process is gone. Fills `end`, which starts as all zeros.
 * With a watchdog, returns what watchdog_conclude does: the diagnosis of a failure, or NULL. */
json_t *script_run_wait(struct script_run *run, struct script_end *end);

/* After the wait: what watchdog_notice has said of a script that completed, or NULL. It is in the
 * log already. */
json_t *script_run_notice(const struct script_run *run);

/* Free it before the loop. */
void script_run_free(struct script_run *run);
DEFINE_FREEP(struct script_run, script_run_free)

/* SIGTERM, and SIGKILL after the grace time or after `grace_ms`, whichever is shorter. These may be
 * repeated. The second is for a script that has to end because another host has failed. */
void script_run_stop(struct script_run *run, int64_t grace_ms);
void script_run_stop_for_peer(struct script_run *run, int64_t grace_ms);

/* Both last until script_run_free. */
struct supervisor *script_run_supervisor(const struct script_run *run);
struct watchdog *script_run_watchdog(const struct script_run *run);
