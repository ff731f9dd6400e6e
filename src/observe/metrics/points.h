/* points: carries metric points from the thread that found them to the file. */
#pragma once

#include "base/vec.h"
#include "formats/metricfile.h"

/* Whoever adds them pauses at about this many. */
enum { POINTS_BATCH = 20000 };

/* All zeros is none. It owns the names. */
struct points {
    struct metric_point *items;
    size_t len;
    size_t capacity;
};

static inline void points_add(struct points *points, struct metric_point point)
{
    point.name = xstrdup(point.name);
    VEC_PUSH(points, point);
}

/* Says that values may have been skipped. */
static inline void points_add_gap(struct points *points, int64_t wall_ms)
{
    points_add(points, (struct metric_point){METRIC_GAP, "gap", .wall_ms = wall_ms,
                                             .step = METRIC_NO_STEP, .rank = METRIC_NO_RANK});
}

static inline void points_done(struct points *points)
{
    VEC_EACH(point, points) {
        free((char *)point->name);
    }
    free(points->items);
    *points = (struct points){0};
}
