#include "spec/tuning_request.h"

#include "base/random.h"
#include "base/str.h"
#include "spec/request.h"
#include "spec/schema.h"
#include "spec/tuning.h"

static const struct field number_range[] = {
    {"Name", TEXT(1, 256), REQUIRED},
    {"MinValue", TEXT(0, 256), REQUIRED},
    {"MaxValue", TEXT(0, 256), REQUIRED},
    {"ScalingType", ONE_OF("Auto Linear Logarithmic ReverseLogarithmic")},
    {0},
};

static const struct field choice_range[] = {
    {"Name", TEXT(1, 256), REQUIRED},
    {"Values", LIST(30, TEXT(0, 256)), REQUIRED},
    {0},
};

static const struct field ranges[] = {
    {"ContinuousParameterRanges", LIST(30, OBJECT(number_range))},
    {"IntegerParameterRanges", LIST(30, OBJECT(number_range))},
    {"CategoricalParameterRanges", LIST(30, OBJECT(choice_range))},
    {"AutoParameters", REFUSED},
    {0},
};

static const struct field objective[] = {
    {"Type", ONE_OF("Minimize Maximize"), REQUIRED},
    {"MetricName", TEXT(1, 255), REQUIRED},
    {0},
};

static const struct field limits[] = {
    {"MaxNumberOfTrainingJobs", INT(1, TUNING_MAX_TRIALS)},
    {"MaxParallelTrainingJobs", INT(1, TUNING_MAX_PARALLEL), REQUIRED},
    {"MaxRuntimeInSeconds", INT(1, INT32_MAX)},
    {0},
};

static const struct field hyperband[] = {
    {"MinResource", INT(1, INT32_MAX)},
    {"MaxResource", INT(1, INT32_MAX)},
    {0},
};

static const struct field strategy[] = {{"HyperbandStrategyConfig", OBJECT(hyperband)}, {0}};
static const struct field patience[] = {{"MaxNumberOfTrainingJobsNotImproving", INT(3, INT32_MAX)},
                                        {0}};
static const struct field convergence[] = {{"CompleteOnConvergence", ONE_OF("Disabled Enabled")},
                                           {0}};

static const struct field criteria[] = {
    {"TargetObjectiveMetricValue", NUMBER},
    {"BestObjectiveNotImproving", OBJECT(patience)},
    {"ConvergenceDetected", OBJECT(convergence)},
    {0},
};

static const struct field search[] = {
    {"Strategy", ONE_OF("Bayesian Random Hyperband Grid"), REQUIRED},
    {"StrategyConfig", OBJECT(strategy)},
    {"HyperParameterTuningJobObjective", OBJECT(objective)},
    {"ResourceLimits", OBJECT(limits), REQUIRED},
    {"ParameterRanges", OBJECT(ranges)},
    {"TrainingJobEarlyStoppingType", ONE_OF("Off Auto")},
    {"TuningJobCompletionCriteria", OBJECT(criteria)},
    {"RandomSeed", INT(0, INT64_MAX)},
    {0},
};

static const struct field parent[] = {
    {"HyperParameterTuningJobName", TEXT(1, REQUEST_NAME_MAX), REQUIRED},
    {0},
};

static const struct field warm_start[] = {
    {"ParentHyperParameterTuningJobs", LIST(5, OBJECT(parent)), REQUIRED},
    {"WarmStartType", ONE_OF("IdenticalDataAndAlgorithm TransferLearning"), REQUIRED},
    {0},
};

static const struct field job[] = {
    {"HyperParameterTuningJobName", TEXT(0, INT32_MAX), .check = request_name_valid},
    {TUNING_CONFIG, OBJECT(search), REQUIRED},
    {"TrainingJobDefinition", ECHOED},
    {"TrainingJobDefinitions", LIST(10, ECHOED)},
    {"WarmStartConfig", OBJECT(warm_start)},
    {"Tags", LIST(50, ECHOED)},
    {"Autotune", REFUSED},
    {0},
};

/* A definition's other members are those of a training request, and are checked as its plan. */
static const struct field definition_extras[] = {
    {"DefinitionName", TEXT(1, 64)},
    {"TuningObjective", OBJECT(objective)},
    {"HyperParameterRanges", OBJECT(ranges)},
    {"StaticHyperParameters", ECHOED},
    {"HyperParameterTuningResourceConfig", ECHOED},
    {0},
};

static bool check_extras(const json_t *definition, struct error *err)
{
    for (const struct field *field = definition_extras; field->name; field++) {
        const json_t *value = json_object_get(definition, field->name);
        if (value && !schema_check(field, value, field->name, err)) {
            return false;
        }
    }
    return true;
}

/* SDK v2's attach() needs these in the answer, though it never sent them. Of several instance
 * types to choose from, the first is always at hand. */
