#include "observe/rules/loss_checks.h"

#include <inttypes.h>
#include <math.h>

/* A loss that may still be falling like step^-SLOW_POWER is given the benefit of the doubt. */
#define SLOW_POWER 0.06
/* Nor does any noise explain a fall of this share over a whole run. */
#define CLEAR_FALL 0.15

/* Early in a long run every loss looks level, and there are hundreds of looks. */
#define MANY_LOOKS 1.5

/* A stretch is at least this part of the run so far, so that a long run may have long pauses. */
enum { LEVEL_PART = 4, RISE_PART = 8 };

static double mean_of(const struct loss_curve_bin *bin)
{
    return bin->sum / (double)bin->count;
}

/* The last 1/`part` of a curve's full bins. */
struct stretch {
    struct loss_curve_fit fit;
    double first_half; /* means */
    double second_half;
    int64_t steps;
    int64_t last_step;
};

static bool find_stretch(const struct rule_config *rule, const struct loss_curve *curve,
                         size_t part, struct stretch *ret_stretch)
{
    size_t end = curve->bins.len;
    end -= end > 0 && curve->bins.items[end - 1].count < curve->per_bin;
    size_t count = end / part;
    if (count < LOSS_CURVE_MIN_FIT) {
        return false;
    }
    const struct loss_curve_bin *bins = curve->bins.items + end - count;
    struct stretch stretch = {.last_step = bins[count - 1].step};
    stretch.steps = stretch.last_step - bins[0].step;
    stretch.steps += stretch.steps / (int64_t)(count - 1);
    double values[LOSS_CURVE_MAX_BINS];
    for (size_t i = 0; i < count; i++) {
        values[i] = mean_of(&bins[i]);
    }
    size_t half = count / 2;
    for (size_t i = 0; i < half; i++) {
        stretch.first_half += values[i] / (double)half;
        stretch.second_half += values[count - 1 - i] / (double)half;
    }
    stretch.fit = loss_curve_fit(values, count);
    *ret_stretch = stretch;
    return stretch.steps >= rule->num_steps;
}

static bool is_not_decreasing(const struct rule_config *rule, const struct stretch *stretch,
                              size_t part, bool final)
{
    const struct loss_curve_fit *fit = &stretch->fit;
    double level = fabs(fit->mean);
    double doubt = fit->fall_doubt * (final ? 1 : MANY_LOOKS);
    double at_most = fit->fall + doubt;
    if (part > LEVEL_PART) {
        return -at_most > level * rule->increase_threshold_percent / 100;
    }
    double wanted = level * rule->diff_percent / 100;
    if (final && part == 1) {
        /* It is now for the loss to show that it has fallen. */
        return fit->fall <= wanted + fmin(doubt, level * CLEAR_FALL);
    }
    double slow = level * SLOW_POWER * (part == 1 ? 2 : log((double)part / (double)(part - 1)));
    double at_pace = wanted * (double)stretch->steps / (double)MAX(rule->num_steps, 1);
    return fit->fall <= wanted + fit->fall_doubt / 2 &&
           at_most <= fmax(wanted, final ? slow : fmin(slow, at_pace));
}

static enum loss_check say_not_finite(const struct checked_loss *loss, struct buf *seen)
{
    int64_t count = loss->curve.not_finite;
    buf_printf(seen, "%s has been NaN or infinite for %" PRId64 " value%s", loss->name, count,
               count == 1 ? "" : "s");
    return LOSS_CHECKS_PRESENT;
}

enum loss_check loss_checks_not_decreasing(const struct rule_config *rule,
                                           const struct checked_loss *loss, bool final,
                                           struct buf *seen)
{
    const struct loss_curve *curve = &loss->curve;
    if (curve->not_finite > (final ? 0 : rule->num_steps)) {
        return say_not_finite(loss, seen);
    }
    enum loss_check symptom = LOSS_CHECKS_UNKNOWN;
    struct stretch stretch;
    for (size_t part = 1; part <= RISE_PART && find_stretch(rule, curve, part, &stretch);
         part *= 2) {
        if (is_not_decreasing(rule, &stretch, part, final)) {
            buf_printf(seen,
                       "%s is not decreasing: in the %" PRId64 " steps up to step %" PRId64
                       " its mean went from %.4g to %.4g",
                       loss->name, stretch.steps, stretch.last_step, stretch.first_half,
                       stretch.second_half);
            return LOSS_CHECKS_PRESENT;
        }
        symptom = LOSS_CHECKS_ABSENT;
    }
    return symptom;
}

/* An evaluation is the validation values between two of training, with the training values since
 * the evaluation before. They are matched by time, since the two often count steps differently. */
struct evaluations {
    double training[LOSS_CURVE_MAX_BINS];
    double validation[LOSS_CURVE_MAX_BINS];
    size_t count;
    int64_t last_step; /* of training, if there is any */
};

static void add_bin(struct loss_curve_bin *total, const struct loss_curve_bin *bin)
{
    total->sum += bin->sum;
    total->count += bin->count;
    total->step = bin->step;
}

