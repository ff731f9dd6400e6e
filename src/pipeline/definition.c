#include "pipeline/definition.h"

#include <math.h>
#include <string.h>

#include "base/str.h"
#include "pipeline/expression.h"
#include "pipeline/policy.h"
#include "spec/request.h"

enum { NAME_MAX_BYTES = 64 };

static const struct {
    const char *name;
    enum step_type type;
    const char *label;
    const struct job_kind *kind;
} types[] = {
    {"Processing", STEP_JOB, "ProcessingJob", &job_kind_processing},
    {"Training", STEP_JOB, "TrainingJob", &job_kind_training},
    {"Tuning", STEP_JOB, "TuningJob", &job_kind_tuning},
    {"Transform", STEP_JOB, "TransformJob", &job_kind_transform},
    {"Model", STEP_MODEL, "Model", NULL},
    {"RegisterModel", STEP_REGISTER, "RegisterModel", NULL},
    {"Condition", STEP_CONDITION, "Condition", NULL},
    {"Fail", STEP_FAIL, "Fail", NULL},
};

void definition_done(struct definition *definition)
{
    VEC_EACH(step, &definition->steps) {
        strv_done(&step->needs);
    }
    free(definition->steps.items);
    json_decref(definition->json);
}

const struct step *definition_find(const struct definition *definition, const char *name)
{
    VEC_EACH(step, &definition->steps) {
        if (str_eq(step->name, name)) {
            return step;
        }
    }
    return NULL;
}

static bool read_type(struct step *step, struct error *err)
{
    const char *type = json_get_str(step->json, "Type") ?: "";
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (str_eq(type, types[i].name)) {
            step->type = types[i].type;
            step->label = types[i].label;
            step->kind = types[i].kind;
            return json_is_object(json_object_get(step->json, "Arguments")) ||
                   error_set(err, ERROR_INVALID, "it has no Arguments");
        }
    }
    return error_set(err, ERROR_INVALID,
                     "the type '%s' is not supported; use Processing, Training, Tuning, Transform, "
                     "Model, RegisterModel, Condition or Fail",
                     type);
}

static bool add_steps(struct definition *definition, const json_t *list, const char *condition,
                      bool branch, struct error *err)
{
    size_t i;
    json_t *json;
    json_array_foreach(list, i, json) {
        struct step step = {json_get_str(json, "Name") ?: "", json, .condition = condition,
                            .branch = branch};
        size_t len = strspn(step.name, DEFINITION_NAME_CHARACTERS);
        if (len == 0 || len > NAME_MAX_BYTES || step.name[len]) {
            return error_set(err, ERROR_INVALID,
                             "a step's name must be 1 to %d letters, digits, - or _, not '%.100s'",
                             NAME_MAX_BYTES, step.name);
        }
        if (definition_find(definition, step.name)) {
            return error_set(err, ERROR_INVALID, "two steps are named %s", step.name);
        }
        if (definition->steps.len == DEFINITION_MAX_STEPS) {
            return error_set(err, ERROR_INVALID, "a pipeline may have at most %d steps",
                             DEFINITION_MAX_STEPS);
        }
        if (!read_type(&step, err) || !policy_check(json, err)) {
            return error_wrap(err, "step %s", step.name);
        }
        VEC_PUSH(&definition->steps, step);
        if (step.type == STEP_CONDITION &&
            !(add_steps(definition, request_get(json, "Arguments.IfSteps"), step.name, true, err) &&
              add_steps(definition, request_get(json, "Arguments.ElseSteps"), step.name, false,
                        err))) {
            return false;
        }
    }
    return true;
}

static const json_t *find_parameter(const struct definition *definition, const char *name)
{
    size_t i;
    const json_t *parameter;
    json_array_foreach(json_object_get(definition->json, "Parameters"), i, parameter) {
        if (str_eq(json_get_str(parameter, "Name"), name)) {
            return parameter;
        }
    }
    return NULL;
}

static bool add_need(const struct definition *definition, struct step *step, const char *name,
                     struct error *err)
{
    if (!strv_has(&step->needs, name)) {
        strv_add(&step->needs, name);
    }
    return definition_find(definition, name) ||
           error_set(err, ERROR_INVALID, "it needs %s, but there is no step of that name", name);
}

static bool link_step(const struct definition *definition, struct step *step, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    SCOPED(strv_done) struct strv references = {0};
    const json_t *arguments = json_object_get(step->json, "Arguments");
    const json_t *conditions = json_object_get(arguments, "Conditions");
    bool is_condition = step->type == STEP_CONDITION;
    json_to_strings(json_object_get(step->json, "DependsOn"), &names);
    strv_extend(&names, (char *[]){(char *)step->condition, NULL});
    if (!expression_references(is_condition ? conditions : arguments, &references, err) ||
        (is_condition && !expression_check_conditions(conditions, err))) {
        return false;
    }
    VEC_EACH(reference, &references) {
        const char *parameter = str_after(*reference, "Parameters.");
        const char *other = str_after(*reference, "Steps.");
        if (parameter && !find_parameter(definition, parameter)) {
            return error_set(err, ERROR_INVALID, "there is no parameter %s", parameter);
        }
        if (other) {
            strv_add_owned(&names, xstrndup(other, strcspn(other, ".[")));
        }
    }
    VEC_EACH(name, &names) {
        if (!add_need(definition, step, *name, err)) {
            return false;
        }
    }
    return true;
}

