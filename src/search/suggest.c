#include "search/suggest.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "search/climb.h"
#include "search/gaussian.h"

enum {
    LEAST_DESIGN = 5, /* trials that are spread out before any is modelled */
    MOST_DESIGN = 20,
    FRESH_TRIES = 64,
    DRAWS = 512,    /* points at which the gain is looked at, before the best are improved */
    CLIMBS = 5,     /* from the best of those */
    FAVOURITES = 3, /* the best trials, around which half of them lie */
    CLIMB_STEPS = 30,
    LISTED_VALUES = 32, /* of a range that has no more, each is tried in turn */
    CONVERGENCE_TRIALS = 10,
};

#define CLIFF 1000
#define SAME_POINT 1e-5
#define CONVERGED_SHARE 0.01

/* A value that all the points under consideration must have. */
struct held_choice {
    bool is_set;
    size_t dim;
    double coordinate;
};

struct search {
    const struct suggest_request *request;
    const struct space *space;
    size_t dims;
    uint64_t random;
    struct gaussian *model;
    double best; /* the lowest mean at any trial */
    struct gaussian_belief *slopes;
    struct held_choice held;
};

static double uniform(uint64_t *random)
{
    return ldexp((double)(random_next(random) >> 11), -53);
}

static void copy_point(const struct search *search, double *to, const double *from)
{
    memcpy(to, from, search->dims * sizeof(double));
}

