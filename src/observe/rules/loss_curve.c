#include "observe/rules/loss_curve.h"

#include <math.h>

/* Each look is a chance of a false alarm, so a long curve is looked at only as it grows by this
 * fraction. Neighbouring values are often alike, so a fit is through the means of a few blocks. */
enum { LOOK_FRACTION = 32, FIT_BLOCKS = 16 };

/* Standard errors in a doubt. It rises for few blocks, as Student's t does. */
#define DOUBT_ERRORS 4.0
#define FEW_BLOCKS 6.0

void loss_curve_done(struct loss_curve *curve)
{
    free(curve->bins.items);
    *curve = (struct loss_curve){0};
}

static struct loss_curve_bin *last_bin(const struct loss_curve *curve)
{
    return curve->bins.len > 0 ? &curve->bins.items[curve->bins.len - 1] : NULL;
}

/* An attempt goes on from a checkpoint. Without steps there is no telling from which. */
static void begin_attempt(struct loss_curve *curve, const struct metric_point *point)
{
    int64_t from = curve->offset > 0 ? METRIC_NO_STEP : point->step;
    while (curve->bins.len > 0 && last_bin(curve)->step >= from) {
        curve->points -= curve->bins.items[--curve->bins.len].count;
    }
    curve->per_bin = curve->bins.len > 0 ? curve->per_bin : 1;
    curve->has_hole &= curve->hole_step < from;
    curve->look_at = curve->not_finite = curve->offset = 0;
    curve->attempt = point->attempt;
    curve->rank = METRIC_NO_RANK;
}

/* Returns false for a step that is there already. A counter that starts again, as one of batches
 * does in each epoch, is told from another rank's late file by the time. A writer that gives
 * no step has 0 throughout, and is told from ranks that share a first loss by the value. */
static bool place(struct loss_curve *curve, const struct metric_point *point, int64_t *ret_step)
{
    const struct loss_curve_bin *last = last_bin(curve);
    int64_t step = MIN(MAX(point->step, 0), INT64_MAX / 4);
    if (last && step + curve->offset <= last->step) {
        bool shared = point->step == 0 && last->step == 0 && point->value == last->sum;
        if (shared || point->wall_ms < last->wall_ms || 2 * step > last->step - curve->offset ||
            last->step > INT64_MAX / 4) {
            return false;
        }
        curve->offset = last->step + 1;
    }
    *ret_step = step + curve->offset;
    return true;
}

static void halve(struct loss_curve *curve)
{
    struct loss_curve_bin *bins = curve->bins.items;
    curve->bins.len /= 2;
    curve->per_bin *= 2;
    for (size_t i = 0; i < curve->bins.len; i++) {
        struct loss_curve_bin both = bins[2 * i + 1];
        both.sum += bins[2 * i].sum;
        both.count += bins[2 * i].count;
        bins[i] = both;
    }
}

bool loss_curve_add(struct loss_curve *curve, const struct metric_point *point, int64_t arrival)
{
    if (point->attempt != curve->attempt || curve->per_bin == 0) {
        begin_attempt(curve, point);
    }
    curve->rank = curve->rank == METRIC_NO_RANK ? point->rank : curve->rank;
    int64_t step;
    if (point->rank != curve->rank || !place(curve, point, &step)) {
        return false;
    }
    curve->not_finite = isfinite(point->value) ? 0 : curve->not_finite + 1;
    if (curve->not_finite > 0) {
        curve->hole_step = TAKE_AND_SET(curve->has_hole, true) ? curve->hole_step : step;
        return true;
    }
    if (curve->bins.len == 0 || last_bin(curve)->count >= curve->per_bin) {
        if (curve->bins.len == LOSS_CURVE_MAX_BINS) {
            halve(curve);
        }
        VEC_PUSH(&curve->bins, (struct loss_curve_bin){0});
    }
    struct loss_curve_bin *bin = &curve->bins.items[curve->bins.len - 1];
    *bin = (struct loss_curve_bin){bin->sum + point->value, bin->count + 1, step, point->wall_ms,
                                   point->step == METRIC_NO_STEP ? arrival : step};
    if (++curve->points < curve->look_at || bin->count < curve->per_bin) {
        return false;
    }
    curve->look_at = curve->points + curve->points / LOOK_FRACTION;
    return true;
}

bool loss_curve_bin_is_later(const struct loss_curve_bin *a, const struct loss_curve_bin *b)
{
    return a->wall_ms != b->wall_ms ? a->wall_ms > b->wall_ms : a->order > b->order;
}

struct loss_curve_fit loss_curve_fit(const double *values, size_t count)
{
    size_t blocks = MIN(count, FIT_BLOCKS);
    double x[FIT_BLOCKS] = {0}; /* from 0 at the first value to 1 at the last */
    double y[FIT_BLOCKS] = {0};
    double mean_x = 0;
    double mean_y = 0;
    for (size_t block = 0; block < blocks; block++) {
        size_t from = block * count / blocks;
        size_t to = (block + 1) * count / blocks;
        for (size_t i = from; i < to; i++) {
            y[block] += values[i] / (double)(to - from);
        }
        x[block] = (double)(from + to - 1) / (double)(2 * (count - 1));
        mean_x += x[block] / (double)blocks;
        mean_y += y[block] / (double)blocks;
    }
    double xx = 0;
    double xy = 0;
    double yy = 0;
    for (size_t block = 0; block < blocks; block++) {
        xx += (x[block] - mean_x) * (x[block] - mean_x);
        xy += (x[block] - mean_x) * (y[block] - mean_y);
        yy += (y[block] - mean_y) * (y[block] - mean_y);
    }
    double freedom = (double)blocks - 2;
    double noise = sqrt(fmax(yy - xy * xy / xx, 0) / freedom);
    double doubt = noise * DOUBT_ERRORS * (1 + pow(FEW_BLOCKS / freedom, 2));
    return (struct loss_curve_fit){mean_y, doubt / sqrt((double)blocks), -xy / xx,
                                   doubt / sqrt(xx)};
}
