#include "server/web/web_facts.h"

#include "base/secrets.h"
#include "job/status/describe.h"
#include "job/status/last_metrics.h"
#include "observe/text/metric_goal.h"
#include "spec/parameters.h"

/* Turns a list of objects into one object. */
static json_t *by_name(const json_t *list, const char *name_member)
{
    json_t *values = json_object();
    size_t i;
    const json_t *item;
    json_array_foreach(list, i, item) {
        json_object_set(values, json_get_str(item, name_member), json_object_get(item, "Value"));
    }
    return values;
}

json_t *web_facts_take(struct job *job)
{
    SCOPED_JSON json_t *tags = NULL;
    struct error just_removed;
    db_read_tags(job->db, job->id, &tags, &just_removed);
    /* Inside the request, tags are masked by their keys and by the job's other secrets. */
    json_object_set_new(job->spec->request, "Tags", by_name(tags, "Key"));
    describe_hide_secrets(job);
    SCOPED_JSON json_t *parameters = spec_parameters(job->spec);
    const json_t *metrics = json_object_get(job->state.fields, FIELD_METRICS);
    return json_pack("{so sO so}", "Parameters", secrets_mask_json(NULL, parameters), "Tags",
                     json_object_get(job->spec->request, "Tags"), "Metrics",
                     by_name(json_object_get(metrics, "Values"), "Name"));
}

void web_facts_add_goal(json_t *output, const char *metric)
{
    static const char *const words[] = {[METRIC_GOAL_UNKNOWN] = "",
                                        [METRIC_GOAL_LOWEST] = "Lowest",
                                        [METRIC_GOAL_HIGHEST] = "Highest"};
    json_t *goals = json_ensure_object(output, "Goals");
    if (!json_object_get(goals, metric)) {
        json_set_str(goals, metric, words[metric_goal_of(metric)]);
    }
}

void web_facts_add_goals(json_t *output, const json_t *facts)
{
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(facts, "Metrics"), name, value) {
        web_facts_add_goal(output, name);
    }
}

void web_facts_add_now(json_t *output, int64_t wall_ms)
{
    json_object_set_new(output, "Now", json_real((double)wall_ms / SECOND_MS));
}
