/* predecessor: takes over from the attempt before, whose agents may still be storing its results.
 *
 * A thread of its own waits for them, stores what one that has died has left, and gives this
 * attempt's mirror its seat. So the results of two attempts reach the store in their order. */
#pragma once

#include "host/attempt/attempt.h"
#include "spec/events.h"

struct predecessor;

/* The attempt's mirrors are open. With `is_salvage`, an upload that has failed is tried again. */
struct predecessor *predecessor_start(struct attempt *attempt, bool is_salvage);

/* Call predecessor_await first, for all of it. Accepts NULL. */
void predecessor_free(struct predecessor *predecessor);

/* Whether files on this machine may spare the restore its download. */
bool predecessor_has_files(const struct predecessor *predecessor);

/* Blocks. Restores the checkpoint folder, and starts its mirror. */
bool predecessor_resume(struct predecessor *predecessor, struct progress *progress,
                        struct error *err);

enum predecessor_stage {
    PREDECESSOR_AT_WORK,
    PREDECESSOR_FLUSHED,   /* its checkpoints are stored, or cannot be */
    PREDECESSOR_SUCCEEDED, /* by this attempt, as the prefix's writer */
    PREDECESSOR_OVER,
};

enum predecessor_stage predecessor_stage(const struct predecessor *predecessor);

/* Blocks, for as long as the predecessor's own deadlines allow, and shows its bytes in `progress`.
 * No restore may follow. */
void predecessor_await(struct predecessor *predecessor, enum predecessor_stage stage,
                       struct progress *progress);

/* Whether its checkpoints could not be stored. This attempt's cannot be either, then. */
bool predecessor_has_failed(const struct predecessor *predecessor);

/* Adds that failure, and the model that it has stored, once it is over. */
void predecessor_conclude(const struct predecessor *predecessor, struct outcome *outcome);
