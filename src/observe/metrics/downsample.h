/* downsample: picks fewer points for a chart, without losing what a reader is looking for. Pure. */
#pragma once

#include <stddef.h>

enum { DOWNSAMPLE_MIN_LIMIT = 5 };

/* Chooses at most `limit` of `count` values, which lie `stride` bytes apart from `values` on: the
 * first, the last, and of each stretch between the lowest, the highest and the first that is not
 * finite. Writes their indexes to `ret_kept`, ascending, and returns how many. `limit` is at least
 * DOWNSAMPLE_MIN_LIMIT. Stretches are equal in count, so choosing again among the chosen and newer
 * values leaves the older ones ever sparser. */
size_t downsample_choose(const double *values, size_t stride, size_t count, size_t limit,
                         size_t *ret_kept);
