#include "job/status/rule_status.h"

#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "job/status/longest_stall.h"
#include "observe/rules/rule_config.h"
#include "observe/rules/rule_engine.h"

#define NAME "RuleConfigurationName"
#define STATUS "RuleEvaluationStatus"
#define PROFILER_CONFIGURATIONS "ProfilerRuleConfigurations"
#define NO_PROFILER "Spotter does not evaluate profiler rules"

struct rule_status {
    struct job *job;
    struct rule_engine *rules;
};

static json_t *make_status(const json_t *config, enum rule_state status, const char *details,
                           int64_t wall_ms)
{
    SCOPED(freep)
    char *cut = details ? xstrndup(details, utf8_prefix(details, STATE_REASON_MAX)) : NULL;
    return json_pack("{ss ss so* sf}", NAME, json_get_str(config, NAME) ?: "", STATUS,
                     rule_state_name(status), "StatusDetails", cut ? json_text(cut) : NULL,
                     "LastModifiedTime", (double)wall_ms / SECOND_MS);
}

static bool is_settled(const json_t *status)
{
    return status && !str_eq(json_get_str(status, STATUS), rule_state_name(RULE_IN_PROGRESS));
}

static json_t *all_alike(const json_t *configs, enum rule_state status, const char *details,
                         int64_t wall_ms)
{
    json_t *statuses = json_array();
    for (size_t i = 0; i < json_array_size(configs); i++) {
        json_array_append_new(statuses,
                              make_status(json_array_get(configs, i), status, details, wall_ms));
    }
    return statuses;
}

static const json_t *configs_of(const struct job *job)
{
    return json_object_get(job->spec->request, RULE_CONFIG_CONFIGURATIONS);
}

json_t *rule_status_statuses(const struct state *state)
{
    return json_object_get(json_object_get(state->fields, FIELD_RULES), "Statuses");
}

struct rule_status *rule_status_new(struct job *job)
{
    if (json_array_size(configs_of(job)) == 0) {
        return NULL;
    }
    if (!rule_status_statuses(&job->state)) {
        json_object_set_new(
            json_ensure_object(job->state.fields, FIELD_RULES), "Statuses",
            all_alike(configs_of(job), RULE_IN_PROGRESS, NULL, job->state.created_ms));
    }
    struct rule_status *rule_status = xmalloc(sizeof(*rule_status));
    *rule_status = (struct rule_status){.job = job, .rules = rule_engine_new(job->spec)};
    return rule_status;
}

void rule_status_free(struct rule_status *rule_status)
{
    if (rule_status) {
        rule_engine_free(rule_status->rules);
        free(rule_status);
    }
}

void rule_status_point(struct rule_status *rule_status, size_t series, size_t host,
                       const struct metric_point *point)
{
    if (rule_status) {
        rule_engine_point(rule_status->rules, series, host, point);
    }
}

static void record(const struct rule_status *rule_status, size_t index, struct rule_result result)
{
    struct job *job = rule_status->job;
    json_t *status = make_status(json_array_get(configs_of(job), index), result.status,
                                 result.details, clock_wall_ms());
    json_array_set_new(rule_status_statuses(&job->state), index, status);
    SCOPED(freep) char *name = utf8_printable(json_get_str(status, NAME));
    if (result.status != RULE_NO_ISSUES) {
        SCOPED(freep) char *details = utf8_printable(result.details);
        log_warning("the rule %s %s: %s", name,
                    result.status == RULE_ERROR ? "cannot be evaluated" : "has fired", details);
    }
    if (result.status == RULE_ISSUES_FOUND && result.stops && !rule_status_stopper(&job->state)) {
        json_set_str(json_object_get(job->state.fields, FIELD_RULES), "Stopper", name);
    }
}

static bool publish(const struct rule_status *rule_status)
{
    const json_t *statuses = rule_status_statuses(&rule_status->job->state);
    bool changed = false;
    for (size_t i = 0; i < json_array_size(configs_of(rule_status->job)); i++) {
        const struct rule_result *result = rule_engine_result(rule_status->rules, i);
        if (result->status != RULE_IN_PROGRESS && !is_settled(json_array_get(statuses, i))) {
            record(rule_status, i, *result);
            changed = true;
        }
    }
    return changed;
}

/* `wall_ms` is how far a stall that has not ended is known to have lasted. */
static void pass_on_stall(const struct rule_status *rule_status, int64_t wall_ms)
{
    int64_t silence_ms;
    const char *summary = longest_stall(&rule_status->job->state, wall_ms, &silence_ms);
    if (summary) {
        rule_engine_stall(rule_status->rules, summary, silence_ms);
    }
}

bool rule_status_review(struct rule_status *rule_status)
{
    if (!rule_status) {
        return false;
    }
    pass_on_stall(rule_status, clock_wall_ms());
    return publish(rule_status);
}

void rule_status_conclude(struct rule_status *rule_status, bool blind)
{
    if (!rule_status) {
        return;
    }
    bool trained = false;
    VEC_EACH(transition, &rule_status->job->state.transitions) {
        trained |= str_eq(transition->status, "Training");
    }
    if (blind) {
        rule_engine_gap(rule_status->rules);
    }
    pass_on_stall(rule_status, 0);
    rule_engine_conclude(rule_status->rules, trained);
    publish(rule_status);
}

const char *rule_status_stopper(const struct state *state)
{
    return json_get_str(json_object_get(state->fields, FIELD_RULES), "Stopper");
}

void rule_status_describe(const struct job *job, json_t *answer)
{
    const struct state *state = &job->state;
    json_t *statuses = json_deep_copy(rule_status_statuses(state))
                           ?: all_alike(configs_of(job), RULE_IN_PROGRESS, NULL, state->created_ms);
    for (size_t i = 0; state_has_ended(state) && i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        if (!is_settled(status)) {
            json_array_set_new(statuses, i,
                               make_status(status, RULE_ERROR,
                                           "nothing evaluated the rule up to the job's end",
                                           state->ended_ms));
        }
    }
    json_object_set_new(answer, "DebugRuleEvaluationStatuses", statuses);
    const json_t *profiler = json_object_get(job->spec->request, PROFILER_CONFIGURATIONS);
    if (profiler) {
        json_object_set_new(answer, "ProfilerRuleEvaluationStatuses",
                            all_alike(profiler, RULE_ERROR, NO_PROFILER, state->created_ms));
    }
}
