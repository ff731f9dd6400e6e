/* queue: decides when a job may start on this machine, and with which GPUs.
 *
 * There is no scheduler to be killed or upgraded. Each keeper waits for its own turn, by the order
 * of the database, and holds a lock for each of its GPUs that all users of the machine see. */
#pragma once

#include "job/record/job.h"

struct queue_place {
    /* What the job could have, and needs. */
    struct strv machine_gpus;
    bool needs_port;

    /* What it holds, once its turn has come. */
    VEC(int) locks;   /* of its GPUs */
    struct strv gpus; /* as CUDA_VISIBLE_DEVICES names them */
    int port_lock;
    struct error port_taken;
};

/* Whether the job waits its turn at all: it has a limit on jobs, asks for GPUs, or may need a
 * fixed port. */
bool queue_applies(const struct spec *spec);

struct queue_answer {
    const char *waits_for; /* NULL if the job may start */
    int64_t ask_again_ms;
};

/* Blocks. For a job that waits its turn; any other's place stays all zeros. */
void queue_join(struct queue_place *place, const struct spec *spec);

/* Warns if the job's turn has come with fewer GPUs than it asks for. */
bool queue_try(struct queue_place *place, const struct job *job, struct queue_answer *ret_answer,
               struct error *err);
void queue_leave(struct queue_place *place);
