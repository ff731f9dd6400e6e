#include "job/status/event_reader.h"

#include "base/log.h"
#include "spec/layout.h"

enum { TICK_MS = 100, TICK_MS_PER_HOST = 2, CALM_TICK_MS = 500, CALM_AFTER_MS = 10000 };

struct visit {
    struct event_reader *events;
    size_t host;
};

void event_reader_init(struct event_reader *events, struct job *job)
{
    *events = (struct event_reader){.job = job,
                                    .offsets = xcalloc(job->spec->hosts.len, sizeof(int64_t))};
    events->heard_ms = clock_now_ms();
    merge_hosts_init(&events->merged, &job->spec->hosts);
}

void event_reader_done(struct event_reader *events)
{
    merge_hosts_done(&events->merged);
    free(events->offsets);
    *events = (struct event_reader){0};
}

static void on_event(const json_t *event, void *arg)
{
    const struct visit *visit = arg;
    struct event_reader *events = visit->events;
    events->heard = true;
    events->heard_ms = clock_now_ms();
    events->changed |= merge_hosts_event(&events->merged, visit->host, event, &events->job->state,
                                         events->heard_ms);
}

static void read_host(struct event_reader *events, size_t host)
{
    const struct job *job = events->job;
    SCOPED(freep)
    char *path = layout_attempt_file(job->dir, job->state.attempt, job->spec->hosts.items[host],
                                     LAYOUT_EVENTS);
    struct error err;
    if (!events_follow(path, &events->offsets[host], on_event, &(struct visit){events, host},
                       &err) &&
        !TAKE_AND_SET(events->complained, true)) {
        log_error("%s", err.text);
    }
}

void event_reader_read(struct event_reader *events)
{
    for (size_t i = 0; i < events->job->spec->hosts.len; i++) {
        read_host(events, i);
    }
    events->changed |= merge_hosts_fields(&events->merged, &events->job->state);
}

void event_reader_gone(struct event_reader *events, size_t host, const char *how)
{
    read_host(events, host);
    merge_hosts_gone(&events->merged, host, how, clock_wall_ms());
}

int64_t event_reader_tick_ms(const struct event_reader *events)
{
    int64_t least_ms = clock_now_ms() - events->heard_ms < CALM_AFTER_MS ? TICK_MS : CALM_TICK_MS;
    return MAX((int64_t)events->job->spec->hosts.len * TICK_MS_PER_HOST, least_ms);
}
