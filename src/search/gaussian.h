/* gaussian: models a loss over a space as a Gaussian process. Pure.
 *
 * The kernel is Matern 5/2, with a length scale for each range; two values of a choice are equal or
 * one unit apart. Losses are warped by a logarithm first, since a few trials that diverge would
 * hide all differences among the good ones. The warp, the scales and the noise are those that make
 * the losses most likely. */
#pragma once

#include "search/space.h"

struct gaussian_sample {
    const double *point; /* must outlive the model */
    double loss;         /* finite */
};

/* A belief about the warped loss at a point. */
struct gaussian_belief {
    double mean;
    double deviation;
};

struct gaussian;

/* `samples` are sorted, the best first, and their losses are not all equal. There is room for
 * `pending` calls of gaussian_assume. */
struct gaussian *gaussian_fit(const struct space *space, const struct gaussian_sample *samples,
                              size_t count, size_t pending);
void gaussian_free(struct gaussian *model);
DEFINE_FREEP(struct gaussian, gaussian_free)

/* Takes the loss at a point that is being tried to be what the model expects there. */
void gaussian_assume(struct gaussian *model, const double *point);

/* `slopes` is NULL, or gets the derivatives of the belief along each range. */
struct gaussian_belief gaussian_predict(struct gaussian *model, const double *point,
                                        struct gaussian_belief *slopes);
