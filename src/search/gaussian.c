#include "search/gaussian.h"

#include <math.h>
#include <string.h>

#include "search/cholesky.h"
#include "search/climb.h"

/* The costs are cubic, so only some samples are used, and fewer to choose the settings. */
enum { MODEL_SAMPLES = 256, FIT_SAMPLES = 110, FIT_STEPS = 24 };

/* The settings are logarithms: of each range's length scale, and last of the noise's share of the
 * variance. Their priors are normal. */
#define LENGTH_PRIOR_MEAN log(0.4)
#define LENGTH_PRIOR_DEVIATION 1.0
#define LEAST_LENGTH 0.01
#define MOST_LENGTH 100
#define NOISE_PRIOR_MEAN log(1e-4)
#define NOISE_PRIOR_DEVIATION 4.0
#define LEAST_NOISE 1e-10
#define MOST_NOISE 2
#define TINY 1e-300

/* A warp takes the logarithm of a loss's distance from the best, plus one of these times the
 * median distance. The first is all but linear. */
static const double warp_offsets[] = {1000, 10, 3, 1, 0.3, 0.1};

struct gaussian {
    const struct space *space;
    size_t dims;
    size_t count;
    const double **points;
    double *distances; /* of the losses from the best, over the median of those */

    double *weights; /* by range: the inverse square of its length scale */
    double noise;
    double offset;
    struct cholesky factor;
    double mean;
    double variance;
    double *alpha; /* the inverse of the correlations, times the warped losses less their mean */

    /* Room to work in. */
    double *row;
    double *row_slopes;
    double *pair_slopes;
    double *inverse;
};

static double squared_gap(const struct gaussian *model, size_t dim, const double *a,
                          const double *b)
{
    double gap = a[dim] - b[dim];
    return model->space->ranges.items[dim].type == RANGE_CHOICE ? gap != 0 : gap * gap;
}

/* Fills `row` with the correlations of a point with the model's first `count`, and `slopes` with
 * their derivatives by the squared distance. */
static void correlate(const struct gaussian *model, const double *point, size_t count, double *row,
                      double *slopes)
{
    for (size_t i = 0; i < count; i++) {
        double squared = 0;
        for (size_t dim = 0; dim < model->dims; dim++) {
            squared += model->weights[dim] * squared_gap(model, dim, point, model->points[i]);
        }
        double reach = sqrt(5 * squared);
        double decay = exp(-reach);
        row[i] = (1 + reach + reach * reach / 3) * decay;
        slopes[i] = -5.0 / 6 * (1 + reach) * decay;
    }
}

static void add_row(struct gaussian *model, double noise)
{
    size_t last = model->factor.len;
    correlate(model, model->points[last], last, model->row,
              model->pair_slopes + last * model->factor.capacity);
    model->row[last] = 1 + noise;
    cholesky_add(&model->factor, model->row, LEAST_NOISE);
}

static void apply_settings(struct gaussian *model, const double *settings)
{
    for (size_t dim = 0; dim < model->dims; dim++) {
        model->weights[dim] = exp(-2 * settings[dim]);
    }
    model->noise = exp(settings[model->dims]);
    for (model->factor.len = 0; model->factor.len < model->count;) {
        add_row(model, model->noise);
    }
}

/* Sets the mean and the variance that are most likely under the model's warp, and leaves alpha half
 * solved. `ones` is a vector of ones after cholesky_forward. Returns the part of the log likelihood
 * that depends on the warp. */
static double apply_warp(struct gaussian *model, const double *ones)
{
    size_t count = model->count;
    double log_stretch = 0;
    for (size_t i = 0; i < count; i++) {
        model->alpha[i] = log1p(model->distances[i] / model->offset);
        log_stretch -= model->alpha[i] + log(model->offset);
    }
    cholesky_forward(&model->factor, model->alpha);
    model->mean = cholesky_dot(ones, model->alpha, count) / cholesky_dot(ones, ones, count);
    for (size_t i = 0; i < count; i++) {
        model->alpha[i] -= model->mean * ones[i];
    }
    model->variance = fmax(cholesky_dot(model->alpha, model->alpha, count) / (double)count, TINY);
    return log_stretch - (double)count / 2 * log(model->variance);
}

/* Takes the most likely warp, and returns the log likelihood. */
static double solve(struct gaussian *model)
{
    double *ones = model->row;
    for (size_t i = 0; i < model->count; i++) {
        ones[i] = 1;
    }
    cholesky_forward(&model->factor, ones);
    double highest = -INFINITY;
    double chosen = warp_offsets[0];
    for (size_t i = 0; i < ARRAY_LEN(warp_offsets); i++) {
        model->offset = warp_offsets[i];
        double likelihood = apply_warp(model, ones);
        chosen = likelihood > highest ? model->offset : chosen;
        highest = fmax(highest, likelihood);
    }
    model->offset = chosen;
    apply_warp(model, ones);
    cholesky_back(&model->factor, model->alpha);
    return highest - cholesky_log_determinant(&model->factor) / 2;
}

static void find_gradient(struct gaussian *model, double *gradient)
{
    memset(gradient, 0, (model->dims + 1) * sizeof(double));
    cholesky_invert(&model->factor, model->inverse);
    for (size_t i = 0; i < model->count; i++) {
        const double *inverse = model->inverse + i * model->factor.capacity;
        const double *slopes = model->pair_slopes + i * model->factor.capacity;
        double scaled = model->alpha[i] / model->variance;
        for (size_t j = 0; j < i; j++) {
            double pull = (scaled * model->alpha[j] - inverse[j]) * slopes[j];
            for (size_t dim = 0; dim < model->dims; dim++) {
                gradient[dim] += pull * squared_gap(model, dim, model->points[i], model->points[j]);
            }
        }
        gradient[model->dims] += (scaled * model->alpha[i] - inverse[i]) * model->noise / 2;
    }
    for (size_t dim = 0; dim < model->dims; dim++) {
        gradient[dim] *= -2 * model->weights[dim];
    }
}

