/* space: holds the ranges of a search, and maps their values to and from points of the unit cube.
 * Pure. */
#pragma once

#include "base/json.h"
#include "base/vec.h"

struct space_range {
    const char *name;
    enum { RANGE_REAL, RANGE_INTEGER, RANGE_CHOICE } type;
    enum { SCALE_LINEAR, SCALE_LOG, SCALE_REVERSE_LOG } scale;
    double least; /* of a choice, the indexes of its values */
    double most;
    const json_t *choices;
};

/* All zeros is an empty one. A point has a coordinate from 0 to 1 for each range. */
struct space {
    VEC(struct space_range) ranges;
};

/* Reads SageMaker's ParameterRanges, which must outlive the space. Errors name the parameter. */
bool space_read(struct space *space, const json_t *ranges, struct error *err);
void space_done(struct space *space);

/* How many values a range has, and how many points the space. Either may be INFINITY. */
double space_range_size(const struct space_range *range);
double space_size(const struct space *space);

/* Moves a point to the nearest one that stands for values. */
void space_snap(const struct space *space, double *point);

/* The coordinate of a range's value number `index`. The range is not of reals. */
double space_coordinate(const struct space_range *range, double index);

/* Returns the point's values as an object of texts. Numbers are valid JSON. */
json_t *space_values(const struct space *space, const double *point);

/* The way back. Fails if a value is missing, or outside its range. */
bool space_locate(const struct space *space, const json_t *values, double *ret_point);
