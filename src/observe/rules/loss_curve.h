/* loss_curve: keeps the history of one loss, in bounded memory, and finds the trend under its
 * noise. Pure. */
#pragma once

#include "base/vec.h"
#include "formats/metricfile.h"

enum { LOSS_CURVE_MAX_BINS = 512, LOSS_CURVE_MIN_FIT = 4 };

/* Consecutive points. The last three members are those of the last of them. */
struct loss_curve_bin {
    double sum;
    int64_t count;
    int64_t step; /* counted, if the points have none */
    int64_t wall_ms;
    int64_t order; /* tells which of two points of one millisecond came first */
};

/* All zeros is an empty one. */
struct loss_curve {
    VEC(struct loss_curve_bin) bins; /* all but the last have `per_bin` points */
    int64_t per_bin;
    int64_t points;
    int64_t look_at;    /* that many */
    int64_t not_finite; /* values in a row at its end, which are in no bin */
    bool has_hole;      /* some value, at its end or before, was not finite */
    int64_t hole_step;  /* that of the first */
    int64_t offset;     /* added to steps, once their counter has started again */
    int attempt;
    int rank; /* the first that printed it, which alone is followed */
};

void loss_curve_done(struct loss_curve *curve);

/* Takes in each step once, however many ranks or attempts report it. `arrival` rises from each of a
 * host's points to the next. Returns whether the curve has changed enough for another look. */
bool loss_curve_add(struct loss_curve *curve, const struct metric_point *point, int64_t arrival);

/* Whether `a`, of another curve of the host, ended after `b`. */
bool loss_curve_bin_is_later(const struct loss_curve_bin *a, const struct loss_curve_bin *b);

/* A straight line through values. Each doubt is more than their noise would plausibly explain. */
struct loss_curve_fit {
    double mean;
    double mean_doubt;
    double fall; /* from the first to the last; negative for a rise */
    double fall_doubt;
};

/* For at least LOSS_CURVE_MIN_FIT values. */
struct loss_curve_fit loss_curve_fit(const double *values, size_t count);
