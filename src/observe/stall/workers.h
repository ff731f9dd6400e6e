/* workers: tells the threads and processes that do a job's work from those that only keep it
 * company, such as a tracker's helper, a heartbeat or a monitor. Pure.
 *
 * A task that computes or moves much data for several samples in a row is always a worker. A light
 * task is one if it is the script itself, or if its owner waits for it. It is a helper if its owner
 * or a sibling has worked beside it, because the work then does not depend on it. Any light task
 * is in doubt once another that has done far more of the writing has come to a halt. */
#pragma once

#include "base/json.h"
#include "observe/system/process_activity.h"

/* What the main thread of a Python process is doing. */
enum workers_wait {
    WORKERS_WAIT_OTHER,
    WORKERS_WAIT_INPUT, /* it waits for a pipe or a socket, which may be a child's */
    WORKERS_WAIT_END,   /* it waits for a thread, a future or a child to finish; or nobody knows */
    WORKERS_WAIT_DEAD,  /* it has died of an exception */
};

struct task_ids {
    pid_t *items;
    size_t len;
    size_t capacity;
};

/* A process that has ended while another with the same parent and command went on. */
struct workers_loss {
    pid_t pid;
    pid_t parent;
    uint64_t program;
    int samples_left; /* in which a newcomer is taken for its replacement */
};

typedef enum workers_wait workers_asker(pid_t pid, void *arg);

/* All zeros to begin with. The first group of members describes the last sample. */
struct workers {
    VEC(pid_t) busy; /* the processes in which a worker computed */
    bool computed;   /* one of those did for certain, and did not only queue for a CPU */
    bool moved_data; /* workers did, and more than polling does */
    bool wrote;      /* a worker wrote something, and did not only pass on a child's output */
    bool helper_wrote;
    /* The helpers and doubtful tasks that have written since the workers last did anything. */
    struct task_ids bystanders;
    bool doubtful; /* a task that may or may not be a worker wrote, computed or moved data */
    bool stirred;  /* a worker has worked lightly for a while, or has written to a file */

    bool thread_has_died; /* of an exception; the caller sets it */
    pid_t replaced;       /* the last process that ended and was replaced while its like went on */
    int replacements;
    struct workers_loss loss; /* the last one */
    struct map records;       /* by thread id */
    int64_t births;
};

/* `ask` is called only if the answer matters, and not again until that thread has run. */
void workers_judge(struct workers *workers, const struct process_activity *activity,
                   workers_asker *ask, void *arg);
void workers_done(struct workers *workers);

/* Sets "Bystander" in those processes and threads (stacks.h), so that no report blames them. */
void workers_mark(json_t *processes, const struct task_ids *bystanders);
