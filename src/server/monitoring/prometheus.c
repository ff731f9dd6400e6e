#include "server/monitoring/prometheus.h"

#include <string.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/str.h"
#include "http/http.h"
#include "job/status/describe.h"
#include "job/status/last_metrics.h"
#include "server/core/access_keys.h"
#include "server/core/auth.h"
#include "spec/request.h"

#define PURPOSE "prometheus"

enum family {
    JOBS,
    INFO,
    ATTEMPT,
    STALLED,
    LAG,
    PENDING,
    FAILING,
    COMMIT,
    RULE,
    VALUE,
    USAGE,
    FAMILIES,
};

static const struct {
    const char *name;
    const char *help;
} families[] = {
    [JOBS] = {"spotter_jobs", "Jobs by status."},
    [INFO] = {"spotter_job_info", "A job that has not ended, with its secondary status."},
    [ATTEMPT] = {"spotter_job_attempt", "The job's attempt, from 1."},
    [STALLED] = {"spotter_job_stalled", "Whether the job is stalled."},
    [LAG] = {"spotter_mirror_lag_seconds", "Age of the oldest change that is not committed."},
    [PENDING] = {"spotter_mirror_pending_bytes", "Checkpoint bytes that are not committed."},
    [FAILING] = {"spotter_mirror_failing", "Whether the mirror's last try failed."},
    [COMMIT] = {"spotter_mirror_last_commit_timestamp_seconds", "When a save was last committed."},
    [RULE] = {"spotter_rule_fired", "Whether the rule has found an issue."},
    [VALUE] = {"spotter_job_metric", "The last value of one of the job's metrics."},
    [USAGE] = {"spotter_job_usage", "The last sample of a resource, as the mean of the hosts."},
};

/* A family's samples must be together. */
struct page {
    struct buf samples[FAMILIES];
    const char *job;
};

static void page_done(struct page *page)
{
    for (size_t i = 0; i < FAMILIES; i++) {
        buf_done(&page->samples[i]);
    }
}

static void add_label(struct buf *out, const char *name, const char *value)
{
    buf_printf(out, "%s=\"", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value)) {
            buf_add_char(out, '\\');
        }
        buf_add(out, *value == '\n' ? "n" : value, 1);
    }
    buf_add_char(out, '"');
}

/* "job" is a label of Prometheus's own. `label` may be NULL. */
static void add(struct page *page, enum family family, const char *label, const char *text,
                const json_t *value)
{
    struct buf *out = &page->samples[family];
    buf_printf(out, "%s{", families[family].name);
    if (page->job) {
        add_label(out, "training_job", page->job);
    }
    if (label) {
        buf_add_str(out, page->job ? "," : "");
        add_label(out, label, text ?: "");
    }
    const char *word = json_string_value(value);
    if (word) {
        buf_printf(out, "} %s\n", *word == 'N' ? "NaN" : *word == '-' ? "-Inf" : "+Inf");
    } else {
        buf_printf(out, "} %.15g\n", json_is_true(value) ? 1 : json_number_value(value));
    }
}

