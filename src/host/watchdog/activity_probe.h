/* watch_senses: looks at a silent job's processes, folders and GPUs, each on an errand of its own,
 * so that one that hangs does not blind the others. */
#pragma once

#include "base/clock.h"
#include "base/strv.h"
#include "sys/loop.h"
#include "sys/proctree.h"

#define SENSES_PATIENCE_MS (30 * SECOND_MS)

struct senses_request {
    struct proctree tree; /* taken; with no process, only the folders are looked at */
    bool contained;
    bool spread;        /* the job has several hosts, so MPI waits by polling its sockets */
    bool first;         /* of this silence: what the processes did before is of no interest */
    int64_t spacing_ms; /* between two of the costlier looks */
    bool decisive;      /* an alarm hangs on the answer, so they are taken anyway */
};

struct senses_reading {
    int64_t asked_ms;
    int64_t wrote_ms;        /* when the folders last changed; 0 if never */
    int64_t active_ms;       /* when the job was last seen to work; 0 if never */
    bool spinning;           /* the busy processes only wait for each other */
    const char *gpu_trouble; /* why nvidia-smi gives no answer, or NULL */
    bool folders_hang;
};

typedef void senses_callback(const struct senses_reading *reading, void *arg);

struct senses;

struct senses *senses_new(struct loop *loop, const struct strv *folders, senses_callback *callback,
                          void *arg);
void senses_free(struct senses *senses);

/* The callback follows, within that patience whatever hangs. One request at a time. */
void senses_look(struct senses *senses, struct senses_request *request);
