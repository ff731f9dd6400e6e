#include "search/space.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/str.h"

#define AUTO_LOG_RATIO 100
#define LARGEST_INTEGER 1e15 /* a double holds all up to here */
#define LARGEST_REAL 1e300
#define PRINT_ERROR 1e-6 /* of a coordinate, by the rounding of its value */

enum { LEAST_DIGITS = 4, EXACT_DIGITS = 17 };

static bool read_number(const char *text, double *ret_number)
{
    char *end;
    *ret_number = strtod(text ?: "", &end);
    return !str_empty(text) && !*end && isfinite(*ret_number);
}

static bool read_bound(const struct space_range *range, const char *text, double *ret_bound,
                       struct error *err)
{
    bool is_integer = range->type == RANGE_INTEGER;
    if (!read_number(text, ret_bound) || (is_integer && *ret_bound != floor(*ret_bound))) {
        return error_set(err, ERROR_INVALID, "'%s' is not a %snumber", text ?: "",
                         is_integer ? "whole " : "");
    }
    double largest = is_integer ? LARGEST_INTEGER : LARGEST_REAL;
    return fabs(*ret_bound) <= largest ||
           error_set(err, ERROR_INVALID, "%s is beyond the limit of %g", text, largest);
}

static bool read_scale(struct space_range *range, const char *name, struct error *err)
{
    bool is_wide = range->least > 0 && range->most / range->least >= AUTO_LOG_RATIO;
    if (str_eq(name, "Logarithmic") || (str_eq(name, "Auto") && is_wide)) {
        range->scale = SCALE_LOG;
        return range->least > 0 ||
               error_set(err, ERROR_INVALID, "a logarithmic range must start above 0");
    }
    if (str_eq(name, "ReverseLogarithmic")) {
        range->scale = SCALE_REVERSE_LOG;
        return (range->type == RANGE_REAL && range->least >= 0 && range->most < 1) ||
               error_set(err, ERROR_INVALID,
                         "a reverse logarithmic range must be continuous, from 0 to less than 1");
    }
    return true;
}

static bool read_bounds(struct space_range *range, const json_t *config, struct error *err)
{
    const char *least = json_get_str(config, "MinValue");
    const char *most = json_get_str(config, "MaxValue");
    if (!read_bound(range, least, &range->least, err) ||
        !read_bound(range, most, &range->most, err)) {
        return false;
    }
    if (range->least > range->most) {
        return error_set(err, ERROR_INVALID, "it starts at %s, above its end %s; swap the two",
                         least, most);
    }
    return read_scale(range, json_get_str(config, "ScalingType") ?: "Auto", err);
}

static bool find_choice(const struct space_range *range, const char *text, double *ret_index)
{
    for (size_t i = 0; text && i < json_array_size(range->choices); i++) {
        if (str_eq(json_string_value(json_array_get(range->choices, i)), text)) {
            *ret_index = (double)i;
            return true;
        }
    }
    return false;
}

static bool read_choices(struct space_range *range, const json_t *config, struct error *err)
{
    range->choices = json_object_get(config, "Values");
    range->most = (double)json_array_size(range->choices) - 1;
    for (size_t i = 0; i < json_array_size(range->choices); i++) {
        const char *text = json_string_value(json_array_get(range->choices, i));
        double first;
        if (!find_choice(range, text, &first) || first != (double)i) {
            return error_set(err, ERROR_INVALID, "it has the value '%s' twice", text ?: "");
        }
    }
    return range->most >= 0 || error_set(err, ERROR_INVALID, "it has no values");
}

static bool add_range(struct space *space, struct space_range range, const json_t *config,
                      struct error *err)
{
    VEC_EACH(other, &space->ranges) {
        if (str_eq(other->name, range.name)) {
            return error_set(err, ERROR_INVALID, "%s has two ranges; give it one", range.name);
        }
    }
    if (!(range.type == RANGE_CHOICE ? read_choices : read_bounds)(&range, config, err)) {
        return error_wrap(err, "the range of %s", range.name);
    }
    VEC_PUSH(&space->ranges, range);
    return true;
}