/* `trail` has the steps that wait for this one. A step with needs has a depth once it is done. */
static bool measure_depth(const struct definition *definition, struct step *step,
                          struct strv *trail, struct error *err)
{
    bool is_cycle = strv_has(trail, step->name);
    if (step->depth > 0 && !is_cycle) {
        return true;
    }
    strv_add(trail, step->name);
    if (is_cycle) {
        SCOPED(freep) char *cycle = strv_join(trail, " needs ");
        return error_set(err, ERROR_INVALID, "the steps wait for each other: %s", cycle);
    }
    VEC_EACH(name, &step->needs) {
        struct step *earlier = (struct step *)definition_find(definition, *name);
        if (!measure_depth(definition, earlier, trail, err)) {
            return false;
        }
        step->depth = MAX(step->depth, earlier->depth + 1);
    }
    trail->len--;
    free(TAKE(trail->items[trail->len]));
    return true;
}

static bool has_type(const json_t *value, const char *type)
{
    return str_eq(type, "String")    ? json_is_string(value)
           : str_eq(type, "Integer") ? json_is_integer(value)
           : str_eq(type, "Float")   ? json_is_number(value)
                                     : str_eq(type, "Boolean") && json_is_boolean(value);
}

static bool check_parameters(const struct definition *definition, struct error *err)
{
    size_t i;
    const json_t *parameter;
    json_array_foreach(json_object_get(definition->json, "Parameters"), i, parameter) {
        const char *name = json_get_str(parameter, "Name");
        const char *type = json_get_str(parameter, "Type") ?: "";
        const json_t *value = json_object_get(parameter, "DefaultValue");
        if (i == DEFINITION_MAX_STEPS) {
            return error_set(err, ERROR_INVALID, "a pipeline may have at most %zu parameters", i);
        }
        if (str_empty(name) || find_parameter(definition, name) != parameter) {
            return error_set(err, ERROR_INVALID, "parameter %zu needs a Name of its own", i + 1);
        }
        if (value && !has_type(value, type)) {
            return error_set(err, ERROR_INVALID, "the DefaultValue of %s is not of its Type, '%s'",
                             name, type);
        }
    }
    return true;
}

bool definition_read(struct definition *definition, const char *text, struct error *err)
{
    if (strlen(text) > DEFINITION_MAX_BYTES) {
        return error_set(err, ERROR_INVALID, "a definition may have at most %d bytes",
                         DEFINITION_MAX_BYTES);
    }
    if (!json_parse(text, strlen(text), &definition->json, err)) {
        return error_wrap(err, "the pipeline's definition");
    }
    if (!str_eq(json_get_str(definition->json, "Version"), "2020-12-01")) {
        return error_set(err, ERROR_INVALID, "the definition's Version must be 2020-12-01");
    }
    if (!check_parameters(definition, err) ||
        !add_steps(definition, json_object_get(definition->json, "Steps"), NULL, false, err)) {
        return false;
    }
    VEC_EACH(step, &definition->steps) {
        if (!link_step(definition, step, err)) {
            return error_wrap(err, "step %s", step->name);
        }
    }
    VEC_EACH(step, &definition->steps) {
        SCOPED(strv_done) struct strv trail = {0};
        if (!measure_depth(definition, step, &trail, err)) {
            return false;
        }
    }
    return definition->steps.len > 0 ||
           error_set(err, ERROR_INVALID, "the definition has no Steps");
}

static json_t *convert(const char *text, const char *type)
{
    if (str_eq(type, "String")) {
        return json_string(text);
    }
    if (str_eq(type, "Boolean")) { /* Python writes True */
        bool is_true = strcasecmp(text, "true") == 0;
        return is_true || strcasecmp(text, "false") == 0 ? json_boolean(is_true) : NULL;
    }
    char *end;
    double real = strtod(text, &end);
    int64_t whole;
    if (str_eq(type, "Float")) {
        return *text && !*end && isfinite(real) ? json_real(real) : NULL;
    }
    return str_eq(type, "Integer") && str_to_int(text, INT64_MIN, INT64_MAX, &whole)
               ? json_integer(whole)
               : NULL;
}

static bool is_allowed(const json_t *parameter, const json_t *value)
{
    const json_t *choices = json_object_get(parameter, "EnumValues");
    bool is_among = json_array_size(choices) == 0;
    for (size_t i = 0; i < json_array_size(choices); i++) {
        is_among |= json_equal(json_array_get(choices, i), value);
    }
    return is_among;
}

bool definition_values(const struct definition *definition, const json_t *given,
                       json_t **ret_values, struct error *err)
{
    SCOPED_JSON json_t *values = json_object();
    size_t i;
    const json_t *entry;
    json_array_foreach(given, i, entry) {
        const char *name = json_get_str(entry, "Name") ?: "";
        const char *text = json_get_str(entry, "Value") ?: "";
        const json_t *parameter = find_parameter(definition, name);
        if (!parameter) {
            return error_set(err, ERROR_INVALID, "the pipeline has no parameter %s", name);
        }
        const char *type = json_get_str(parameter, "Type") ?: "";
        if (json_object_set_new(values, name, convert(text, type)) < 0) {
            return error_set(err, ERROR_INVALID,
                             "the parameter %s takes a value of type %s, not '%s'", name, type,
                             text);
        }
        if (!is_allowed(parameter, json_object_get(values, name))) {
            return error_set(err, ERROR_INVALID, "'%s' is not among the EnumValues of %s", text,
                             name);
        }
    }
    json_array_foreach(json_object_get(definition->json, "Parameters"), i, entry) {
        const char *name = json_get_str(entry, "Name");
        if (!json_object_get(values, name) &&
            json_object_set(values, name, json_object_get(entry, "DefaultValue")) < 0) {
            return error_set(err, ERROR_INVALID, "the parameter %s has no default; give it a value",
                             name);
        }
    }
    *ret_values = TAKE(values);
    return true;
}
