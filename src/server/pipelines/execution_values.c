/* What a step's expressions can refer to. */
#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/jsonpath.h"
#include "pipeline/expression.h"
#include "server/pipelines/execution.h"
#include "server/pipelines/pipelines.h"
#include "server/sagemaker/jobs.h"
#include "server/sagemaker/list_trials.h"
#include "spec/request.h"

#define PROPERTY_FILE_MAX_BYTES (5 * MIB)

struct scope {
    const struct execution *execution;
    const struct step *step;
};

static json_t *date_of(int64_t wall_ms)
{
    return json_sprintf("%s.%03dZ", units_utc("%Y-%m-%dT%H:%M:%S", wall_ms).text,
                        (int)(wall_ms % SECOND_MS));
}

static json_t *variable_of(const struct scope *scope, const char *name)
{
    const struct execution *execution = scope->execution;
    if (str_ends(name, "JobName")) {
        SCOPED(freep) char *job = execution_name_for(execution, scope->step);
        return json_string(job);
    }
    return str_eq(name, "PipelineExecutionId") ? json_string(path_base(execution->name))
           : str_eq(name, "PipelineName")
               ? json_stringn(execution->name, strcspn(execution->name, "/"))
           : str_eq(name, "StartDateTime") ? date_of(json_get_ms(execution->record, "StartTime"))
           : str_eq(name, "CurrentDateTime")
               ? date_of(clock_wall_ms())
               : json_incref(json_object_get(execution->record, name));
}

static bool add_best_trials(const struct execution *execution, json_t *tuner, struct error *err)
{
    const char *goal =
        request_get_str(tuner, "BestTrainingJob.FinalHyperParameterTuningJobObjectiveMetric.Type")
            ?: request_get_str(
                   tuner, "HyperParameterTuningJobConfig.HyperParameterTuningJobObjective.Type");
    json_t *ranked = json_array();
    json_object_set_new(tuner, "TrainingJobSummaries", ranked);
    SCOPED(freep) char *token = xstrdup("");
    while (token) {
        SCOPED_JSON json_t *page = NULL;
        json_t *query = json_pack("{sO ss ss si ss}", "HyperParameterTuningJobName",
                                  json_object_get(tuner, "HyperParameterTuningJobName"), "SortBy",
                                  "FinalObjectiveMetricValue", "SortOrder",
                                  str_eq(goal, "Maximize") ? "Descending" : "Ascending",
                                  "MaxResults", 100, "NextToken", token);
        if (!execution_call(execution, (struct operation){.run = list_trials}, query, &page, err)) {
            return false;
        }
        size_t i;
        json_t *trial;
        json_array_foreach(json_object_get(page, "TrainingJobSummaries"), i, trial) {
            if (str_eq(json_get_str(trial, "ObjectiveStatus"), "Succeeded")) {
                json_array_append(ranked, trial);
            }
        }
        str_assign(&token, json_get_str(page, "NextToken"));
    }
    return true;
}

/* A step's properties are the description of what it has made. */
static bool read_properties(const struct execution *execution, const struct step *step,
                            json_t **ret_properties, struct error *err)
{
    const json_t *state = execution_state_of(execution, step->name);
    const char *made = request_get_str(state, STEP_MADE);
    if (!made) {
        *ret_properties =
            json_pack("{sb}", "Outcome",
                      str_eq(request_get_str(state, "Metadata.Condition.Outcome"), "True"));
        return true;
    }
    if (!step->kind) {
        return resources_read(execution->db,
                              step->type == STEP_MODEL ? &resource_model : &resource_package, made,
                              ret_properties, err);
    }
    return execution_call(execution, (struct operation){.run = jobs_describe, step->kind},
                          json_pack("{ss}", job_kind_word(step->kind, "JobName").text, made),
                          ret_properties, err) &&
           (step->kind != &job_kind_tuning || add_best_trials(execution, *ret_properties, err));
}

static bool locate_property_file(const struct step *step, json_t *properties, const char *name,
                                 json_t **ret_uri, struct error *err)
{
    size_t i;
    const json_t *file;
    json_array_foreach(json_object_get(step->json, "PropertyFiles"), i, file) {
        if (!str_eq(json_get_str(file, "PropertyFileName"), name)) {
            continue;
        }
        size_t k;
        const json_t *output;
        json_array_foreach(request_get(properties, "ProcessingOutputConfig.Outputs"), k, output) {
            if (str_eq(json_get_str(output, "OutputName"), json_get_str(file, "OutputName"))) {
                SCOPED(freep)
                char *uri = path_join(request_get_str(output, "S3Output.S3Uri"),
                                      json_get_str(file, "FilePath") ?: "");
                *ret_uri = json_text(uri);
                return true;
            }
        }
    }
    return error_set(err, ERROR_INVALID, "%s has no such property file in any of its outputs",
                     step->name);
}

static bool get_property(const struct execution *execution, const char *reference,
                         json_t **ret_value, struct error *err)
{
    SCOPED(freep) char *name = xstrndup(reference, strcspn(reference, ".["));
    const struct step *step = definition_find(&execution->definition, name);
    const char *path = reference + strlen(name);
    const char *file = str_after(path, ".PropertyFiles.");
    SCOPED_JSON json_t *properties = NULL;
    return read_properties(execution, step, &properties, err) &&
           (file ? locate_property_file(step, properties, file, ret_value, err)
                 : jsonpath_get(path, properties, ret_value, err));
}

/* The definition has been checked, so whatever is referred to is there. */
static bool get(void *arg, const char *reference, json_t **ret_value, struct error *err)
{
    const struct scope *scope = arg;
    const char *parameter = str_after(reference, "Parameters.");
    const char *property = str_after(reference, "Steps.");
    if (property) {
        return get_property(scope->execution, property, ret_value, err);
    }
    const json_t *values = request_get(scope->execution->record, EXECUTION_VALUES);
    *ret_value = parameter ? json_incref(json_object_get(values, parameter))
                           : variable_of(scope, str_after(reference, "Execution."));
    return true;
}

static bool read_json(void *arg, const char *uri, json_t **ret_value, struct error *err)
{
    (void)arg;
    SCOPED(buf_done) struct buf text = {0};
    return pipelines_read_object(uri, PROPERTY_FILE_MAX_BYTES, &text, err) &&
           json_parse(buf_str(&text), text.len, ret_value, err);
}

bool execution_resolve(const struct execution *execution, const struct step *step,
                       const json_t *value, json_t **ret_value, struct error *err)
{
    struct scope scope = {execution, step};
    return expression_resolve(&(struct expression_world){get, read_json, &scope}, value, ret_value,
                              err);
}
