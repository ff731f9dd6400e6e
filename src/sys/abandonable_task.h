/* errand: work on a thread that may never come back, as from a lost network disk or a stuck
 * driver. Unlike a loop_task, it can be freed while it is out. Call these on the loop's thread. */
#pragma once

#include "sys/loop.h"

struct errand_kind {
    loop_callback *work;    /* gets `data`, on the thread */
    loop_callback *done;    /* gets `arg`, on the loop's; may be NULL */
    loop_callback *discard; /* frees `data`, on either */
};

struct errand;

/* The errand owns `data`, which only `work` may touch while it is out. */
struct errand *errand_new(struct loop *loop, const struct errand_kind *kind, void *data, void *arg);

/* No `done` follows. Accepts NULL. */
void errand_free(struct errand *errand);

/* Does nothing while it is out. */
void errand_send(struct errand *errand);
bool errand_is_out(const struct errand *errand);

/* Blocks until it is back, and then calls `done`. Returns false if the time ran out. */
bool errand_await(struct errand *errand, int64_t timeout_ms);
