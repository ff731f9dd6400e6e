#include "pipeline/expression.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "formats/jsonpath.h"

#define GET "Get"
#define JOIN "Std:Join"
#define JSON_GET "Std:JsonGet"

enum { MAX_DEPTH = 32, TEXT_MAX_BYTES = 1 << 20 };

/* The one key of an expression, or NULL for any other value. */
static const char *operator_of(const json_t *value)
{
    const char *key =
        json_object_size(value) == 1 ? json_object_iter_key(json_object_iter((json_t *)value)) : "";
    return str_eq(key, GET) || str_starts(key, "Std:") ? key : NULL;
}

static bool check_reference(const char *reference, struct error *err)
{
    static char *const variables[] = {
        "PipelineExecutionId", "PipelineExecutionArn", "PipelineName",    "PipelineArn",
        "StartDateTime",       "CurrentDateTime",      "TrainingJobName", "ProcessingJobName",
    };
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        if (str_eq(str_after(reference, "Execution."), variables[i])) {
            return true;
        }
    }
    SCOPED(jsonpath_freep) struct jsonpath *path = NULL;
    return str_starts(reference, "Steps.")
               ? jsonpath_parse(reference, &path, err)
               : str_starts(reference, "Parameters.") ||
                     error_set(err, ERROR_INVALID,
                               "'%s' is no parameter, step or variable of the execution",
                               reference);
}

static bool collect(const json_t *value, int depth, struct strv *out, struct error *err)
{
    const char *name = operator_of(value);
    if (depth > MAX_DEPTH) {
        return error_set(err, ERROR_INVALID, "it is nested more than %d deep", MAX_DEPTH);
    }
    if (str_eq(name, GET)) {
        strv_add(out, json_get_str(value, GET) ?: "");
        return check_reference(out->items[out->len - 1], err);
    }
    if (name && !str_eq(name, JOIN) && !str_eq(name, JSON_GET)) {
        return error_set(err, ERROR_INVALID, "the function %s is not supported", name);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(value); i++) {
        ok = collect(json_array_get(value, i), depth + 1, out, err);
    }
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        ok = ok && collect(member, depth + 1, out, err);
    }
    return ok;
}

bool expression_references(const json_t *value, struct strv *out, struct error *err)
{
    return collect(value, 0, out, err);
}

char *expression_text(const json_t *value)
{
    return xstrdup(json_string_value(value)) ?: json_shortest(value ?: json_null());
}

static bool join(const json_t *arguments, json_t **ret_value, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(arguments, "Values"), i, item) {
        SCOPED(freep) char *part = expression_text(item);
        buf_printf(&text, "%s%s", i > 0 ? json_get_str(arguments, "On") ?: "" : "", part);
        if (text.len > TEXT_MAX_BYTES) {
            return error_set(err, ERROR_INVALID, JOIN " may give at most %d bytes", TEXT_MAX_BYTES);
        }
    }
    *ret_value = json_text(buf_str(&text));
    return true;
}

static bool get_from_file(const struct expression_world *world, const json_t *arguments,
                          json_t **ret_value, struct error *err)
{
    const char *uri = json_get_str(arguments, "PropertyFile") ?: json_get_str(arguments, "S3Uri");
    const char *path = json_get_str(arguments, "Path");
    SCOPED_JSON json_t *file = NULL;
    if (!uri || !path) {
        return error_set(err, ERROR_INVALID, JSON_GET " needs a Path, and a PropertyFile or S3Uri");
    }
    return (world->read_json(world->arg, uri, &file, err) &&
            jsonpath_get(path, file, ret_value, err)) ||
           error_wrap(err, "get %s from %s", path, uri);
}

static bool resolve_parts(const struct expression_world *world, json_t *copy, struct error *err)
{
    json_t *part;
    for (size_t i = 0; i < json_array_size(copy); i++) {
        if (!expression_resolve(world, json_array_get(copy, i), &part, err)) {
            return false;
        }
        json_array_set_new(copy, i, part);
    }
    for (void *at = json_object_iter(copy); at; at = json_object_iter_next(copy, at)) {
        if (!expression_resolve(world, json_object_iter_value(at), &part, err)) {
            return false;
        }
        json_object_iter_set_new(copy, at, part);
    }
    return true;
}

bool expression_resolve(const struct expression_world *world, const json_t *value,
                        json_t **ret_value, struct error *err)
{
    const char *name = operator_of(value);
    if (str_eq(name, GET)) {
        const char *reference = json_get_str(value, GET) ?: "";
        return world->get(world->arg, reference, ret_value, err) ||
               error_wrap(err, "get %s", reference);
    }
    SCOPED_JSON json_t *copy = json_copy((json_t *)value);
    if (!resolve_parts(world, copy, err)) {
        return false;
    }
    if (!name) {
        *ret_value = TAKE(copy);
        return true;
    }
    return str_eq(name, JOIN) ? join(json_object_get(copy, name), ret_value, err)
                              : get_from_file(world, json_object_get(copy, name), ret_value, err);
}

