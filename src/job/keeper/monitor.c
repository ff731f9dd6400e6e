#include "job/keeper/monitor.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "db/metrics.h"
#include "job/notify/notifications.h"
#include "job/notify/notifier.h"
#include "job/status/final_metrics.h"
#include "job/status/last_metrics.h"
#include "job/status/rule_status.h"

/* A look that is cut short, as a new keeper's first may be, goes on at the next tick. */
enum { LOOK_EVERY_MS = 1000, LOOK_MS_PER_HOST = 10, LOOK_MAX_MS = 50 };

struct monitor {
    struct job *job;
    struct metrics *metrics; /* NULL once they cannot be read */
    struct metrics *unreadable;
    int64_t look_at_ms;
    struct last_metrics latest;
    struct rule_status *rule_status;
    struct notifier *notifier; /* NULL if nobody is to be told */
};

struct monitor *monitor_new(struct loop *loop, struct job *job)
{
    struct monitor *monitor = xmalloc(sizeof(*monitor));
    *monitor = (struct monitor){
        .job = job,
        .metrics = metrics_open(job->dir, job->spec),
        .rule_status = rule_status_new(job),
        .notifier = notifier_new(loop, json_object_get(job->spec->settings, SETTING_NOTIFY)),
    };
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    if (monitor) {
        notifier_free(monitor->notifier);
        rule_status_free(monitor->rule_status);
        last_metrics_done(&monitor->latest);
        metrics_free(monitor->metrics);
        metrics_free(monitor->unreadable);
        free(monitor);
    }
}

static void on_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    struct monitor *monitor = arg;
    last_metrics_add(&monitor->latest, series, point);
    rule_status_point(monitor->rule_status, series, host, point);
}

/* Returns whether all has been read. */
static bool read_points(struct monitor *monitor, int64_t deadline_ms)
{
    struct error err;
    for (bool more = monitor->metrics; more;) {
        if (clock_now_ms() >= deadline_ms) {
            return false;
        }
        if (!metrics_read(monitor->metrics, on_point, monitor, &more, &err)) {
            log_warning("the job's metrics are no longer followed: %s", err.text);
            monitor->unreadable = TAKE(monitor->metrics); /* it owns the names */
            break;
        }
    }
    return true;
}

static bool publish(struct monitor *monitor)
{
    if (!TAKE_AND_SET(monitor->latest.changed, false)) {
        return false;
    }
    json_object_set_new(monitor->job->state.fields, FIELD_METRICS,
                        last_metrics_field(&monitor->latest));
    return true;
}

static bool tell_news(struct monitor *monitor)
{
    if (!monitor->notifier) {
        return false;
    }
    struct job *job = monitor->job;
    json_t *told = json_ensure_object(job->state.fields, FIELD_TOLD);
    SCOPED_JSON json_t *news = notifications_due(job, told, clock_wall_ms());
    for (size_t i = 0; i < json_array_size(news); i++) {
        notifier_send(monitor->notifier, json_array_get(news, i));
    }
    return json_array_size(news) > 0;
}

bool monitor_look(struct monitor *monitor)
{
    int64_t now_ms = clock_now_ms();
    if (now_ms < monitor->look_at_ms) {
        return false;
    }
    bool changed = false;
    if (read_points(monitor, now_ms + LOOK_MAX_MS)) {
        int64_t hosts = (int64_t)monitor->job->spec->hosts.len;
        monitor->look_at_ms = now_ms + MAX(hosts * LOOK_MS_PER_HOST, LOOK_EVERY_MS);
        changed = publish(monitor);
        changed |= rule_status_review(monitor->rule_status);
    }
    return tell_news(monitor) || changed;
}

static bool has_matched(const struct monitor *monitor, const char *name)
{
    VEC_EACH(point, &monitor->latest.series) {
        /* `spotter tune` adds a regex for its objective, in case the script prints it. */
        bool stands_in = monitor->job->spec->parent && final_metrics_matches(point->name, name);
        if (stands_in || (point->source == METRIC_REGEX && str_eq(point->name, name))) {
            return true;
        }
    }
    return false;
}

/* Only the keeper can tell, since a metric may be printed by one host alone. */
static void mention_unmatched(const struct monitor *monitor)
{
    const json_t *definitions = monitor->job->spec->metric_definitions;
    for (size_t i = 0; i < json_array_size(definitions); i++) {
        const json_t *definition = json_array_get(definitions, i);
        if (!has_matched(monitor, json_get_str(definition, "Name"))) {
            SCOPED(freep) char *name = utf8_printable(json_get_str(definition, "Name") ?: "");
            SCOPED(freep) char *regex = utf8_printable(json_get_str(definition, "Regex") ?: "");
            log_warning("the metric %s has no points: its regex never matched a number: %s", name,
                        regex);
        }
    }
}

void monitor_conclude(struct monitor *monitor, bool completed)
{
    read_points(monitor, NEVER_MS);
    publish(monitor);
    if (completed && !monitor->unreadable) {
        mention_unmatched(monitor);
    }
    rule_status_conclude(monitor->rule_status,
                         monitor->unreadable || metrics_has_gap(monitor->metrics));
}

void monitor_tell_end(struct monitor *monitor)
{
    tell_news(monitor);
    notifier_drain(monitor->notifier);
}
