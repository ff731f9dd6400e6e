#include "search/early_stop.h"

#include <math.h>

enum { REDUCTION = 3 };

static double loss_of(const struct early_stop *stop, double value)
{
    return isfinite(value) ? stop->sign * value : INFINITY;
}

static int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *numbers, size_t count)
{
    qsort(numbers, count, sizeof(*numbers), compare_numbers);
    return numbers[(count - 1) / 2] / 2 + numbers[count / 2] / 2;
}

static bool is_below_median(const struct early_stop *stop, const struct curve *curve,
                            int64_t judged_step, const struct early_stop_trial *trials,
                            size_t count)
{
    const struct curve_point *own = &curve->kept.items[curve->kept.len - 1];
    SCOPED(freep) double *means = xcalloc(count + 1, sizeof(double));
    size_t found = 0;
    for (size_t i = 0; own->step > judged_step && i < count; i++) {
        const struct curve_point *other = curve_at(trials[i].curve, own->step);
        if (other && other != own) {
            means[found++] = loss_of(stop, other->mean);
        }
    }
    return found > 0 && loss_of(stop, own->value) > median(means, found);
}

static const struct early_stop_trial *
best_whole(const struct early_stop *stop, const struct early_stop_trial *trials, size_t count)
{
    const struct early_stop_trial *best = NULL;
    for (size_t i = 0; i < count; i++) {
        double loss = loss_of(stop, trials[i].curve->last.value);
        if (trials[i].is_whole && (!best || loss < loss_of(stop, best->curve->last.value))) {
            best = &trials[i];
        }
    }
    return best;
}

/* The best whole trial may have been a slow starter, and one that is ahead of it goes on too. */
static bool is_outside_best_third(const struct early_stop *stop, const struct curve *curve,
                                  int64_t judged_step, const struct early_stop_trial *trials,
                                  size_t count)
{
    const struct curve_point *own = NULL;
    for (int64_t rung = stop->first_step; curve_at(curve, rung); rung *= REDUCTION) {
        own = curve_at(curve, rung);
    }
    if (!own || own->step <= judged_step) {
        return false;
    }
    const struct early_stop_trial *best = best_whole(stop, trials, count);
    const struct curve_point *leader = best ? curve_at(best->curve, own->step) : NULL;
    if (leader && loss_of(stop, own->value) < loss_of(stop, leader->value)) {
        return false;
    }
    size_t reached = 1;
    size_t better = 0;
    for (size_t i = 0; i < count; i++) {
        const struct curve_point *other = curve_at(trials[i].curve, own->step);
        if (other && other != own) {
            reached++;
            better += loss_of(stop, other->value) < loss_of(stop, own->value);
        }
    }
    return better * REDUCTION >= reached;
}

/* A trial that has come as far as any whole one is about to store its model. */
bool early_stop_is_due(const struct early_stop *stop, const struct curve *curve,
                       int64_t judged_step, const struct early_stop_trial *trials, size_t count)
{
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        longest = trials[i].is_whole ? MAX(longest, trials[i].curve->last.step) : longest;
    }
    if (stop->rule == EARLY_STOP_OFF || curve->kept.len == 0 ||
        curve->last.step >= stop->last_step || curve->last.step == (longest ?: stop->usual_steps)) {
        return false;
    }
    return (stop->rule == EARLY_STOP_MEDIAN ? is_below_median : is_outside_best_third)(
        stop, curve, judged_step, trials, count);
}

/* It is taken to gain what the whole trials gained from that step on, but not to beat the best. A
 * loss that stays above 0 falls by a factor, and any other by an amount. */
double early_stop_extend(const struct early_stop *stop, const struct curve *curve,
                         const struct early_stop_trial *trials, size_t count)
{
    double loss = loss_of(stop, curve->last.value);
    const struct early_stop_trial *best = best_whole(stop, trials, count);
    double least = best ? loss_of(stop, best->curve->last.value) : loss;
    SCOPED(freep) double *outcomes = xcalloc(count + 1, sizeof(double));
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const struct curve *other = trials[i].curve;
        const struct curve_point *then =
            trials[i].is_whole ? curve_at(other, curve->last.step) : NULL;
        if (!then) {
            continue;
        }
        double from = loss_of(stop, then->value);
        double to = loss_of(stop, other->last.value);
        double outcome = least > 0 && loss > 0 && from > 0 ? loss / from * to : loss - from + to;
        if (isfinite(from) && isfinite(outcome)) {
            outcomes[found++] = outcome;
        }
    }
    return found > 0 ? fmax(median(outcomes, found), least) : loss;
}
