/* process_activity: tells whether processes are working, by the kernel's counters. One thread at a
 * time, and not the loop's. */
#pragma once

#include "observe/system/network_activity.h"

/* All zeros to begin with. */
struct process_activity {
    VEC(pid_t) busy; /* those that computed, or would have with a free CPU */
    bool moved_data; /* more than heartbeats and polling do */

    struct map counters; /* at the last sample, by process and by thread */
    struct network_activity traffic;
    int64_t sampled_ms;
};

void process_activity_done(struct process_activity *activity);

/* Sets the first two members, for the time since the last sample. */
void process_activity_sample(struct process_activity *activity, const struct proctree *tree);

/* Whether all that these processes do is ask the kernel for news, over and over, as a rank does
 * that waits in Open MPI. Takes up to two seconds. */
bool process_activity_is_polling(const pid_t *pids, size_t count);

/* Whether a thread that ran for `run_ns` of `elapsed_ns` is computing. Its share is of the time in
 * which it did not queue for a CPU, so the answer is the same on a crowded machine. Pure. */
bool process_activity_is_computing(int64_t run_ns, int64_t queued_ns, int64_t elapsed_ns);
