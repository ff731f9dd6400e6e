/* curve: keeps the values of the objective that one trial has reported, in little room. Pure.
 *
 * Each value is a step, from 1. The first steps are all kept, and later ones ever more sparsely,
 * but in every curve the same ones. So curves can be compared at any step that is kept. */
#pragma once

#include "base/json.h"
#include "base/vec.h"

struct curve_point {
    int64_t step;
    double value; /* may be NaN or infinite */
    double mean;  /* of the values up to it */
};

/* All zeros is an empty one. */
struct curve {
    VEC(struct curve_point) kept;
    struct curve_point last;
};

void curve_done(struct curve *curve);
void curve_add(struct curve *curve, double value);

/* The first kept point at or after `step`, or NULL. */
const struct curve_point *curve_at(const struct curve *curve, int64_t step);

/* A list of [step, value, mean], with null for a number that is not finite. It has an even pick of
 * about `limit` points, and always the last. */
json_t *curve_to_json(const struct curve *curve, size_t limit);
struct curve curve_from_json(const json_t *json);
