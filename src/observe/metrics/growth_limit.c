#include "observe/metrics/growth_limit.h"

#include <math.h>

#include "base/clock.h"

#define DOUBLING_BYTES (64 * MIB)

enum { MAX_DOUBLINGS = 16, MAX_SERIES = 16 * METRIC_MAX_SERIES };

enum role { LOWEST, HIGHEST, NOT_FINITE, LAST, ROLES };

struct held {
    struct metric_point point;
    int64_t arrival; /* 0 while no point has the role */
};

struct series {
    char *name;
    struct held held[ROLES];
};

static void series_free(void *data)
{
    struct series *series = data;
    free(series->name);
    free(series);
}

static void hold(struct series *series, struct held next)
{
    struct held *held = series->held;
    double value = next.point.value;
    next.point.name = series->name;
    held[LAST] = next;
    if (!isfinite(value)) {
        held[NOT_FINITE] = held[NOT_FINITE].arrival ? held[NOT_FINITE] : next;
        return;
    }
    if (!held[LOWEST].arrival || value < held[LOWEST].point.value) {
        held[LOWEST] = next;
    }
    if (!held[HIGHEST].arrival || value > held[HIGHEST].point.value) {
        held[HIGHEST] = next;
    }
}

static void take(struct growth_limit *limit, const struct metric_point *point, struct points *out)
{
    SCOPED(freep) char *key = xasprintf("%u %d %s", point->source, point->rank, point->name);
    struct series *series = map_get(&limit->series, key);
    if (series) {
        hold(series, (struct held){*point, ++limit->arrivals});
        return;
    }
    points_add(out, *point);
    if (limit->series.len < MAX_SERIES) {
        series = xmalloc(sizeof(*series));
        *series = (struct series){.name = xstrdup(point->name)};
        map_put(&limit->series, key, series);
    }
}

bool growth_limit_apply(struct growth_limit *limit, struct points *points, int64_t file_bytes,
                        int64_t now_ms)
{
    if (file_bytes < GROWTH_LIMIT_FROM_BYTES) {
        return false;
    }
    int64_t doublings = MIN((file_bytes - GROWTH_LIMIT_FROM_BYTES) / DOUBLING_BYTES, MAX_DOUBLINGS);
    struct points kept = {0};
    if (now_ms - limit->began_ms >= (int64_t)SECOND_MS << doublings) {
        growth_limit_release(limit, &kept);
        limit->began_ms = now_ms;
    }
    VEC_EACH(point, points) {
        take(limit, point, &kept);
    }
    points_done(points);
    *points = kept;
    return true;
}

static int compare_arrivals(const void *left, const void *right)
{
    const struct held *a = left;
    const struct held *b = right;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

void growth_limit_release(struct growth_limit *limit, struct points *out)
{
    VEC(struct held) all = {0};
    MAP_EACH(entry, &limit->series) {
        const struct series *series = entry->value;
        for (size_t role = 0; role < ROLES; role++) {
            VEC_PUSH(&all, series->held[role]);
        }
    }
    VEC_SORT(&all, compare_arrivals);
    int64_t previous = 0;
    VEC_EACH(held, &all) {
        if (held->arrival != TAKE_AND_SET(previous, held->arrival)) {
            points_add(out, held->point);
        }
    }
    free(all.items);
    map_done_with(&limit->series, series_free);
}
