/* supervisor: runs one command until it and all its descendants are gone.
 *
 * It makes this process a subreaper and takes every untracked descendant for the command's, so a
 * process runs one supervisor at a time. Everything happens on the loop's thread. */
#pragma once

#include <signal.h>

#include "host/process/sigterm_plan.h"
#include "sys/loop.h"
#include "sys/proc.h"
#include "sys/proctree.h"

/* Tells a supervising Spotter process that its parent has died. It answers with supervisor_kill. */
#define SUPERVISOR_ORPHANED SIGPWR

struct supervisor_result {
    struct proc_status status; /* the command's; after a stop, that of the script below its shell */
    bool stopped;              /* it was asked to stop, or killed, before it had ended */
    bool killed;               /* the grace time ran out or was skipped */
    bool unhandled;            /* no process had a handler when we sent SIGTERM */
    struct file_ids cut;       /* files that were open for writing in a process that we killed */
};

struct supervisor_options {
    /* The supervisor sets the descriptors and the session. The death signal defaults to SIGKILL. */
    struct proc_options proc;
    const int *extra_fd; /* becomes the command's descriptor 3; may be NULL */
    const int *terminal; /* a pseudo-terminal's master, for both piped streams; may be NULL */
    bool gives_terminal; /* if our stdout is a terminal, the command reads it and gets its Ctrl-C */
    int64_t grace_ms;
    sigterm_recogniser *recognise; /* may be NULL */
    bool leaves_orphans; /* do not become a subreaper: what the command leaves is not its own */
    bool keeps_terminal; /* a piped stream is a terminal if ours of that number is one */
    bool passes_signals; /* SIGUSR1 and SIGUSR2, which schedulers warn with, go to the command */
    /* With this, both streams are piped here; `fd` is 1 or 2. Without, they are inherited. */
    void (*on_output)(int fd, const char *data, size_t len, void *arg);
    /* Called once, after the last output. May free the supervisor, which owns `result`. */
    void (*on_end)(const struct supervisor_result *result, void *arg);
    /* Called once, before the command is asked to stop; may be NULL. */
    void (*on_stop)(void *arg);
    /* Called once, as soon as the command is known to have failed: its leftovers may live on. */
    void (*on_failure)(void *arg);
    bool kill_is_failure; /* it is also called before we kill the command or its leftovers */
    void *arg;
};

struct supervisor;

bool supervisor_start(struct loop *loop, const struct supervisor_options *options,
                      struct supervisor **ret_supervisor, struct error *err);

/* Free it before the loop. */
void supervisor_free(struct supervisor *supervisor);
DEFINE_FREEP(struct supervisor, supervisor_free)

/* SIGTERM as sigterm_plan.h describes, and SIGKILL for all that is left after the grace time. Both
 * calls may be repeated, and do nothing once the command has ended. */
void supervisor_stop(struct supervisor *supervisor);
void supervisor_kill(struct supervisor *supervisor);

/* A stop whose grace time ends in `grace_ms` at the latest. With 0 it is supervisor_kill. */
void supervisor_stop_within(struct supervisor *supervisor, int64_t grace_ms);

/* As far as it is known: for `on_failure`. */
struct proc_status supervisor_status(const struct supervisor *supervisor);

/* The processes that are running now. */
void supervisor_scan(struct supervisor *supervisor, struct proctree *tree);
