/* worker: runs one blocking step on a thread of its own, whenever that step is due. A step that
 * fails is tried again, after ever longer pauses. Any thread may call these functions. */
#pragma once

#include "base/progress.h"

/* `progress` never times out, and is cancelled by worker_stop. The step may lower `*due_ms`, which
 * starts as NEVER_MS, to run again at that time without being woken. */
typedef bool worker_step(void *arg, struct progress *progress, int64_t *due_ms, struct error *err);

struct worker;

/* The thread starts when it is first woken. */
struct worker *worker_new(worker_step *step, void *arg);
void worker_wake(struct worker *worker);

/* Cancels the step and ends the thread for good. */
void worker_stop(struct worker *worker);
void worker_free(struct worker *worker);

/* The error that is being retried, or NULL. The caller frees it. Sets `*has_failed` if the last
 * step has ended with an error, and otherwise leaves it alone. */
char *worker_trouble(struct worker *worker, bool *has_failed);
const struct progress *worker_progress(const struct worker *worker);

/* Waits until `is_done`, which is asked after each step, and counts the worker's bytes in
 * `progress`. Fails when that runs out, or when a step that began meanwhile has failed for a cause
 * that is not transient. */
bool worker_await(struct worker *worker, bool (*is_done)(void *arg), struct progress *progress,
                  struct error *err);