/* Whether each holds if the left value is less, equal or greater. */
static const struct comparison {
    const char *name;
    bool holds[3];
} comparisons[] = {
    {"Equals", {false, true, false}},
    {"GreaterThan", {false, false, true}},
    {"GreaterThanOrEqualTo", {false, true, true}},
    {"LessThan", {true, false, false}},
    {"LessThanOrEqualTo", {true, true, false}},
};

static const struct comparison *comparison_of(const json_t *condition)
{
    for (size_t i = 0; i < ARRAY_LEN(comparisons); i++) {
        if (str_eq(json_get_str(condition, "Type"), comparisons[i].name)) {
            return &comparisons[i];
        }
    }
    return NULL;
}

static bool check_condition(const json_t *condition, struct error *err)
{
    const char *type = json_get_str(condition, "Type") ?: "";
    if (str_eq(type, "Or")) {
        return expression_check_conditions(json_object_get(condition, "Conditions"), err);
    }
    if (str_eq(type, "Not")) {
        return check_condition(json_object_get(condition, "Condition"), err);
    }
    bool is_whole = str_eq(type, "In")
                        ? json_object_get(condition, "QueryValue") &&
                              json_is_array(json_object_get(condition, "Values"))
                        : comparison_of(condition) && json_object_get(condition, "LeftValue") &&
                              json_object_get(condition, "RightValue");
    return is_whole ||
           error_set(err, ERROR_INVALID, "a condition of Type '%s' is unknown or incomplete", type);
}

bool expression_check_conditions(const json_t *conditions, struct error *err)
{
    bool ok = json_is_array(conditions) || error_set(err, ERROR_INVALID, "it has no Conditions");
    for (size_t i = 0; ok && i < json_array_size(conditions); i++) {
        ok = check_condition(json_array_get(conditions, i), err);
    }
    return ok;
}

/* Values of different types are an error, since "0.9" < 0.5 has no right answer. */
static bool compare(const json_t *left, const json_t *right, int *ret_order, struct error *err)
{
    if (json_is_number(left) && json_is_number(right)) {
        double a = json_number_value(left);
        double b = json_number_value(right);
        *ret_order = (a > b) - (a < b);
    } else if (json_is_string(left) && json_is_string(right)) {
        int order = strcmp(json_string_value(left), json_string_value(right));
        *ret_order = (order > 0) - (order < 0);
    } else if (json_is_boolean(left) && json_is_boolean(right)) {
        *ret_order = json_is_true(left) - json_is_true(right);
    } else {
        SCOPED(freep) char *a = json_shortest(left ?: json_null());
        SCOPED(freep) char *b = json_shortest(right ?: json_null());
        return error_set(err, ERROR_INVALID,
                         "%.200s and %.200s cannot be compared; both must be numbers, strings or "
                         "booleans",
                         a, b);
    }
    return true;
}

static bool holds(const json_t *condition, bool *ret_outcome, struct error *err)
{
    const struct comparison *comparison = comparison_of(condition);
    const char *type = json_get_str(condition, "Type");
    int order = 0;
    bool ok = true;
    *ret_outcome = false;
    if (comparison) {
        ok = compare(json_object_get(condition, "LeftValue"),
                     json_object_get(condition, "RightValue"), &order, err);
        *ret_outcome = comparison->holds[order + 1];
    } else if (str_eq(type, "Not")) {
        ok = holds(json_object_get(condition, "Condition"), ret_outcome, err);
        *ret_outcome = !*ret_outcome;
    } else if (str_eq(type, "Or")) {
        const json_t *any = json_object_get(condition, "Conditions");
        for (size_t i = 0; ok && !*ret_outcome && i < json_array_size(any); i++) {
            ok = holds(json_array_get(any, i), ret_outcome, err);
        }
    } else {
        const json_t *values = json_object_get(condition, "Values");
        for (size_t i = 0; ok && !*ret_outcome && i < json_array_size(values); i++) {
            ok = compare(json_object_get(condition, "QueryValue"), json_array_get(values, i),
                         &order, err);
            *ret_outcome = order == 0;
        }
    }
    return ok;
}

bool expression_all_hold(const json_t *conditions, bool *ret_outcome, struct error *err)
{
    bool ok = true;
    *ret_outcome = true;
    for (size_t i = 0; ok && *ret_outcome && i < json_array_size(conditions); i++) {
        ok = holds(json_array_get(conditions, i), ret_outcome, err);
    }
    return ok;
}
