#include "search/climb.h"

#include <math.h>
#include <string.h>

#include "base/mem.h"

#define GROWTH 1.3
#define SHRINKAGE 0.5

double climb(const struct climb *climb, double *point)
{
    size_t dims = climb->dims;
    SCOPED(freep) double *here = xcalloc(4 * dims, sizeof(double));
    double *gradient = here + dims;
    double *last_gradient = gradient + dims;
    double *stride = last_gradient + dims;
    for (size_t i = 0; i < dims; i++) {
        here[i] = point[i];
        stride[i] = climb->first_stride;
    }
    double highest = -INFINITY;
    for (int step = 0; step < climb->steps; step++) {
        double height = climb->height(here, gradient, climb->arg);
        if (height > highest) {
            highest = height;
            memcpy(point, here, dims * sizeof(double));
        }
        for (size_t i = 0; i < dims; i++) {
            double agreement = gradient[i] * last_gradient[i];
            stride[i] *= agreement > 0 ? GROWTH : agreement < 0 ? SHRINKAGE : 1;
            last_gradient[i] = agreement < 0 ? 0 : gradient[i];
            double moved = here[i] + stride[i] * ((gradient[i] > 0) - (gradient[i] < 0));
            here[i] = fmin(fmax(moved, climb->least[i]), climb->most[i]);
            last_gradient[i] = moved == here[i] ? last_gradient[i] : 0;
        }
    }
    return highest;
}
