#include "spec/tuning.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/str.h"
#include "spec/request.h"

json_t *tuning_definition_at(const json_t *request, size_t index)
{
    json_t *only = json_object_get(request, "TrainingJobDefinition");
    return only ? (index == 0 ? only : NULL)
                : json_array_get(json_object_get(request, "TrainingJobDefinitions"), index);
}

json_t *tuning_objective_of(const json_t *request, const json_t *definition)
{
    return json_object_get(definition, "TuningObjective")
               ?: request_get(request, TUNING_CONFIG ".HyperParameterTuningJobObjective");
}

json_t *tuning_ranges_of(const json_t *request, const json_t *definition)
{
    return json_object_get(definition, "HyperParameterRanges")
               ?: request_get(request, TUNING_CONFIG ".ParameterRanges");
}

int64_t tuning_epochs(const json_t *parameters)
{
    static const char *const names[] = {"epochs",     "num_epochs",       "n_epochs", "numepochs",
                                        "max_epochs", "num_train_epochs", "num_round"};
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)parameters, name, value) {
        SCOPED(freep) char *plain = xstrdup(name);
        for (char *dash = plain; (dash = strchr(dash, '-'));) {
            *dash = '_';
        }
        for (size_t i = 0; i < ARRAY_LEN(names); i++) {
            int64_t epochs;
            if (strcasecmp(plain, names[i]) == 0 &&
                str_to_int(json_string_value(value) ?: "", 1, INT32_MAX, &epochs)) {
                return epochs;
            }
        }
    }
    return 0;
}

static const char *find_regex(const json_t *config, const char *name)
{
    size_t i;
    const json_t *metric;
    json_array_foreach(request_get(config, "AlgorithmSpecification.MetricDefinitions"), i, metric) {
        if (str_eq(json_get_str(metric, "Name"), name)) {
            return json_get_str(metric, "Regex");
        }
    }
    return NULL;
}

static bool add_definition(struct tuning *tuning, const json_t *request, const json_t *config,
                           struct error *err)
{
    const json_t *objective = tuning_objective_of(request, config);
    if (!objective) {
        return error_set(err, ERROR_INVALID,
                         "nothing says what to optimise; set HyperParameterTuningJobObjective");
    }
    double sign = str_eq(json_get_str(objective, "Type"), "Maximize") ? -1 : 1;
    if (tuning->definitions.len > 0 && sign != tuning->stop.sign) {
        return error_set(err, ERROR_INVALID, "all definitions must minimise, or all maximise");
    }
    tuning->stop.sign = sign;
    const char *metric = json_get_str(objective, "MetricName") ?: "";
    const struct tuning_definition definition = {json_get_str(config, "DefinitionName"), metric,
                                                 find_regex(config, metric), .config = config};
    VEC_PUSH(&tuning->definitions, definition);
    return space_read(&tuning->definitions.items[tuning->definitions.len - 1].space,
                      tuning_ranges_of(request, config), err);
}

static void read_early_stop(struct tuning *tuning, const json_t *config)
{
    const json_t *hyperband = request_get(config, "StrategyConfig.HyperbandStrategyConfig");
    struct early_stop *stop = &tuning->stop;
    stop->first_step = MAX(json_get_int(hyperband, "MinResource", 1), 1);
    stop->last_step = INT64_MAX;
    if (str_eq(json_get_str(config, "Strategy"), "Hyperband")) {
        stop->rule = EARLY_STOP_HALVING;
        stop->last_step = json_get_int(hyperband, "MaxResource", INT64_MAX);
    } else if (str_eq(json_get_str(config, "TrainingJobEarlyStoppingType"), "Auto")) {
        stop->rule = EARLY_STOP_MEDIAN;
    }
}

static void read_limits(struct tuning *tuning, const json_t *config)
{
    const json_t *limits = json_object_get(config, "ResourceLimits");
    const json_t *criteria = json_object_get(config, "TuningJobCompletionCriteria");
    const json_t *target = json_object_get(criteria, "TargetObjectiveMetricValue");
    int64_t seconds = json_get_int(limits, "MaxRuntimeInSeconds", 0);
    tuning->max_trials = (size_t)json_get_int(limits, "MaxNumberOfTrainingJobs", 0);
    tuning->max_parallel = (size_t)json_get_int(limits, "MaxParallelTrainingJobs", 1);
    tuning->max_run_ms = seconds ? seconds * SECOND_MS : NEVER_MS;
    tuning->target = target ? json_number_value(target) : NAN;
    tuning->patience = (size_t)json_integer_value(
        request_get(criteria, "BestObjectiveNotImproving.MaxNumberOfTrainingJobsNotImproving"));
    tuning->ends_on_convergence =
        str_eq(request_get_str(criteria, "ConvergenceDetected.CompleteOnConvergence"), "Enabled");
}

bool tuning_read(struct tuning *tuning, const json_t *request, struct error *err)
{
    const json_t *definition;
    for (size_t i = 0; (definition = tuning_definition_at(request, i)); i++) {
        if (!add_definition(tuning, request, definition, err)) {
            return false;
        }
    }
    const json_t *config = json_object_get(request, TUNING_CONFIG);
    const char *strategy = json_get_str(config, "Strategy");
    tuning->method = str_eq(strategy, "Random") ? SUGGEST_RANDOM
                     : str_eq(strategy, "Grid") ? SUGGEST_GRID
                                                : SUGGEST_BAYES;
    tuning->seed = (uint64_t)json_get_int(config, "RandomSeed", 0);
    read_early_stop(tuning, config);
    tuning->stop.usual_steps =
        tuning_epochs(json_object_get(tuning_definition_at(request, 0), "StaticHyperParameters"));
    read_limits(tuning, config);
    return tuning->definitions.len > 0 ||
           error_set(err, ERROR_INVALID, "the request lacks a TrainingJobDefinition");
}

void tuning_done(struct tuning *tuning)
{
    VEC_EACH(definition, &tuning->definitions) {
        space_done(&definition->space);
    }
    free(tuning->definitions.items);
    *tuning = (struct tuning){0};
}
