/* loop: runs the event loop, on libevent. A process has one, on its main thread, and every callback
 * runs there. Slow work goes to loop_task. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct loop;
struct loop_source;

typedef void loop_callback(void *arg);

bool loop_new(struct loop **ret_loop, struct error *err);

/* Frees the sources that are left, too. */
void loop_free(struct loop *loop);
DEFINE_FREEP(struct loop, loop_free)

/* Runs until loop_quit, and may then be run again. A quit that came first counts. */
void loop_run(struct loop *loop);
void loop_quit(struct loop *loop);

/* `fd` stays the caller's, who closes it after freeing the source. */
struct loop_source *loop_on_readable(struct loop *loop, int fd, loop_callback *callback, void *arg);
struct loop_source *loop_on_writable(struct loop *loop, int fd, loop_callback *callback, void *arg);

/* Blocks the signal for the rest of the process's life. Several sources may share one. */
struct loop_source *loop_on_signal(struct loop *loop, int signal, loop_callback *callback,
                                   void *arg);

/* Who sent the signal that was taken last, or 0. */
pid_t loop_signal_sender(const struct loop *loop);

/* A timer fires once for each loop_timer_set. NEVER_MS disarms it. */
struct loop_source *loop_timer(struct loop *loop, loop_callback *callback, void *arg);
void loop_timer_set(struct loop_source *timer, int64_t delay_ms);

/* Accepts NULL. A callback may free any source, its own included. */
void loop_source_free(struct loop_source *source);

/* Calls `work` on a thread of its own, then `done` on the loop's. */
void loop_task(struct loop *loop, loop_callback *work, loop_callback *done, void *arg);

/* Calls `work` on a thread of its own, and runs the loop until that has returned. */
void loop_call(struct loop *loop, loop_callback *work, void *arg);
