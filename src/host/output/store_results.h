/* store_results: stores what an attempt's script wrote, and only then clears away the local
 * copies. */
#pragma once

#include "host/attempt/attempt.h"
#include "spec/events.h"

/* These go up side by side, so that a dead store costs one timeout and holds up no other. */
enum result_part {
    RESULT_CHECKPOINTS,
    RESULT_TENSORBOARD,
    RESULT_TENSORS,
    RESULT_FOLDERS, /* see output_folders.h */
    RESULT_MODEL,
    RESULT_OUTPUT,
    RESULT_PARTS,
};

/* Call just before the script starts. From then on the folder may hold the only copy of work. */
bool store_results_mark_unstored(const struct attempt *attempt, struct error *err);

/* Removes what was restored for a script that never started. */
void store_results_discard(const struct attempt *attempt);

/* Workers call these. */
struct store_results_hooks {
    /* Blocks until an earlier attempt's archives cannot replace this one's. */
    void (*await_archives)(struct progress *progress, void *arg);
    /* Called once the next attempt may start, if it is not NULL. That one then has to wait for the
     * mark LAYOUT_FLUSHED before it stores checkpoints, and for this process before all else. */
    void (*on_release)(void *arg);
    void *arg;
};

/* Blocks. `hooks` may be NULL. Reads the outcome's kind, and sets its `model_stored` and
 * `store_failure`. An empty model does not count as stored.
 *
 * Of several hosts, the first only flushes its mirrors here. Each other one stores its model and
 * output as parts, in a folder of its name, and `model_stored` says that both are there. */
void store_results(struct attempt *attempt, const struct mirror_ending *ending,
                   const struct store_results_hooks *hooks, struct progress progress[RESULT_PARTS],
                   struct outcome *outcome);

/* Blocks. On the first of several hosts, after store_results and with the same outcome: stores its
 * model and output together with the parts of the `stored` hosts, in that order. The parts of any
 * other host stay where they are. */
void store_results_merge(struct attempt *attempt, const struct strv *stored,
                         struct progress progress[RESULT_PARTS], struct outcome *outcome);
