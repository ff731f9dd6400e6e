/* queue: when a job may start on this machine, and with which GPUs.
 *
 * There is no scheduler to be killed or upgraded. Each keeper waits for its own turn, by the order
 * of the database, and holds a lock for each of its GPUs. */
#pragma once

#include "job/job.h"

#define QUEUE_STATUS "Pending"

/* All zeros until the job's turn has come. */
struct queue_place {
    VEC(int) locks;
    struct strv gpus; /* as CUDA_VISIBLE_DEVICES names them */
};

/* Whether the job waits its turn at all: it has a limit on jobs, or asks for GPUs. */
bool queue_applies(const struct spec *spec);

/* The GPUs that jobs may have: those of CUDA_VISIBLE_DEVICES if it is set, else all. Blocks. */
void queue_machine_gpus(struct strv *out);

struct queue_answer {
    const char *waits_for; /* NULL if the job may start */
    int64_t ask_again_ms;
};

bool queue_try(struct queue_place *place, const struct job *job, const struct strv *machine_gpus,
               struct queue_answer *ret_answer, struct error *err);
void queue_leave(struct queue_place *place);