bool space_read(struct space *space, const json_t *ranges, struct error *err)
{
    static const char *const lists[] = {[RANGE_REAL] = "ContinuousParameterRanges",
                                        [RANGE_INTEGER] = "IntegerParameterRanges",
                                        [RANGE_CHOICE] = "CategoricalParameterRanges"};
    for (unsigned type = 0; type < ARRAY_LEN(lists); type++) {
        size_t i;
        const json_t *config;
        json_array_foreach(json_object_get(ranges, lists[type]), i, config) {
            const struct space_range range = {json_get_str(config, "Name") ?: "", .type = type};
            if (!add_range(space, range, config, err)) {
                return false;
            }
        }
    }
    return space->ranges.len > 0 ||
           error_set(err, ERROR_INVALID, "there is nothing to search; give a parameter a range");
}

void space_done(struct space *space)
{
    free(space->ranges.items);
    *space = (struct space){0};
}

double space_range_size(const struct space_range *range)
{
    bool is_countable = range->type != RANGE_REAL || range->least == range->most;
    return is_countable ? range->most - range->least + 1 : INFINITY;
}

double space_size(const struct space *space)
{
    double size = 1;
    VEC_EACH(range, &space->ranges) {
        size *= space_range_size(range);
    }
    return size;
}

static double stretch(const struct space_range *range, double value)
{
    return range->scale == SCALE_LOG           ? log(value)
           : range->scale == SCALE_REVERSE_LOG ? -log1p(-value)
                                               : value;
}

static double shrink(const struct space_range *range, double stretched)
{
    return range->scale == SCALE_LOG           ? exp(stretched)
           : range->scale == SCALE_REVERSE_LOG ? -expm1(-stretched)
                                               : stretched;
}

/* A whole number owns all that rounds to it, so the two ends are drawn as often as the rest. */
static double end_of(const struct space_range *range, bool is_upper)
{
    double margin = range->type == RANGE_REAL ? 0 : 0.5;
    return stretch(range, is_upper ? range->most + margin : range->least - margin);
}

static double coordinate_of(const struct space_range *range, double value)
{
    double length = end_of(range, true) - end_of(range, false);
    return length > 0 ? (stretch(range, value) - end_of(range, false)) / length : 0.5;
}

static double value_at(const struct space_range *range, double coordinate)
{
    double length = end_of(range, true) - end_of(range, false);
    double value = shrink(range, end_of(range, false) + coordinate * length);
    value = range->type == RANGE_REAL ? value : round(value);
    value = coordinate <= 0 ? range->least : coordinate >= 1 ? range->most : value;
    return fmin(fmax(value, range->least), range->most) + 0; /* which turns -0 into 0 */
}

double space_coordinate(const struct space_range *range, double index)
{
    return coordinate_of(range, range->least + index);
}

void space_snap(const struct space *space, double *point)
{
    VEC_EACH(range, &space->ranges) {
        *point = coordinate_of(range, value_at(range, *point));
        point++;
    }
}

/* It has no more digits than the search needs, and never reads as a whole number. */
static json_t *print_real(const struct space_range *range, double value)
{
    char text[32];
    for (int digits = LEAST_DIGITS; digits <= EXACT_DIGITS; digits++) {
        snprintf(text, sizeof(text), "%.*g", digits, value);
        double read = strtod(text, NULL);
        if (read >= range->least && read <= range->most &&
            fabs(coordinate_of(range, read) - coordinate_of(range, value)) <= PRINT_ERROR) {
            break;
        }
    }
    return json_sprintf("%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

json_t *space_values(const struct space *space, const double *point)
{
    json_t *values = json_object();
    VEC_EACH(range, &space->ranges) {
        double value = value_at(range, *point++);
        json_object_set_new(values, range->name,
                            range->type == RANGE_REAL ? print_real(range, value)
                            : range->type == RANGE_INTEGER
                                ? json_sprintf("%.0f", value)
                                : json_copy(json_array_get(range->choices, (size_t)value)));
    }
    return values;
}

bool space_locate(const struct space *space, const json_t *values, double *ret_point)
{
    VEC_EACH(range, &space->ranges) {
        const char *text = json_get_str(values, range->name);
        double value;
        bool is_read = range->type == RANGE_CHOICE ? find_choice(range, text, &value)
                                                   : read_number(text, &value);
        if (!is_read || value < range->least || value > range->most) {
            return false;
        }
        *ret_point++ = coordinate_of(range, value);
    }
    return true;
}
