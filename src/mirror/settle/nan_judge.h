/* nan_judge: decides whether a save's numbers have stopped being finite. Pure.
 *
 * Each family of files is compared with what it had in the last finite save, so that a constant
 * mask or a few unused values are of no account. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "formats/tensors.h"

struct family_counts {
    uint64_t family;
    struct tensor_counts counts;
};

struct families_counts {
    struct family_counts *items;
    size_t len;
    size_t capacity;
};

/* All zeros before the first save. */
struct nan_judge {
    struct map files; /* the counts of the save that is being added to, by path */
    struct families_counts finite;
    struct families_counts previous;
    int64_t usual_values;     /* of the largest save */
    struct tensor_counts bad; /* what the last save that was judged had, if it was not finite */
    bool is_nan;
};

void nan_judge_done(struct nan_judge *judge);

/* `counts` is NULL for a file that has been deleted. */
void nan_judge_add(struct nan_judge *judge, const char *path, const struct tensor_counts *counts);

/* Takes the files that were added for a finite save, whatever they hold. */
void nan_judge_trust(struct nan_judge *judge);

/* Judges the files that were added. A save with no tensors that could be counted goes by the loss,
 * or else by the save before. Returns why it is not finite, for the caller to free; or NULL. */
char *nan_judge_weigh(struct nan_judge *judge, bool is_loss_nan, bool is_new_save);
