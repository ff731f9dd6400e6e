/* inline_worker: implements sys/worker.h without threads, so that a test sees the same requests on
 * any machine. Steps run on the test's thread, in inline_worker_run and in worker_await, which
 * moves the fake clock on whenever no step is due. */
#pragma once

#include <stdbool.h>

/* Runs the steps of all workers until none is due. */
void inline_worker_run(void);

/* Holds up all the workers that there are now, as if their process were stopped, or lets them go.
 */
void inline_worker_freeze(bool is_frozen);
