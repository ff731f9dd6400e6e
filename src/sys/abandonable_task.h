/* abandonable_task: runs work on a thread that may never come back, as from a lost network disk or
 * a stuck driver. Unlike a loop_task, it can be freed while it is out. Call these on the loop's
 * thread. */
#pragma once

#include "sys/loop.h"

struct abandonable_task_kind {
    loop_callback *work;    /* gets `data`, on the thread */
    loop_callback *done;    /* gets `arg`, on the loop's; may be NULL */
    loop_callback *discard; /* frees `data`, on either */
};

struct abandonable_task;

/* The task owns `data`, which only `work` may touch while it is out. */
struct abandonable_task *abandonable_task_new(struct loop *loop,
                                              const struct abandonable_task_kind *kind, void *data,
                                              void *arg);

/* No `done` follows. Accepts NULL. */
void abandonable_task_free(struct abandonable_task *task);

/* Does nothing while it is out. */
void abandonable_task_start(struct abandonable_task *task);
bool abandonable_task_is_running(const struct abandonable_task *task);

/* Blocks until it is back, and then calls `done`. Returns false if the time ran out. */
bool abandonable_task_await(struct abandonable_task *task, int64_t timeout_ms);