static void complete_definition(json_t *request, json_t *definition)
{
    static const char *const lists[] = {"ContinuousParameterRanges", "IntegerParameterRanges",
                                        "CategoricalParameterRanges"};
    static const char *const members[] = {"InstanceType", "InstanceCount", "VolumeSizeInGB"};
    const json_t *given = json_object_get(definition, "HyperParameterTuningResourceConfig");
    given = json_array_get(json_object_get(given, "InstanceConfigs"), 0) ?: given;
    json_t *resources = json_ensure_object(definition, "ResourceConfig");
    for (size_t i = 0; i < ARRAY_LEN(members); i++) {
        request_carry(resources, members[i], given, members[i]);
    }
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        request_default(tuning_ranges_of(request, definition), lists[i], json_array());
    }
    request_carry(definition, "StaticHyperParameters." TUNING_METRIC_PARAMETER,
                  tuning_objective_of(request, definition), "MetricName");
}

static bool check_definition(const struct tuning *tuning,
                             const struct tuning_definition *definition, struct error *err)
{
    const json_t *fixed = json_object_get(definition->config, "StaticHyperParameters");
    VEC_EACH(range, &definition->space.ranges) {
        if (json_object_get(fixed, range->name)) {
            return error_set(err, ERROR_INVALID,
                             "%s has both a range and a fixed value; remove one", range->name);
        }
        if (tuning->method == SUGGEST_GRID && range->type != RANGE_CHOICE) {
            return error_set(err, ERROR_INVALID,
                             "a grid takes only categorical ranges; list the values of %s",
                             range->name);
        }
    }
    return definition->regex ||
           error_set(err, ERROR_INVALID,
                     "the objective %s is not among the MetricDefinitions; add it, with a Regex",
                     definition->metric);
}

static bool settle_budget(const struct tuning *tuning, json_t *config, struct error *err)
{
    if (tuning->method != SUGGEST_GRID) {
        return tuning->max_trials > 0 ||
               error_set(err, ERROR_INVALID, "ResourceLimits lacks MaxNumberOfTrainingJobs");
    }
    double size = 0;
    VEC_EACH(definition, &tuning->definitions) {
        size += space_size(&definition->space);
    }
    if (size > TUNING_MAX_TRIALS) {
        return error_set(err, ERROR_INVALID,
                         "the grid has %.0f points, and a search at most %d trials; list fewer "
                         "values, or use another strategy",
                         size, TUNING_MAX_TRIALS);
    }
    if (tuning->max_trials && tuning->max_trials != (size_t)size) {
        return error_set(err, ERROR_INVALID,
                         "the grid has %.0f points, not %zu; leave the number of trials out", size,
                         tuning->max_trials);
    }
    request_set(config, "ResourceLimits.MaxNumberOfTrainingJobs", json_integer((json_int_t)size));
    return true;
}

static bool check_hyperband(const struct tuning *tuning, const json_t *config, struct error *err)
{
    if (tuning->stop.rule != EARLY_STOP_HALVING) {
        return true;
    }
    if (str_eq(json_get_str(config, "TrainingJobEarlyStoppingType"), "Auto")) {
        return error_set(err, ERROR_INVALID,
                         "Hyperband stops trials by itself; turn early stopping off");
    }
    return tuning->stop.first_step <= tuning->stop.last_step ||
           error_set(err, ERROR_INVALID, "MinResource must not be above MaxResource");
}

static json_t *plan_of(const json_t *definition)
{
    json_t *training = json_deep_copy(definition);
    request_carry(training, "HyperParameters", definition, "StaticHyperParameters");
    for (const struct field *field = definition_extras; field->name; field++) {
        json_object_del(training, field->name);
    }
    return json_pack("{so s{}}", "Request", training, "Settings");
}

bool tuning_request_compile(json_t *request, json_t *plans, struct error *err)
{
    if (!schema_check(&(struct field){OBJECT(job)}, request, "", err)) {
        return false;
    }
    if (json_object_get(request, "TrainingJobDefinition") &&
        json_object_get(request, "TrainingJobDefinitions")) {
        return error_set(err, ERROR_INVALID,
                         "give either TrainingJobDefinition or TrainingJobDefinitions");
    }
    json_t *config = json_object_get(request, TUNING_CONFIG);
    request_default(config, "TrainingJobEarlyStoppingType", json_string("Off"));
    request_default(config, "RandomSeed", json_integer((json_int_t)(random_number() % INT32_MAX)));
    json_t *given;
    for (size_t i = 0; (given = tuning_definition_at(request, i)); i++) {
        if (!check_extras(given, err)) {
            return false;
        }
        complete_definition(request, given);
        json_array_append_new(plans, plan_of(given));
    }
    SCOPED(tuning_done) struct tuning tuning = {0};
    if (!tuning_read(&tuning, request, err)) {
        return false;
    }
    VEC_EACH(definition, &tuning.definitions) {
        if (!check_definition(&tuning, definition, err)) {
            return false;
        }
    }
    return settle_budget(&tuning, config, err) && check_hyperband(&tuning, config, err);
}

json_t *tuning_request_definition(const json_t *training)
{
    json_t *definition = json_deep_copy(training);
    request_carry(definition, "StaticHyperParameters", training, "HyperParameters");
    json_object_del(definition, "HyperParameters");
    json_object_del(definition, "TrainingJobName");
    json_object_del(definition, "Tags");
    return definition;
}
