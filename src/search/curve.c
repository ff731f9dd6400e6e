#include "search/curve.h"

#include <math.h>

/* From here on, half as many steps are kept each time that their number doubles. */
enum { ALL_STEPS = 64 };

void curve_done(struct curve *curve)
{
    free(curve->kept.items);
    *curve = (struct curve){0};
}

static void add_point(struct curve *curve, struct curve_point point)
{
    int64_t spacing = 1;
    while (point.step / spacing > ALL_STEPS) {
        spacing *= 2;
    }
    if (point.step % spacing == 0) {
        VEC_PUSH(&curve->kept, point);
    }
    curve->last = point;
}

void curve_add(struct curve *curve, double value)
{
    int64_t step = curve->last.step + 1;
    double mean = curve->last.mean + (value - curve->last.mean) / (double)step;
    add_point(curve, (struct curve_point){step, value, mean});
}

const struct curve_point *curve_at(const struct curve *curve, int64_t step)
{
    VEC_EACH(point, &curve->kept) {
        if (point->step >= step) {
            return point;
        }
    }
    return NULL;
}

static void add_json(json_t *list, const struct curve_point *point)
{
    json_array_append_new(list, json_pack("[I o? o?]", (json_int_t)point->step,
                                          json_real(point->value), json_real(point->mean)));
}

json_t *curve_to_json(const struct curve *curve, size_t limit)
{
    json_t *list = json_array();
    size_t stride = curve->kept.len / limit + 1;
    for (size_t i = 0; i < curve->kept.len && curve->kept.items[i].step < curve->last.step;
         i += stride) {
        add_json(list, &curve->kept.items[i]);
    }
    if (curve->last.step > 0) {
        add_json(list, &curve->last);
    }
    return list;
}

static double number_at(const json_t *point, size_t index)
{
    const json_t *number = json_array_get(point, index);
    return json_is_number(number) ? json_number_value(number) : NAN;
}

struct curve curve_from_json(const json_t *json)
{
    struct curve curve = {0};
    size_t i;
    const json_t *point;
    json_array_foreach(json, i, point) {
        add_point(&curve, (struct curve_point){json_integer_value(json_array_get(point, 0)),
                                               number_at(point, 1), number_at(point, 2)});
    }
    return curve;
}
