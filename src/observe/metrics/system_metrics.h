/* system_metrics: measures how much of the machine a job's processes use, as SageMaker's instance
 * metrics do. All of it may block, so none is for the loop's thread. */
#pragma once

#include <sys/types.h>

#include "observe/metrics/points.h"

/* Set the first member as the processes start, and leave the rest zero. */
struct system_metrics {
    int64_t counted_ms;
    int64_t ticks; /* that they had used by then */
    bool fell;     /* the last count was lower than that */
    int64_t memory_due_ms;
};

/* Adds a sample for `root` and all below it, and for the disk that holds `folder`. */
void system_metrics_sample(struct system_metrics *usage, pid_t root, const char *folder,
                           struct points *out);

/* `visible` is as for gpu_activity_measure. */
bool system_metrics_sample_gpus(const char *visible, struct points *out, struct error *err);

/* The time to the next sample: short at first, so that a short job has a chart. Pure. */
int64_t system_metrics_spacing_ms(int64_t elapsed_ms);
