/* block_match: finds the blocks of stored files in a new one, wherever they have moved to. It knows
 * no file format, and does no I/O but to read the new file, whose errors it returns. */
#pragma once

#include "mirror/upload/block_index.h"
#include "mirror/upload/part_plan.h"

struct new_file {
    struct store_source source;
    int64_t size;
    struct progress *progress; /* is told that the time is not the store's, and can cancel */
};

/* Guesses from samples which file of the index has most of the new one. It gives NULL if none seems
 * to have a quarter. Of a file that is all new, it reads less than a hundredth. The samples are
 * taken near the places that blocks had, and near those plus `growth`. */
bool block_match_guess(const struct block_index *index, const struct new_file *file, int64_t growth,
                       const struct block_sums **ret_base, struct error *err);

/* Adds to an empty `shared` what the file, whose own blocks are `own`, has in common with `base`.
 * A row of blocks that is too short to be a part may be missed. */
bool block_match_all(const struct block_sums *base, const struct new_file *file,
                     const struct block_sums *own, struct shared_ranges *shared, struct error *err);