static void add_job(struct page *page, const struct job *job)
{
    SCOPED_JSON json_t *all = describe_job(job, clock_wall_ms());
    const json_t *mirror = request_get(all, "Spotter.Mirror");
    const json_t *commit = json_object_get(mirror, "LastCommitTime");
    page->job = job->spec->name;
    add(page, INFO, "status", json_get_str(all, "SecondaryStatus"), json_true());
    add(page, ATTEMPT, NULL, NULL, request_get(all, "Spotter.Attempt"));
    add(page, STALLED, NULL, NULL, json_boolean(json_is_object(request_get(all, "Spotter.Stall"))));
    add(page, LAG, NULL, NULL, json_object_get(mirror, "LagSeconds"));
    add(page, PENDING, NULL, NULL, json_object_get(mirror, "PendingBytes"));
    add(page, FAILING, NULL, NULL, json_boolean(json_get_str(mirror, "LastError")));
    if (json_is_number(commit)) {
        add(page, COMMIT, NULL, NULL, commit);
    }
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(all, "DebugRuleEvaluationStatuses"), i, item) {
        add(page, RULE, "rule", json_get_str(item, "RuleConfigurationName"),
            json_boolean(str_eq(json_get_str(item, "RuleEvaluationStatus"), "IssuesFound")));
    }
    json_array_foreach(json_object_get(all, "FinalMetricDataList"), i, item) {
        add(page, VALUE, "name", json_get_str(item, "MetricName"), json_object_get(item, "Value"));
    }
    json_t *usage = json_object_get(json_object_get(job->state.fields, FIELD_METRICS), "Usage");
    const char *name;
    json_object_foreach(usage, name, item) {
        add(page, USAGE, "name", name, item);
    }
    page->job = NULL;
}

static void count_job(const struct db_outline *job, void *counts)
{
    json_set_int(counts, job->status, json_get_int(counts, job->status, 0) + 1);
}

static bool recorder(struct page *page, struct error *err)
{
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(strv_done) struct strv names = {0};
    if (!db_open(&db, err) || !db_unended_before(db, INT64_MAX, &names, err)) {
        return false;
    }
    VEC_EACH(name, &names) {
        SCOPED(job_done) struct job job = {0};
        struct error gone;
        if (job_load(&job, db, *name, &gone) && !state_has_ended(&job.state)) {
            add_job(page, &job);
        }
    }
    SCOPED_JSON json_t *counts = json_object();
    if (!db_outlines(db, count_job, counts, err)) {
        return false;
    }
    for (enum job_status status = JOB_IN_PROGRESS; status <= JOB_STOPPED; status++) {
        const char *name = state_status_name(status);
        add(page, JOBS, "status", name, json_object_get(counts, name));
    }
    return true;
}

bool prometheus_publish_token(const struct server_config *config, struct error *err)
{
    SCOPED(freep) char *token = access_keys_derive(config->key.secret_key, PURPOSE);
    SCOPED(freep) char *path = NULL;
    return home_path(PROMETHEUS_TOKEN_FILE, &path, err) &&
           fs_write(path, token, strlen(token), 0600, err);
}

bool prometheus_is_asked(const struct exchange *exchange)
{
    return str_eq(exchange->method, "GET") && str_eq(exchange->path, "/metrics") &&
           !str_starts(http_header(&exchange->headers, "authorization") ?: "", "AWS");
}

static bool is_allowed(const struct exchange *exchange)
{
    SCOPED(freep) char *token = access_keys_derive(exchange->config->key.secret_key, PURPOSE);
    const char *given =
        str_after(http_header(&exchange->headers, "authorization") ?: "", "Bearer ");
    return given && auth_same_secret(given, token);
}

void prometheus_answer(struct exchange *exchange)
{
    struct reply *reply = &exchange->reply;
    SCOPED(page_done) struct page page = {0};
    struct error err;
    strv_add(&reply->headers, "Content-Type: text/plain; version=0.0.4; charset=utf-8");
    if (!is_allowed(exchange)) {
        reply->status = 401;
        strv_add(&reply->headers, "WWW-Authenticate: Bearer");
        buf_add_str(&reply->body, "send the header 'Authorization: Bearer TOKEN', with the token "
                                  "in $SPOTTER_HOME/" PROMETHEUS_TOKEN_FILE "\n");
    } else if (!recorder(&page, &err)) {
        reply->status = 500;
        buf_printf(&reply->body, "%s\n", err.text);
    } else {
        reply->status = 200;
        for (size_t i = 0; i < FAMILIES; i++) {
            buf_printf(&reply->body, "# HELP %s %s\n# TYPE %s gauge\n%s", families[i].name,
                       families[i].help, families[i].name, buf_str(&page.samples[i]));
        }
    }
}
