/* suggest: chooses the point that a search tries next. Pure: the same seed and the same history
 * give the same point. */
#pragma once

#include "search/space.h"

enum suggest_method { SUGGEST_BAYES, SUGGEST_RANDOM, SUGGEST_GRID };

struct suggest_trial {
    const double *point;
    double loss; /* lower is better; INFINITY if it failed; NAN while it runs */
};

struct suggest_request {
    enum suggest_method method;
    const struct space *space;
    uint64_t seed;
    const struct suggest_trial *trials;
    size_t count;
};

/* Fills `point`. It is none of the trials', while the space has others. Returns whether the model
 * expects less than 1% to be left to gain, of the way from the median trial to the best. */
bool suggest(const struct suggest_request *request, double *point);
