/* activity_probe: looks at a job's processes, folders and GPUs, each on a task of its own,
 * so that one that hangs does not blind the others. */
#pragma once

#include "base/clock.h"
#include "base/strv.h"
#include "observe/stall/signs.h"
#include "observe/stall/workers.h"
#include "sys/loop.h"
#include "sys/proctree.h"

#define ACTIVITY_PROBE_TIMEOUT_MS (30 * SECOND_MS)

struct activity_probe_request {
    struct proctree tree; /* taken; with no process, only the folders are looked at */
    bool contained;
    bool spread;          /* the job has several hosts, so MPI waits by polling its sockets */
    bool calm;            /* the job shows progress, so only the processes' counters are read */
    bool crashed;         /* an exception has reached the top of a main thread */
    bool thread_has_died; /* or of another thread */
    int64_t spacing_ms;   /* between two of the costlier looks */
    bool decisive;        /* an alarm hangs on the answer, so they are taken anyway */
};

struct activity_probe_reading {
    struct signs_authors authors; /* its known_ms is when the look was asked for */
    int64_t wrote_ms;             /* when the folders last changed, or a log had news; 0 if never */
    int64_t repeated_ms;          /* when a log last grew without news */
    pid_t replaced;               /* as in workers.h */
    int64_t cost_ms;              /* the CPU time of the last look at the processes */
    bool spinning;                /* the busy processes only wait for each other */
    const char *gpu_trouble;      /* why nvidia-smi gives no answer, or NULL */
    bool folders_hang;
};

typedef void activity_probe_callback(const struct activity_probe_reading *reading, void *arg);

struct activity_probe;

struct activity_probe *activity_probe_new(struct loop *loop, const struct strv *folders,
                                          activity_probe_callback *callback, void *arg);
void activity_probe_free(struct activity_probe *probe);

/* As workers_mark, by the last look. */
void activity_probe_mark(const struct activity_probe *probe, json_t *processes);

/* The callback follows, within that idle timeout whatever hangs. One request at a time. */
void activity_probe_look(struct activity_probe *probe, struct activity_probe_request *request);
