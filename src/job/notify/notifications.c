#include "job/notify/notifications.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "job/status/describe.h"
#include "job/status/rule_status.h"

/* A large save lags while it uploads, so without an error it takes longer to be news. */
#define FAILING_LAG_MS (10 * SECOND_MS)
#define LONG_LAG_MS (5 * MINUTE_MS)
#define LAG_REMINDER_MS HOUR_MS

struct finder {
    const struct job *job;
    json_t *told;
    int64_t wall_ms;
    json_t *news;
};

/* Chat services show "text", and ignore the rest. */
static json_t *add(const struct finder *finder, const char *event, const char *summary)
{
    static const char *const copied[] = {"TrainingJobName", "TrainingJobArn", "TrainingJobStatus",
                                         "SecondaryStatus", "FailureReason",  "Spotter"};
    SCOPED_JSON json_t *description = describe_job(finder->job, finder->wall_ms);
    SCOPED(freep) char *text = xasprintf("%s: %s", finder->job->spec->name, summary);
    json_t *message = json_pack("{si ss sf so}", "Version", 1, "Event", event, "Time",
                                (double)finder->wall_ms / SECOND_MS, "text", json_text(text));
    for (size_t i = 0; i < ARRAY_LEN(copied); i++) {
        json_object_set(message, copied[i], json_object_get(description, copied[i]));
    }
    if (str_eq(event, "Ended")) {
        json_object_set(message, "FinalMetricDataList",
                        json_object_get(description, "FinalMetricDataList"));
    }
    json_array_append_new(finder->news, message);
    return message;
}

static void find_stall(const struct finder *finder)
{
    const json_t *stall = json_object_get(finder->job->state.fields, FIELD_STALL);
    json_t *since = json_object_get(stall, "LastProgressTime");
    int64_t since_s = (int64_t)json_number_value(since);
    /* A report that is completed later may be a little off. */
    if (since && llabs(since_s - json_get_int(finder->told, "StalledSince", 0)) > 1) {
        json_set_int(finder->told, "StalledSince", since_s);
        add(finder, "Stall", json_get_str(stall, "Summary") ?: "Stalled");
    }
}

static void find_frozen(const struct finder *finder)
{
    const json_t *frozen = json_object_get(finder->job->state.fields, FIELD_FROZEN);
    int64_t since_ms = json_get_int(frozen, "SinceMs", 0);
    if (since_ms && since_ms != json_get_int(finder->told, "FrozenSinceMs", 0)) {
        json_set_int(finder->told, "FrozenSinceMs", since_ms);
        add(finder, "Frozen", json_get_str(frozen, "Summary") ?: "Frozen");
    }
}

static void find_lag(const struct finder *finder)
{
    SCOPED_JSON json_t *mirror = describe_mirror(&finder->job->state, finder->wall_ms);
    const char *error = json_get_str(mirror, "LastError");
    int64_t lag_ms = json_get_ms(mirror, "LagSeconds") / SECOND_MS * SECOND_MS;
    const char *key = error ? "FailingLagMs" : "LongLagMs";
    if (lag_ms < (error ? FAILING_LAG_MS : LONG_LAG_MS) ||
        finder->wall_ms - json_get_int(finder->told, key, -LAG_REMINDER_MS) < LAG_REMINDER_MS) {
        return;
    }
    json_set_int(finder->told, key, finder->wall_ms);
    SCOPED(freep)
    char *summary = xasprintf(
        "checkpoints lag by %s, with %s not committed%s%s", units_time(lag_ms).text,
        units_size(json_get_int(mirror, "PendingBytes", 0)).text, error ? ": " : "", error ?: "");
    add(finder, "MirrorLag", summary);
}

static void find_rules(const struct finder *finder)
{
    size_t i;
    json_t *rule;
    json_array_foreach(rule_status_statuses(&finder->job->state), i, rule) {
        SCOPED(freep) char *key = xasprintf("Rule%zu", i);
        if (str_eq(json_get_str(rule, "RuleEvaluationStatus"), "IssuesFound") &&
            !json_get_bool(finder->told, key)) {
            json_object_set_new(finder->told, key, json_true());
            SCOPED(freep)
            char *summary =
                xasprintf("%s has fired: %s", json_get_str(rule, "RuleConfigurationName"),
                          json_get_str(rule, "StatusDetails") ?: "");
            json_object_set(add(finder, "RuleFired", summary), "Rule", rule);
        }
    }
}

static void find_end(const struct finder *finder)
{
    const struct state *state = &finder->job->state;
    const char *reason = state->failure_reason;
    SCOPED(freep)
    char *summary =
        xasprintf("%s%s%s", state_current(state)->status, reason ? ": " : "", reason ?: "");
    add(finder, "Ended", summary);
}

json_t *notifications_due(const struct job *job, json_t *told, int64_t wall_ms)
{
    const struct finder finder = {job, told, wall_ms, json_array()};
    find_stall(&finder);
    find_frozen(&finder);
    find_rules(&finder);
    if (!state_has_ended(&job->state)) {
        find_lag(&finder);
    } else if (!job->spec->parent) { /* of a search, only its own end is news */
        find_end(&finder);
    }
    return finder.news;
}
