/* thread: starts worker threads. They start with every signal blocked, which leaves signals to the
 * event loop. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Aborts if the system has no thread to give, as for memory. */
pthread_t thread_start(void *(*run)(void *), void *arg);

/* Joins the thread, unless it is still running after `duration_ms`. Returns whether it did. */
bool thread_join_within(pthread_t thread, int64_t duration_ms);

/* The CPUs that this process may use: its affinity, within any cgroup quota. At least 1. */
int thread_cpu_count(void);

typedef bool thread_item(size_t index, void *arg, struct error *err);

/* Calls `work` for each index below `count`, on up to `width` threads, the caller's among them.
 * After a failure no further item starts; the first error is the one returned. */
bool thread_each(size_t count, int width, thread_item *work, void *arg, struct error *err);
