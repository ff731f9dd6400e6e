/* climb: goes uphill on a smooth function within bounds, by Rprop. That uses only the signs of the
 * gradient, so it needs no line search and no common scale. Pure. */
#pragma once

#include <stddef.h>

struct climb {
    size_t dims;
    const double *least;
    const double *most;
    double first_stride;
    int steps;
    /* Returns the height at `point`, and fills `gradient`. */
    double (*height)(const double *point, double *gradient, void *arg);
    void *arg;
};

/* Moves `point` to the highest place that it met, and returns that height. */
double climb(const struct climb *climb, double *point);
