#include "job/keeper/agent_watch.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/keeper_pulse.h"
#include "spec/layout.h"

enum { LOOK_EVERY_MS = 1000 };

void agent_watch_done(struct agent_watch *watch)
{
    free(watch->hosts);
    free(watch->message);
    *watch = (struct agent_watch){0};
}

/* Opening the file makes NFS ask its server for the time. */
static void feel(struct agent_pulse *pulse, const struct job *job, size_t host, int64_t now_ms)
{
    SCOPED(freep)
    char *path = layout_attempt_file(job->dir, job->state.attempt, job->spec->hosts.items[host],
                                     LAYOUT_EVENTS);
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat st;
    if (fd >= 0 && fstat(fd, &st) == 0 &&
        (st.st_mtim.tv_sec != pulse->touched.tv_sec ||
         st.st_mtim.tv_nsec != pulse->touched.tv_nsec)) {
        *pulse = (struct agent_pulse){st.st_mtim, now_ms};
    }
}

static void report(struct agent_watch *watch, struct job *job, size_t host)
{
    SCOPED(freep)
    char *summary = xasprintf("Frozen: the agent of %s has not run for %s, so nothing watches the "
                              "script or stores its checkpoints",
                              job->spec->hosts.items[host], units_time(PULSE_FROZEN_MS).text);
    log_warning("%s; 'spotter stop --now %s' ends the job", summary, job->spec->name);
    json_object_set_new(job->state.fields, FIELD_FROZEN,
                        json_pack("{ss sI}", "Summary", summary, "SinceMs",
                                  (json_int_t)clock_to_wall_ms(watch->hosts[host].seen_ms)));
    str_assign(&watch->message, state_current(&job->state)->message);
    state_enter(&job->state, state_current(&job->state)->status, summary, clock_wall_ms());
}

static void withdraw(struct agent_watch *watch, struct state *state)
{
    const char *summary = json_get_str(json_object_get(state->fields, FIELD_FROZEN), "Summary");
    if (watch->message && str_eq(state_current(state)->message, summary)) {
        state_enter(state, state_current(state)->status, watch->message, clock_wall_ms());
    }
    json_object_del(state->fields, FIELD_FROZEN);
}

bool agent_watch_look(struct agent_watch *watch, const struct event_reader *events, int64_t now_ms)
{
    struct job *job = events->job;
    size_t count = job->spec->hosts.len;
    if (now_ms - watch->looked_ms < LOOK_EVERY_MS) {
        return false;
    }
    watch->hosts = watch->hosts ?: xcalloc(count, sizeof(*watch->hosts));
    /* After the whole machine has paused, the agents have not had the time to run either. */
    bool was_away = now_ms - TAKE_AND_SET(watch->looked_ms, now_ms) >= PULSE_FROZEN_MS / 2;
    size_t frozen = count;
    bool any_destroyed = false;
    for (size_t i = count; i-- > 0;) {
        const struct merge_hosts_host *host = &events->merged.hosts[i];
        bool should_run = host->status && !host->has_ended && !host->gone;
        if (!should_run || was_away) {
            watch->hosts[i] = (struct agent_pulse){0};
        }
        if (should_run) {
            feel(&watch->hosts[i], job, i, now_ms);
        }
        frozen = agent_watch_silence_ms(watch, i) >= PULSE_FROZEN_MS ? i : frozen;
        any_destroyed |= host->destroyed;
    }
    if ((frozen < count) == (json_object_get(job->state.fields, FIELD_FROZEN) != NULL)) {
        return false;
    }
    if (frozen < count) {
        report(watch, job, frozen);
        return true;
    }
    if (watch->message && !any_destroyed) {
        log_info("the frozen agent runs again");
    }
    withdraw(watch, &job->state);
    return true;
}

int64_t agent_watch_silence_ms(const struct agent_watch *watch, size_t host)
{
    return watch->hosts && watch->hosts[host].seen_ms
               ? watch->looked_ms - watch->hosts[host].seen_ms
               : 0;
}
