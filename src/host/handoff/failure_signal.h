/* failure_signal: tells an agent at once that its script has failed, or that what is left of it is
 * being killed. `train` and a container may take seconds more to end, in which a torn file would
 * settle.
 *
 * It is a FIFO beside the report of handoff.h, which crosses a container's wall and needs no disk.
 * Where a FIFO cannot be had, ringing makes an ordinary file, and the agent looks for that. */
#pragma once

#include "base/mem.h"
#include "sys/loop.h"

struct failure_signal;

/* Make it before the script starts. `on_ring` is called at most once. */
struct failure_signal *failure_signal_new(struct loop *loop, const char *report_path,
                                          loop_callback *on_ring, void *arg);
void failure_signal_free(struct failure_signal *bell);
DEFINE_FREEP(struct failure_signal, failure_signal_free)

/* Does not wait for a listener. */
void failure_signal_ring(const char *report_path);