/* Points lie further apart in a space of more ranges. */
static double prior_mean(const struct gaussian *model, size_t setting)
{
    return setting == model->dims ? NOISE_PRIOR_MEAN
                                  : LENGTH_PRIOR_MEAN + log((double)model->dims) / 2;
}

static double log_posterior(const double *settings, double *gradient, void *arg)
{
    struct gaussian *model = arg;
    apply_settings(model, settings);
    double height = solve(model);
    find_gradient(model, gradient);
    for (size_t i = 0; i <= model->dims; i++) {
        double deviation = i == model->dims ? NOISE_PRIOR_DEVIATION : LENGTH_PRIOR_DEVIATION;
        double off = (settings[i] - prior_mean(model, i)) / deviation;
        height -= off * off / 2;
        gradient[i] -= off / deviation;
    }
    return height;
}

/* Takes up to `limit` samples: the best for one half, and an even pick of the rest. */
static void take_samples(struct gaussian *model, const struct gaussian_sample *samples,
                         size_t count, size_t limit)
{
    size_t middle = count / 2;
    while (middle + 1 < count && samples[middle].loss == samples->loss) {
        middle++;
    }
    double unit = fmax(samples[middle].loss / 2 - samples->loss / 2, TINY);
    size_t best = limit / 2;
    model->count = MIN(count, limit);
    for (size_t i = 0; i < model->count; i++) {
        size_t index = count <= limit || i < best
                           ? i
                           : best + (i - best) * (count - best - 1) / (limit - best - 1);
        model->points[i] = samples[index].point;
        model->distances[i] = fmin((samples[index].loss / 2 - samples->loss / 2) / unit, 1 / TINY);
    }
}

static struct gaussian *gaussian_new(const struct space *space, size_t capacity)
{
    struct gaussian *model = xmalloc(sizeof(*model));
    *model = (struct gaussian){
        .space = space,
        .dims = space->ranges.len,
        .points = xcalloc(capacity, sizeof(*model->points)),
        .distances = xcalloc(capacity, sizeof(double)),
        .weights = xcalloc(space->ranges.len, sizeof(double)),
        .factor = cholesky_new(capacity),
        .alpha = xcalloc(capacity, sizeof(double)),
        .row = xcalloc(capacity, sizeof(double)),
        .row_slopes = xcalloc(capacity, sizeof(double)),
        .pair_slopes = xcalloc(capacity * capacity, sizeof(double)),
        .inverse = xcalloc(capacity * capacity, sizeof(double)),
    };
    return model;
}

void gaussian_free(struct gaussian *model)
{
    if (!model) {
        return;
    }
    free(model->points);
    free(model->distances);
    free(model->weights);
    cholesky_done(&model->factor);
    free(model->alpha);
    free(model->row);
    free(model->row_slopes);
    free(model->pair_slopes);
    free(model->inverse);
    free(model);
}

struct gaussian *gaussian_fit(const struct space *space, const struct gaussian_sample *samples,
                              size_t count, size_t pending)
{
    struct gaussian *model = gaussian_new(space, MIN(count, MODEL_SAMPLES) + pending);
    size_t len = model->dims + 1;
    SCOPED(freep) double *settings = xcalloc(3 * len, sizeof(double));
    double *least = settings + len;
    double *most = least + len;
    for (size_t i = 0; i < len; i++) {
        settings[i] = prior_mean(model, i);
        least[i] = log(i == model->dims ? LEAST_NOISE : LEAST_LENGTH);
        most[i] = log(i == model->dims ? MOST_NOISE : MOST_LENGTH);
    }
    take_samples(model, samples, count, FIT_SAMPLES);
    climb(&(struct climb){len, least, most, 0.4, FIT_STEPS, log_posterior, model}, settings);
    take_samples(model, samples, count, MODEL_SAMPLES);
    apply_settings(model, settings);
    solve(model);
    return model;
}

/* Such a sample changes no mean, so its alpha is 0. */
void gaussian_assume(struct gaussian *model, const double *point)
{
    model->points[model->count++] = point;
    add_row(model, LEAST_NOISE);
}

struct gaussian_belief gaussian_predict(struct gaussian *model, const double *point,
                                        struct gaussian_belief *slopes)
{
    double *row = model->row;
    correlate(model, point, model->count, row, model->row_slopes);
    double mean = model->mean + cholesky_dot(row, model->alpha, model->count);
    cholesky_forward(&model->factor, row);
    double unexplained = fmax(1 - cholesky_dot(row, row, model->count), LEAST_NOISE / 100);
    const struct gaussian_belief belief = {mean, sqrt(model->variance * unexplained)};
    if (!slopes) {
        return belief;
    }
    cholesky_back(&model->factor, row);
    for (size_t dim = 0; dim < model->dims; dim++) {
        struct gaussian_belief sum = {0};
        bool is_smooth = model->space->ranges.items[dim].type != RANGE_CHOICE;
        for (size_t i = 0; is_smooth && i < model->count; i++) {
            double slope = model->row_slopes[i] * (point[dim] - model->points[i][dim]);
            sum.mean += slope * model->alpha[i];
            sum.deviation -= slope * row[i];
        }
        slopes[dim].mean = 2 * model->weights[dim] * sum.mean;
        slopes[dim].deviation =
            2 * model->weights[dim] * sum.deviation * model->variance / belief.deviation;
    }
    return belief;
}
