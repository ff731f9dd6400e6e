/* Pipelines' executions for the page: the newest, and the graph of one. */
#include "base/secrets.h"
#include "server/pipelines/execution.h"
#include "server/web/web_api.h"
#include "spec/request.h"

enum { LISTED_MAX = 200 };

static json_t *outline(const char *name, const json_t *record)
{
    json_t *entry = json_pack("{ss}", "Name", name);
    request_carry(entry, "Status", record, EXECUTION_STATUS);
    request_carry(entry, "StartTime", record, "StartTime");
    return entry;
}

bool web_executions_list(const struct call *call, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    if (!catalog_names(call->db, resource_execution.stored, "", &names, err)) {
        return false;
    }
    json_t *list = json_array();
    json_object_set_new(call->output, "Executions", list);
    for (size_t i = 0; i < MIN(names.len, LISTED_MAX); i++) {
        SCOPED_JSON json_t *record = NULL;
        struct error gone;
        if (resources_read(call->db, &resource_execution, names.items[i], &record, &gone)) {
            json_array_append_new(list, outline(names.items[i], record));
        }
    }
    return true;
}

static json_t *node_of(const struct execution *execution, const struct step *step)
{
    const json_t *state = execution_state_of(execution, step->name);
    json_t *node = json_pack("{ss sO so sI sb}", "Name", step->name, "Type",
                             json_object_get(step->json, "Type"), "Needs",
                             json_from_strings(step->needs.items), "Depth", (json_int_t)step->depth,
                             "IsCached", json_object_get(state, "CacheHitResult") != NULL);
    request_carry(node, "Status", state, STEP_STATUS);
    request_carry(node, "Outcome", state, "Metadata.Condition.Outcome");
    json_set_str(node, "Job", step->kind ? request_get_str(state, STEP_MADE) : NULL);
    return node;
}

bool web_executions_read(const struct call *call, struct error *err)
{
    SCOPED(execution_done) struct execution execution = {call->config, .db = call->db};
    if (!call_required(call, "Name", &execution.name, err) || !execution_load(&execution, err)) {
        return false;
    }
    SCOPED_JSON json_t *answer = outline(execution.name, execution.record);
    request_carry(answer, "FailureReason", execution.record, "FailureReason");
    json_t *nodes = json_array();
    json_object_set_new(answer, "Steps", nodes);
    VEC_EACH(step, &execution.definition.steps) {
        json_array_append_new(nodes, node_of(&execution, step));
    }
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn_json(&secrets, request_get(execution.record, EXECUTION_VALUES));
    json_object_update_new(call->output, secrets_mask_json(&secrets, answer));
    return true;
}
