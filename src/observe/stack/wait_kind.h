/* wait_kind: tells what a Python stack (frame.h) is waiting for, where its deepest frame shows it.
 * Pure. */
#pragma once

#include "base/json.h"

enum wait_kind {
    WAIT_UNKNOWN,
    WAIT_RANKS,   /* in a collective, a send or receive, or the ranks' first meeting */
    WAIT_GPU,     /* on a line that needs a result from the GPU */
    WAIT_THREAD,  /* for another thread */
    WAIT_PROCESS, /* for a child, a parent or a queue between them */
};

/* `process` and `thread` are as in stacks.h. */
enum wait_kind wait_kind_of_thread(const json_t *process, const json_t *thread);

/* Whether a process of which no frames are known may be spinning in MPI. */
bool wait_kind_in_mpi_unseen(const json_t *process);

/* Whether the thread waits for a thread, a future or a child to finish, and not for its output. */
bool wait_kind_for_an_end(const json_t *thread);

/* Whether it is a main thread that has left the script, and waits for the other threads. */
bool wait_kind_at_exit(const json_t *thread);

/* Whether all that a busy process does is spin until other ranks come. */
bool wait_kind_for_ranks(const json_t *process);
