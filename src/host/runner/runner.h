/* runner: lets `train` be written as one step after another, and still answer signals. Each call
 * runs the event loop until its step is over. */
#pragma once

#include "base/clock.h"
#include "base/progress.h"
#include "host/runner/script_run.h"

/* SageMaker sends SIGKILL 120 s after SIGTERM. This leaves time to write the result. */
#define RUNNER_STOP_LIMIT_MS (115 * SECOND_MS)

struct runner;

/* Blocks SIGTERM, SIGINT and SUPERVISOR_ORPHANED. Starts no thread. */
bool runner_new(struct runner **ret_runner, struct error *err);
void runner_free(struct runner *runner);
DEFINE_FREEP(struct runner, runner_free)

struct loop *runner_loop(const struct runner *runner);

/* As SIGTERM does, with a grace time of at most `grace_ms`. */
void runner_stop(struct runner *runner, int64_t grace_ms);
void runner_stop_for_peer(struct runner *runner, int64_t grace_ms);
bool runner_is_stopped(const struct runner *runner);

/* `handler` is called at the first stop. NULL takes it back. */
void runner_on_stop(struct runner *runner, void (*handler)(void *arg), void *arg);

/* For a caller that runs the loop itself: meanwhile a stop or runner_wake ends that run. */
void runner_set_waiting(struct runner *runner, bool waiting);

/* Fails with ERROR_CANCELLED once a stop has been asked for. */
bool runner_check(struct runner *runner, struct error *err);

/* Runs the loop until `done`, which is asked again at each runner_wake, or for `timeout_ms`. Fails
 * only as runner_check does. */
bool runner_wait(struct runner *runner, bool (*done)(void *arg), void *arg, int64_t timeout_ms,
                 struct error *err);
void runner_wake(struct runner *runner);

/* Runs a script to its end, unless a stop came first. As script_run_wait, it fills `end`, and gives
 * the diagnosis if `ret_diagnosis` is not NULL. */
bool runner_script(struct runner *runner, const struct script_run_options *options,
                   struct script_end *end, json_t **ret_diagnosis, struct error *err);

typedef bool runner_work(void *arg, struct progress *progress, struct error *err);

/* Runs `work` on a thread. A stop cancels its progress. */
bool runner_prepare(struct runner *runner, runner_work *work, void *arg, int64_t idle_timeout_ms,
                    struct error *err);

/* The same for work that must go on after a stop, which only shortens its idle timeout. */
bool runner_conclude(struct runner *runner, runner_work *work, void *arg, int64_t idle_timeout_ms,
                     struct error *err);
