/* proc: starts children and collects them. No other module calls fork or waitpid. Any thread may
 * call any function. Nothing goes through a shell. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"

/* Runs this same binary, even if its file has been replaced since. */
#define PROC_SELF "/proc/self/exe"

struct proc_options {
    char *const *argv;
    const char *program; /* default: argv[0]; without a slash, looked up on the PATH of `env` */
    char *const *env;    /* default: ours */
    const char *cwd;     /* default: ours */
    /* What becomes descriptor 0, 1, 2 and so on; -1 is /dev/null. With none, ours are kept. */
    const int *fds;
    size_t fd_count;
    bool only_these_fds; /* also close what our own parent left open */
    bool new_session;    /* out of reach of the terminal's signals */
    bool in_foreground;  /* in a process group of its own, to which our terminal on 0 sends keys */
    int death_signal;    /* sent to the child when the thread that started it ends */
    int blocked_signal;  /* it starts with this one blocked */
};

struct proc_status {
    int code;   /* as a shell reports it: 128 + signal for a death by signal */
    int signal; /* 0 if it exited */
};

/* Returns once the program is running, so a missing one is an error here (ERROR_NOT_FOUND). */
bool proc_spawn(const struct proc_options *options, pid_t *ret_pid, struct error *err);

/* Makes this process that program. Returns only on failure, as proc_spawn would. */
bool proc_replace(char *const *argv, char *const *env, struct error *err);

/* Whether a tracked process has ended. Says so once, and then forgets it. */
bool proc_ended(pid_t pid, struct proc_status *ret_status);

/* proc_spawn tracks its child. Track a deeper descendant to learn its status if we inherit it. */
void proc_track(pid_t pid);
void proc_forget(pid_t pid);
bool proc_is_tracked(pid_t pid);

/* Makes this process inherit its orphaned descendants. It must then call proc_reap on SIGCHLD. */
void proc_become_reaper(void);

/* Raises the limit on open files towards `count`, and returns it. Children get the one that this
 * process began with. */
size_t proc_allow_files(size_t count);

/* Collects every child that has ended. Returns whether any child is left. */
bool proc_reap(void);

/* A short command, run to its end. At the deadline or a limit, its process group is killed. */
struct proc_capture {
    struct buf out;
    struct buf errors;
    struct proc_status status;
};

/* Fails if it cannot start, runs out of time (ERROR_TRANSIENT) or prints more than `limit` bytes
 * on a stream. An exit code is no failure. Of the descriptors in `options`, only the first counts.
 */
bool proc_capture(const struct proc_options *options, int64_t timeout_ms, size_t limit,
                  struct proc_capture *capture, struct error *err);
void proc_capture_done(struct proc_capture *capture);

/* The first executable `name` on the PATH of `env` (NULL: ours), or NULL. */
char *proc_which(const char *name, char *const *env);

/* "exited with code 3" or "killed by SIGSEGV". */
char *proc_status_text(struct proc_status status);
