#include "job/keeper/monitor.h"

#include "base/clock.h"
#include "base/log.h"
#include "db/metrics.h"
#include "job/notify/notifications.h"
#include "job/notify/notifier.h"
#include "job/status/last_metrics.h"
#include "job/status/rule_status.h"

/* A look that is cut short, as a new keeper's first may be, goes on at the next tick. */
enum { LOOK_EVERY_MS = 1000, LOOK_MS_PER_HOST = 10, LOOK_MAX_MS = 50 };

struct observer {
    struct job *job;
    struct metrics *metrics; /* NULL once they cannot be read */
    struct metrics *unreadable;
    int64_t look_at_ms;
    struct latest latest;
    struct referee *referee;
    struct notifier *notifier; /* NULL if nobody is to be told */
};

struct observer *observer_new(struct loop *loop, struct job *job)
{
    struct observer *observer = xmalloc(sizeof(*observer));
    *observer = (struct observer){
        .job = job,
        .metrics = metrics_open(job->dir, job->spec),
        .referee = referee_new(job),
        .notifier = notifier_new(loop, json_object_get(job->spec->settings, SETTING_NOTIFY)),
    };
    return observer;
}

void observer_free(struct observer *observer)
{
    if (observer) {
        notifier_free(observer->notifier);
        referee_free(observer->referee);
        latest_done(&observer->latest);
        metrics_free(observer->metrics);
        metrics_free(observer->unreadable);
        free(observer);
    }
}

static void on_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    struct observer *observer = arg;
    latest_add(&observer->latest, series, point);
    referee_point(observer->referee, series, host, point);
}

/* Returns whether all has been read. */
static bool read_points(struct observer *observer, int64_t deadline_ms)
{
    struct error err;
    for (bool more = observer->metrics; more;) {
        if (clock_now_ms() >= deadline_ms) {
            return false;
        }
        if (!metrics_read(observer->metrics, on_point, observer, &more, &err)) {
            log_warning("the job's metrics are no longer followed: %s", err.text);
            observer->unreadable = TAKE(observer->metrics); /* it owns the names */
            break;
        }
    }
    return true;
}

static bool publish(struct observer *observer)
{
    if (!TAKE_AND_SET(observer->latest.changed, false)) {
        return false;
    }
    json_object_set_new(observer->job->state.readings, READING_METRICS,
                        latest_reading(&observer->latest));
    return true;
}

static bool tell_news(struct observer *observer)
{
    if (!observer->notifier) {
        return false;
    }
    struct job *job = observer->job;
    json_t *told = json_ensure_object(job->state.readings, READING_TOLD);
    SCOPED_JSON json_t *news = news_find(job, told, clock_wall_ms());
    for (size_t i = 0; i < json_array_size(news); i++) {
        notifier_send(observer->notifier, json_array_get(news, i));
    }
    return json_array_size(news) > 0;
}

bool observer_look(struct observer *observer)
{
    int64_t now_ms = clock_now_ms();
    if (now_ms < observer->look_at_ms) {
        return false;
    }
    bool changed = false;
    if (read_points(observer, now_ms + LOOK_MAX_MS)) {
        int64_t hosts = (int64_t)observer->job->spec->hosts.len;
        observer->look_at_ms = now_ms + MAX(hosts * LOOK_MS_PER_HOST, LOOK_EVERY_MS);
        changed = publish(observer);
        changed |= referee_review(observer->referee);
    }
    return tell_news(observer) || changed;
}

void observer_conclude(struct observer *observer)
{
    read_points(observer, NEVER_MS);
    publish(observer);
    referee_conclude(observer->referee, observer->unreadable);
}

void observer_tell_end(struct observer *observer)
{
    tell_news(observer);
    notifier_drain(observer->notifier);
}
