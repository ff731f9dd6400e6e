/* progress: lets a waiting thread watch, time out and cancel the threads that move data. Any thread
 * may call any function, and read the atomic fields. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

/* Which requests get a connection first, when a process has more than its budget allows. */
enum priority {
    PRIORITY_BACKGROUND = -1, /* nothing waits for it yet, as when a cache is filled */
    PRIORITY_NORMAL,          /* checkpoints, results, and inputs that are needed before a start */
    PRIORITY_URGENT,          /* the script is blocked in a read of these bytes */
};

struct progress {
    _Atomic int64_t total_bytes; /* added to by whoever plans the work; 0 if not known */
    _Atomic int64_t done_bytes;
    _Atomic int64_t moved_at_ms;     /* when the far side last took or gave anything */
    _Atomic int64_t idle_timeout_ms; /* how long after that to go on trying; may change meanwhile */
    atomic_bool cancelled;
    _Atomic enum priority priority; /* PRIORITY_NORMAL at first; may change meanwhile */

    pthread_mutex_t lock; /* guards `trouble` */
    char trouble[sizeof(((struct error *)0)->text)];
};

/* NEVER_MS as the idle timeout retries until cancelled. */
void progress_init(struct progress *progress, int64_t idle_timeout_ms);

/* Sets a new idle timeout, counted from now. */
void progress_set_idle_timeout(struct progress *progress, int64_t idle_timeout_ms);

/* Restarts the idle timer: the far side has answered, or the time so far was not its own. */
void progress_touch(struct progress *progress);

/* Counts bytes that have moved, and restarts that timer. A negative count takes back a failed
 * try. */
void progress_advance(struct progress *progress, int64_t bytes);

/* Records the error that is being retried, so that it can be shown meanwhile. NULL clears it. */
void progress_set_trouble(struct progress *progress, const struct error *trouble);

/* A copy of that error's text, or NULL. */
char *progress_trouble(struct progress *progress);

/* Whether to go on. Fails with ERROR_CANCELLED, or, once the idle timeout has run out, with
 * ERROR_TRANSIENT and the last trouble. */
bool progress_check(struct progress *progress, struct error *err);

/* The same for work on this machine, whose time is not the far side's: it restarts the timer. */
bool progress_check_local(struct progress *progress, struct error *err);

/* Sleeps before a retry, for as long as progress_check allows. */
bool progress_sleep(struct progress *progress, int64_t duration_ms, struct error *err);