static void match(struct evaluations *out, const struct loss_curve *training,
                  const struct loss_curve *validation, int64_t from_step, bool final)
{
    const struct loss_curve_bin *trained = training->bins.items;
    const struct loss_curve_bin *tested = validation->bins.items;
    size_t t = 0;
    size_t v = 0;
    while (v < validation->bins.len) {
        struct loss_curve_bin before = {0};
        struct loss_curve_bin after = {0};
        while (t < training->bins.len && !loss_curve_bin_is_later(&trained[t], &tested[v])) {
            add_bin(&before, &trained[t++]);
        }
        bool open = t == training->bins.len;
        while (v < validation->bins.len &&
               (open || loss_curve_bin_is_later(&trained[t], &tested[v]))) {
            add_bin(&after, &tested[v++]);
        }
        if (before.count > 0 && before.step >= from_step && (final || !open)) {
            out->training[out->count] = mean_of(&before);
            out->validation[out->count++] = mean_of(&after);
            out->last_step = before.step;
        }
    }
}

/* (b - a) / a, but bounded, and as noisy upwards as downwards. */
static double gap(double a, double b)
{
    return a == b ? 0 : (b - a) / (fabs(a) + fabs(b));
}

enum loss_check loss_checks_overfit(const struct rule_config *rule,
                                    const struct checked_loss *training,
                                    const struct checked_loss *validation, bool final,
                                    struct buf *seen)
{
    struct evaluations all = {0};
    match(&all, &training->curve, &validation->curve, rule->start_step, final);
    size_t least = (size_t)MAX(rule->patience, LOSS_CURVE_MIN_FIT);
    const struct loss_curve *trained = &training->curve;
    if (validation->curve.not_finite >= (int64_t)least && trained->not_finite == 0 &&
        trained->bins.len > 0 &&
        trained->bins.items[trained->bins.len - 1].step >= rule->start_step) {
        return say_not_finite(validation, seen);
    }
    if (all.count < least) {
        return LOSS_CHECKS_UNKNOWN;
    }
    double limit = gap(1, 1 + rule->ratio_threshold);
    double gaps[LOSS_CURVE_MAX_BINS];
    size_t in_a_row = 0;
    for (size_t i = 0; i < all.count; i++) {
        gaps[i] = gap(all.training[i], all.validation[i]);
        in_a_row = gaps[i] > limit ? in_a_row + 1 : 0;
    }
    if (in_a_row < (size_t)MAX(rule->patience, 1)) {
        return LOSS_CHECKS_ABSENT;
    }
    for (size_t count = MAX(least, all.count / RISE_PART); count <= all.count;
         count += 1 + count / 4) {
        struct loss_curve_fit fit = loss_curve_fit(gaps + all.count - count, count);
        if (fit.mean - fit.mean_doubt > limit) {
            double low = loss_curve_fit(all.training + all.count - count, count).mean;
            double high = loss_curve_fit(all.validation + all.count - count, count).mean;
            buf_printf(seen,
                       "%s averaged %.4g against %.4g for %s in the %zu evaluations up to step "
                       "%" PRId64 ", over the %g%% more that is allowed",
                       validation->name, high, low, training->name, count, all.last_step,
                       rule->ratio_threshold * 100);
            return LOSS_CHECKS_PRESENT;
        }
    }
    return LOSS_CHECKS_ABSENT;
}

/* The last value that was better than the one before it by `delta`. */
static size_t last_optimum(const double *values, size_t count, double delta)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++) {
        best = values[i] < values[best] - delta ? i : best;
    }
    return best;
}

/* Noise makes lucky optima, so the values since then must also show that they are not falling. */
static bool has_ceased(const char *name, const double *values, size_t count, int64_t patience,
                       double delta, struct buf *seen)
{
    size_t best = last_optimum(values, count, delta);
    size_t since = count - 1 - best;
    if (since < (size_t)MAX(patience, LOSS_CURVE_MIN_FIT)) {
        return false;
    }
    struct loss_curve_fit fit = loss_curve_fit(values + best + 1, since);
    double at_most = fit.fall + fit.fall_doubt;
    bool rising = at_most < -delta && since >= count / RISE_PART;
    if (!rising && !(at_most <= delta && since >= count / LEVEL_PART)) {
        return false;
    }
    buf_printf(seen, "%s has not improved by %g on %.4g for %zu evaluations, and is now %.4g", name,
               delta, values[best], since, values[count - 1]);
    return true;
}

enum loss_check loss_checks_overtraining(const struct rule_config *rule,
                                         const struct checked_loss *training,
                                         const struct checked_loss *validation, bool final,
                                         struct buf *seen)
{
    if (validation->curve.not_finite >= MAX(rule->patience_validation, LOSS_CURVE_MIN_FIT)) {
        return say_not_finite(validation, seen);
    }
    struct evaluations all = {0};
    if (training) {
        match(&all, &training->curve, &validation->curve, 0, final);
    } else {
        VEC_EACH(bin, &validation->curve.bins) {
            all.validation[all.count++] = mean_of(bin);
        }
    }
    if (all.count < LOSS_CURVE_MIN_FIT) {
        return LOSS_CHECKS_UNKNOWN;
    }
    size_t since = all.count - 1 - last_optimum(all.validation, all.count, rule->delta);
    bool present = has_ceased(validation->name, all.validation, all.count,
                              rule->patience_validation, rule->delta, seen) ||
                   (training && since >= (size_t)rule->patience_train &&
                    has_ceased(training->name, all.training, all.count, rule->patience_train,
                               rule->delta, seen));
    return present ? LOSS_CHECKS_PRESENT : LOSS_CHECKS_ABSENT;
}
