/* growth_limit: slows the growth of a very large metric file, and still keeps the latest points.
 * Pure.
 *
 * Of each series and rank, a stretch of time keeps the first and last point, the lowest, the
 * highest, and the first that is not finite. Stretches lengthen as the file grows, so that it grows
 * with the logarithm of the job's time. */
#pragma once

#include "base/map.h"
#include "base/units.h"
#include "observe/metrics/points.h"

#define GROWTH_LIMIT_FROM_BYTES GIB

/* All zeros to begin with. */
struct growth_limit {
    struct map series; /* those of the open stretch */
    int64_t began_ms;
    int64_t arrivals;
};

/* Replaces `points` with those that are to be stored now, in a file of `file_bytes`. Returns
 * whether it is rationing. */
bool growth_limit_apply(struct growth_limit *limit, struct points *points, int64_t file_bytes,
                        int64_t now_ms);

/* Ends the stretch, and adds the points that were held back, in their order. Frees all else. */
void growth_limit_release(struct growth_limit *limit, struct points *out);
