/* process_activity: tells what each thread of a job has done, by the kernel's counters. One thread
 * at a time, and not the loop's. */
#pragma once

#include "observe/system/network_activity.h"

struct task_counts {
    int64_t run_ns;
    int64_t queued_ns;
    int64_t writes; /* calls */
    int64_t written_bytes;
    int64_t read_bytes;
    int64_t fetched_bytes; /* from disks and the network */
    int64_t stored_bytes;  /* to them */
};

/* A task is one thread of a Python process, or the whole of any other process, because other
 * runtimes move their work from thread to thread. */
struct task_activity {
    pid_t pid;
    pid_t tid;        /* -pid stands for the threads that came and went unseen */
    pid_t owner;      /* a thread's main thread, or the task that started the process; or 0 */
    uint64_t program; /* is equal for equal command lines */
    bool python;
    bool woke;
    bool computed; /* or would have with a free CPU */
    bool syncing;
    bool wrote_file; /* as far as the kernel tells, which is when a clean page is first changed */
    bool on_call;    /* it has written, and now sleeps until another thread wakes it */
    struct task_counts did;
};

/* All zeros to begin with. */
struct process_activity {
    VEC(struct task_activity) tasks; /* each comes after its owner */
    int64_t elapsed_ms;

    struct map counters; /* at the last sample, by process and by thread */
    struct network_activity traffic;
    int64_t sampled_ms;
};

void process_activity_done(struct process_activity *activity);

/* Sets the first two members, for the time since the last sample. The first sample covers the time
 * from `since_ms`, when the processes were started. */
void process_activity_sample(struct process_activity *activity, const struct proctree *tree,
                             int64_t since_ms);

/* Whether all that these processes do is ask the kernel for news, over and over, as a rank does
 * that waits in Open MPI. Takes up to two seconds. */
bool process_activity_is_polling(const pid_t *pids, size_t count);

/* Whether a thread that ran for `run_ns` of `elapsed_ns` is computing. Its share is of the time in
 * which it did not queue for a CPU, so the answer is the same on a crowded machine. Pure. */
bool process_activity_is_computing(int64_t run_ns, int64_t queued_ns, int64_t elapsed_ns);
