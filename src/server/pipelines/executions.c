#include "server/pipelines/executions.h"

#include <string.h>

#include "aws/digest.h"
#include "base/log.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "job/status/describe.h"
#include "pipeline/expression.h"
#include "server/pipelines/execution.h"
#include "server/pipelines/pipelines.h"
#include "spec/request.h"

enum { ID_LEN = 12 };

static const struct field parameter[] = {
    {"Name", TEXT(1, 256), REQUIRED},
    {"Value", TEXT(0, 1024), REQUIRED},
    {0},
};

static const struct field start[] = {
    {"PipelineName", TEXT(1, 2048), REQUIRED},
    {"PipelineExecutionDisplayName", TEXT(0, 256)},
    {"PipelineExecutionDescription", TEXT(0, 3072)},
    {"PipelineParameters", LIST(DEFINITION_MAX_STEPS, OBJECT(parameter))},
    {"ParallelismConfiguration", OBJECT(pipelines_parallelism)},
    {"ClientRequestToken", TEXT(0, 128)},
    {"SelectiveExecutionConfig", REFUSED},
    {0},
};

/* A client that sends its request again has the same token, and so gets the same execution. */
static char *name_execution(const struct call *call, const char *pipeline)
{
    SCOPED(freep)
    char *token = xstrdup(json_get_str(call->input, "ClientRequestToken")) ?: random_hex(ID_LEN);
    SCOPED(freep) char *seed = xasprintf("%s %s", pipeline, token);
    return xasprintf("%s/execution/%.*s", pipeline, ID_LEN,
                     digest_hex(digest_of(DIGEST_SHA256, seed, strlen(seed))).text);
}

bool executions_start(const struct call *call, struct error *err)
{
    struct call naming = *call;
    naming.type = &resource_pipeline;
    const char *pipeline_name;
    SCOPED_JSON json_t *pipeline = NULL;
    SCOPED_JSON json_t *values = NULL;
    SCOPED(definition_done) struct definition definition = {0};
    SCOPED(resources_unlock) int held = resources_lock();
    if (!schema_check(&(struct field){OBJECT(start)}, call->input, "", err) ||
        !resources_load(&naming, &pipeline_name, &pipeline, err) ||
        !definition_read(&definition, json_get_str(pipeline, "PipelineDefinition"), err) ||
        !definition_values(&definition, json_object_get(call->input, "PipelineParameters"), &values,
                           err)) {
        return false;
    }
    SCOPED(freep) char *name = name_execution(call, pipeline_name);
    SCOPED_JSON json_t *record = NULL;
    if (!resources_read(call->db, call->type, name, &record, err)) {
        record =
            json_pack("{ss sb so s{sO sO s{}}}", EXECUTION_STATUS, "Executing", CATALOG_BUSY, true,
                      "StartTime", describe_time(clock_wall_ms()), RESOURCE_OWN, "Definition",
                      json_object_get(pipeline, "PipelineDefinition"), "Values", values, "Steps");
        static const char *const carried[] = {"PipelineArn", "ParallelismConfiguration",
                                              "PipelineExecutionDisplayName",
                                              "PipelineExecutionDescription"};
        for (size_t i = 0; i < ARRAY_LEN(carried); i++) {
            request_carry(record, carried[i], pipeline, carried[i]);
            request_carry(record, carried[i], call->input, carried[i]);
        }
        if (!resources_add(call->db, call->type, name, record, err)) {
            return false;
        }
    }
    resources_answer_arn(call, record);
    return true;
}

bool executions_stop(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    SCOPED(resources_unlock) int held = resources_lock();
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    if (!json_get_bool(record, CATALOG_BUSY)) {
        return error_set(err, ERROR_INVALID, "the execution cannot be stopped: it is in status %s",
                         json_get_str(record, EXECUTION_STATUS));
    }
    json_set_str(record, EXECUTION_STATUS, "Stopping");
    resources_answer_arn(call, record);
    return resources_write(call->db, call->type, name, record, err);
}

/* SDK v2 reads only one page, so that has them all. */
bool executions_list_steps(const struct call *call, struct error *err)
{
    const char *name;
    const char *order = "Descending";
    SCOPED_JSON json_t *record = NULL;
    if (!call_choice(call, "SortOrder", "Ascending, Descending", &order, err) ||
        !resources_load(call, &name, &record, err)) {
        return false;
    }
    json_t *steps = json_array();
    json_object_set_new(call->output, "PipelineExecutionSteps", steps);
    json_t *state;
    json_object_foreach(request_get(record, EXECUTION_STEPS), name, state) {
        json_object_del(state, RESOURCE_OWN);
        json_array_insert(steps, str_eq(order, "Ascending") ? json_array_size(steps) : 0, state);
    }
    return true;
}

bool executions_list_parameters(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    json_t *list = json_array();
    json_object_set_new(call->output, "PipelineParameters", list);
    const json_t *value;
    json_object_foreach(request_get(record, EXECUTION_VALUES), name, value) {
        SCOPED(freep) char *text = expression_text(value);
        json_array_append_new(list, json_pack("{ss ss}", "Name", name, "Value", text));
    }
    return true;
}

bool executions_describe_definition(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    request_carry(call->output, "PipelineDefinition", record, EXECUTION_DEFINITION);
    request_carry(call->output, "CreationTime", record, "CreationTime");
    return true;
}

/* The lock is held for one step at a time, so that a stop is heard among many. */
static bool advance(struct execution *execution, bool *ret_has_more, struct error *err)
{
    SCOPED(resources_unlock) int held = resources_lock();
    if (!execution_load(execution, err)) {
        return false;
    }
    SCOPED_JSON json_t *before = json_deep_copy(execution->record);
    *ret_has_more = execution_advance(execution);
    if (!json_get_bool(execution->record, CATALOG_BUSY)) {
        log_info("%s: %s", execution->name,
                 json_get_str(execution->record, "FailureReason")
                     ?: json_get_str(execution->record, EXECUTION_STATUS));
    }
    return json_equal(before, execution->record) ||
           resources_write(execution->db, &resource_execution, execution->name, execution->record,
                           err);
}

void executions_tend(const struct server_config *config, struct db *db)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    catalog_busy(db, resource_execution.stored, &names, &err);
    VEC_EACH(name, &names) {
        for (bool has_more = true; has_more;) {
            SCOPED(execution_done) struct execution execution = {config, db, .name = *name};
            if (!advance(&execution, &has_more, &err)) {
                log_error("%s: %s", *name, err.text);
                break;
            }
        }
    }
}
