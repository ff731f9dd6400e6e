/* bell: tells an agent at once that its script has failed, or that what is left of it is being
 * killed. `train` and a container may take seconds more to end, in which a torn file would settle.
 *
 * It is a FIFO beside the report of handoff.h, which crosses a container's wall and needs no disk.
 * Where a FIFO cannot be had, ringing makes an ordinary file, and the agent looks for that. */
#pragma once

#include "base/mem.h"
#include "sys/loop.h"

struct bell;

/* Make it before the script starts. `on_ring` is called at most once. */
struct bell *bell_new(struct loop *loop, const char *report_path, loop_callback *on_ring,
                      void *arg);
void bell_free(struct bell *bell);
DEFINE_FREEP(struct bell, bell_free)

/* Does not wait for a listener. */
void bell_ring(const char *report_path);