static bool is_tried(const struct search *search, const double *point)
{
    for (size_t i = 0; i < search->request->count; i++) {
        const double *other = search->request->trials[i].point;
        size_t dim = 0;
        while (dim < search->dims && fabs(point[dim] - other[dim]) < SAME_POINT) {
            dim++;
        }
        if (dim == search->dims) {
            return true;
        }
    }
    return false;
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* The stride visits each point once, and changes all ranges from the start. So a first value that
 * always fails does not look like a script that does. */
static void walk_grid(const struct search *search, uint64_t number, double *point)
{
    uint64_t size = (uint64_t)space_size(search->space);
    uint64_t stride = (uint64_t)((double)size * (sqrt(5) - 1) / 2) ?: 1;
    while (common_divisor(size, stride) != 1) {
        stride++;
    }
    uint64_t index = number * stride % size;
    VEC_EACH(range, &search->space->ranges) {
        uint64_t values = (uint64_t)space_range_size(range);
        *point++ = space_coordinate(range, (double)(index % values));
        index /= values;
    }
}

static void draw(struct search *search, double *point)
{
    for (size_t dim = 0; dim < search->dims; dim++) {
        point[dim] = uniform(&search->random);
    }
    space_snap(search->space, point);
}

/* A small space has few untried points left in the end, which draws may miss. */
static void draw_fresh(struct search *search, double *point)
{
    double size = space_size(search->space);
    bool is_small = size <= 2 * (double)search->request->count;
    draw(search, point);
    for (uint64_t tries = 0; !is_small && tries < FRESH_TRIES && is_tried(search, point); tries++) {
        draw(search, point);
    }
    uint64_t start = random_next(&search->random) % UINT32_MAX;
    for (uint64_t i = 0; is_small && (double)i < size && is_tried(search, point); i++) {
        walk_grid(search, start + i, point);
    }
    if (is_small && is_tried(search, point)) {
        walk_grid(search, search->request->count, point); /* so that all repeat equally often */
    }
}

/* A Latin hypercube: along each range, every one of `size` slices gets one trial. */
static void design(struct search *search, size_t size, double *point)
{
    uint64_t shuffle = search->request->seed;
    for (size_t dim = 0; dim < search->dims; dim++) {
        size_t slices[MOST_DESIGN] = {0};
        for (size_t i = 0; i < size; i++) {
            size_t place = random_next(&shuffle) % (i + 1);
            slices[i] = slices[place];
            slices[place] = i;
        }
        point[dim] =
            ((double)slices[search->request->count] + uniform(&search->random)) / (double)size;
    }
    space_snap(search->space, point);
}

/* The logarithm of the expected improvement, which has a slope even where that is all but 0. */
static double log_gain(const double *point, double *gradient, void *arg)
{
    const struct search *search = arg;
    struct gaussian_belief belief =
        gaussian_predict(search->model, point, gradient ? search->slopes : NULL);
    double z = (search->best - belief.mean) / belief.deviation;
    double log_density = -z * z / 2 - log(2 * M_PI) / 2;
    double chance = erfc(-z / M_SQRT2) / 2;
    double gain = exp(log_density) + z * chance;
    bool is_far = z < -20;
    double by_z = is_far ? -z - 2 / z : chance / gain;
    for (size_t dim = 0; gradient && dim < search->dims; dim++) {
        const struct gaussian_belief *slope = &search->slopes[dim];
        gradient[dim] =
            (slope->deviation - by_z * (slope->mean + z * slope->deviation)) / belief.deviation;
    }
    return log(belief.deviation) + (is_far ? log_density - 2 * log(-z) : log(gain));
}

static double rate(struct search *search, const double *point)
{
    const struct held_choice *held = &search->held;
    bool is_barred = held->is_set && point[held->dim] != held->coordinate;
    return is_barred || is_tried(search, point) ? -INFINITY : log_gain(point, NULL, search);
}

/* Moves `point` along each range of few values to the best of them. Returns its rating. */
static double try_values(struct search *search, double *point)
{
    double highest = rate(search, point);
    for (size_t dim = 0; dim < search->dims; dim++) {
        const struct space_range *range = &search->space->ranges.items[dim];
        double size = space_range_size(range);
        double chosen = point[dim];
        for (int i = 0; size <= LISTED_VALUES && i < size; i++) {
            point[dim] = space_coordinate(range, i);
            double rating = point[dim] == chosen ? highest : rate(search, point);
            chosen = rating > highest ? point[dim] : chosen;
            highest = fmax(highest, rating);
        }
        point[dim] = chosen;
    }
    return highest;
}

/* Whole numbers are first climbed as if they were real, and then held while the rest adapts. */
static double improve(struct search *search, double *point)
{
    SCOPED(freep) double *least = xcalloc(2 * search->dims, sizeof(double));
    double *most = least + search->dims;
    struct climb up = {search->dims, least, most, 0.03, CLIMB_STEPS, log_gain, search};
    bool has_steps = false;
    for (size_t dim = 0; dim < search->dims; dim++) {
        most[dim] = 1;
    }
    climb(&up, point);
    space_snap(search->space, point);
    double rating = try_values(search, point);
    for (size_t dim = 0; dim < search->dims; dim++) {
        if (search->space->ranges.items[dim].type != RANGE_REAL) {
            least[dim] = most[dim] = point[dim];
            has_steps = true;
        }
    }
    if (!has_steps || isfinite(space_size(search->space))) {
        return rating;
    }
    up.first_stride /= 3;
    climb(&up, point);
    return rate(search, point);
}

/* Changes a few ranges, by anything from a hair to their whole length. */
static void draw_near(struct search *search, const double *centre, double *point)
{
    double reach = pow(10, -2 * uniform(&search->random));
    for (size_t dim = 0; dim < search->dims; dim++) {
        bool is_choice = search->space->ranges.items[dim].type == RANGE_CHOICE;
        bool moves = uniform(&search->random) < (is_choice ? 1 : 3) / (double)search->dims;
        double change = (is_choice ? 2 : reach) * (uniform(&search->random) - 0.5);
        point[dim] = centre[dim] + (moves ? change : 0);
    }
    space_snap(search->space, point);
}

/* The draws are dealt into groups, and the best of each is improved. Some groups are of the whole
 * space, so that the slope around the best trial is not the only one that is ever climbed. */
static bool find_most_gain(struct search *search, const struct gaussian_sample *samples,
                           double *point)
{
    SCOPED(freep) double *drawn = xcalloc(2 * search->dims, sizeof(double));
    double *start = drawn + search->dims;
    double highest = -INFINITY;
    for (size_t group = 0; group < CLIMBS; group++) {
        double start_rating = -INFINITY;
        for (size_t i = 0; i < DRAWS / CLIMBS; i++) {
            if (group < FAVOURITES) {
                draw_near(search, samples[group].point, drawn);
            } else {
                draw(search, drawn);
            }
            if (search->held.is_set) {
                drawn[search->held.dim] = search->held.coordinate;
            }
            double rating = rate(search, drawn);
            if (rating > start_rating) {
                start_rating = rating;
                copy_point(search, start, drawn);
            }
        }
        copy_point(search, drawn, start);
        double rating = start_rating > -INFINITY ? improve(search, drawn) : -INFINITY;
        if (fmax(rating, start_rating) > highest) {
            highest = fmax(rating, start_rating);
            copy_point(search, point, rating > start_rating ? drawn : start);
        }
    }
    return highest > -INFINITY;
}

static int compare_samples(const void *left, const void *right)
{
    const struct gaussian_sample *a = left;
    const struct gaussian_sample *b = right;
    return (a->loss > b->loss) - (a->loss < b->loss)
               ?: (a->point > b->point) - (a->point < b->point);
}

/* Whether a loss is so far beyond the one before it that its trial must have diverged. */
static bool is_beyond_cliff(double best, double before, double loss)
{
    return isinf(loss) || (before > best && loss - best > CLIFF * fmax(before - best, fabs(best)));
}

/* Sorts the ended trials into `samples`, and returns their count; 0 if they teach nothing. A trial
 * that failed or diverged counts as the worst of the others, or as worse while those are equal. */
static size_t gather_samples(const struct suggest_request *request, struct gaussian_sample *samples)
{
    size_t count = 0;
    for (size_t i = 0; i < request->count; i++) {
        const struct suggest_trial *trial = &request->trials[i];
        if (!isnan(trial->loss)) {
            samples[count++] = (struct gaussian_sample){trial->point, trial->loss};
        }
    }
    if (count < FAVOURITES) {
        return 0;
    }
    qsort(samples, count, sizeof(*samples), compare_samples);
    double best = samples->loss;
    size_t sound = 1;
    while (sound < count && !is_beyond_cliff(best, samples[sound - 1].loss, samples[sound].loss)) {
        sound++;
    }
    double worst = samples[sound - 1].loss;
    for (size_t i = sound; i < count; i++) {
        samples[i].loss = worst > best ? worst : nextafter(best + 1, INFINITY);
    }
    return samples[count - 1].loss > best && isfinite(samples[count - 1].loss) ? count : 0;
}

/* The value of a choice that has had the least of its even share of the trials, if under half. */
static struct held_choice find_neglected(const struct search *search)
{
    struct held_choice neglected = {0};
    double least = (double)search->request->count / 2;
    for (size_t dim = 0; dim < search->dims; dim++) {
        const struct space_range *range = &search->space->ranges.items[dim];
        double size = space_range_size(range);
        for (int value = 0; range->type == RANGE_CHOICE && value < size; value++) {
            double coordinate = space_coordinate(range, value);
            double share = 0;
            for (size_t i = 0; i < search->request->count; i++) {
                share += search->request->trials[i].point[dim] == coordinate ? size : 0;
            }
            if (share < least) {
                least = share;
                neglected = (struct held_choice){true, dim, coordinate};
            }
        }
    }
    return neglected;
}

static void note_mean(struct search *search, const double *point)
{
    search->best = fmin(search->best, gaussian_predict(search->model, point, NULL).mean);
}

/* A noisy trial may be the best by luck, so gains are counted from the model's means. */
static bool follow_model(struct search *search, const struct gaussian_sample *samples, size_t count,
                         double *point)
{
    const struct suggest_request *request = search->request;
    SCOPED(gaussian_freep)
    struct gaussian *model = gaussian_fit(search->space, samples, count, request->count - count);
    SCOPED(freep) struct gaussian_belief *slopes = xcalloc(search->dims, sizeof(*slopes));
    search->model = model;
    search->slopes = slopes;
    search->best = INFINITY;
    for (size_t i = 0; i < MIN(count, MOST_DESIGN); i++) {
        note_mean(search, samples[i].point);
    }
    double reached = search->best;
    for (size_t i = 0; i < request->count; i++) {
        if (isnan(request->trials[i].loss)) {
            gaussian_assume(model, request->trials[i].point);
            note_mean(search, request->trials[i].point);
        }
    }
    if (!find_most_gain(search, samples, point)) {
        draw_fresh(search, point);
    }
    struct gaussian_belief next = gaussian_predict(model, point, NULL);
    double way = gaussian_predict(model, samples[count / 2].point, NULL).mean - reached;
    double left = reached - search->best + exp(log_gain(point, NULL, search));
    bool has_converged = count >= CONVERGENCE_TRIALS + search->dims &&
                         left < CONVERGED_SHARE * way &&
                         reached - next.mean < CONVERGED_SHARE * way;
    /* The model may have written a choice off for a few poor trials. */
    if (has_converged && request->count % 2 && (search->held = find_neglected(search)).is_set) {
        find_most_gain(search, samples, point);
    }
    return has_converged;
}

bool suggest(const struct suggest_request *request, double *point)
{
    uint64_t mixed = request->seed;
    struct search search = {request, request->space, request->space->ranges.len,
                            .random = random_next(&mixed) ^ request->count};
    search.random = random_next(&search.random);
    if (request->method == SUGGEST_GRID) {
        walk_grid(&search, request->count, point);
        return false;
    }
    size_t design_size = MIN(MAX(search.dims + 1, LEAST_DESIGN), MOST_DESIGN);
    bool learns = request->method == SUGGEST_BAYES;
    if (learns && request->count < design_size) {
        design(&search, design_size, point);
        if (!is_tried(&search, point)) {
            return false;
        }
    }
    SCOPED(freep) struct gaussian_sample *samples = xcalloc(request->count + 1, sizeof(*samples));
    size_t count = learns && request->count >= design_size ? gather_samples(request, samples) : 0;
    if (count == 0) {
        draw_fresh(&search, point);
        return false;
    }
    return follow_model(&search, samples, count, point);
}
