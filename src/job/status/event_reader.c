#include "job/status/event_reader.h"

#include "base/log.h"
#include "spec/layout.h"

enum { TICK_MS = 100, TICK_MS_PER_HOST = 2, CALM_TICK_MS = 500, CALM_AFTER_MS = 10000 };

struct visit {
    struct trail *trail;
    size_t host;
};

void trail_init(struct trail *trail, struct job *job)
{
    *trail = (struct trail){.job = job, .offsets = xcalloc(job->spec->hosts.len, sizeof(int64_t))};
    trail->heard_ms = clock_now_ms();
    tally_init(&trail->tally, &job->spec->hosts);
}

void trail_done(struct trail *trail)
{
    tally_done(&trail->tally);
    free(trail->offsets);
    *trail = (struct trail){0};
}

static void on_event(const json_t *event, void *arg)
{
    const struct visit *visit = arg;
    struct trail *trail = visit->trail;
    trail->heard = true;
    trail->heard_ms = clock_now_ms();
    trail->changed |=
        tally_event(&trail->tally, visit->host, event, &trail->job->state, trail->heard_ms);
}

static void read_host(struct trail *trail, size_t host)
{
    const struct job *job = trail->job;
    SCOPED(freep)
    char *path = layout_attempt_file(job->dir, job->state.attempt, job->spec->hosts.items[host],
                                     LAYOUT_EVENTS);
    struct error err;
    if (!events_follow(path, &trail->offsets[host], on_event, &(struct visit){trail, host}, &err) &&
        !TAKE_AND_SET(trail->complained, true)) {
        log_error("%s", err.text);
    }
}

void trail_read(struct trail *trail)
{
    for (size_t i = 0; i < trail->job->spec->hosts.len; i++) {
        read_host(trail, i);
    }
    trail->changed |= tally_readings(&trail->tally, &trail->job->state);
}

void trail_gone(struct trail *trail, size_t host, const char *how)
{
    read_host(trail, host);
    tally_gone(&trail->tally, host, how, clock_wall_ms());
}

int64_t trail_tick_ms(const struct trail *trail)
{
    int64_t least_ms = clock_now_ms() - trail->heard_ms < CALM_AFTER_MS ? TICK_MS : CALM_TICK_MS;
    return MAX((int64_t)trail->job->spec->hosts.len * TICK_MS_PER_HOST, least_ms);
}
