#include "observe/metrics/downsample.h"

#include <assert.h>
#include <math.h>
#include <stdint.h>

enum { KEPT_PER_STRETCH = 3 };

#define NONE SIZE_MAX

struct values {
    const char *first;
    size_t stride;
};

static double value_at(struct values values, size_t index)
{
    return *(const double *)(const void *)(values.first + index * values.stride);
}

static size_t choose_in_stretch(struct values values, size_t from, size_t to, size_t *ret_kept)
{
    size_t lowest = NONE;
    size_t highest = NONE;
    size_t odd = NONE;
    for (size_t i = from; i < to; i++) {
        double value = value_at(values, i);
        if (!isfinite(value)) {
            odd = odd == NONE ? i : odd;
            continue;
        }
        lowest = lowest == NONE || value < value_at(values, lowest) ? i : lowest;
        highest = highest == NONE || value >= value_at(values, highest) ? i : highest;
    }
    size_t kept = 0;
    for (size_t i = from; i < to; i++) {
        if (i == lowest || i == highest || i == odd) {
            ret_kept[kept++] = i;
        }
    }
    return kept;
}

size_t downsample_choose(const double *values, size_t stride, size_t count, size_t limit,
                         size_t *ret_kept)
{
    assert(limit >= DOWNSAMPLE_MIN_LIMIT);
    size_t kept = 0;
    if (count <= limit) {
        for (; kept < count; kept++) {
            ret_kept[kept] = kept;
        }
        return kept;
    }
    size_t inner = count - 2;
    size_t stretches = (limit - 2) / KEPT_PER_STRETCH;
    ret_kept[kept++] = 0;
    for (size_t i = 0; i < stretches; i++) {
        kept += choose_in_stretch((struct values){(const char *)values, stride},
                                  1 + inner * i / stretches, 1 + inner * (i + 1) / stretches,
                                  ret_kept + kept);
    }
    ret_kept[kept++] = count - 1;
    return kept;
}
