#include "job/queue/queue.h"

#include "backend/backends.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "host/attempt/accelerators.h"
#include "job/queue/fixed_port.h"
#include "sys/lock.h"

enum { SOON_MS = 100, LATE_MS = 5000 };

static int64_t max_jobs(const struct spec *spec)
{
    return json_get_int(spec->settings, SETTING_MAX_JOBS, 0);
}

static bool asks_for_gpus(const struct spec *spec)
{
    return spec->gpus > 0 || spec->gpus == SPEC_ALL_GPUS;
}

bool queue_applies(const struct spec *spec)
{
    return max_jobs(spec) > 0 || asks_for_gpus(spec) || fixed_port_applies(spec);
}

void queue_join(struct queue_place *place, const struct spec *spec)
{
    *place = (struct queue_place){.needs_port = fixed_port_needed(spec), .port_lock = -1};
    if (asks_for_gpus(spec)) {
        accelerators_machine_gpus(&place->machine_gpus);
    }
}

/* Loading a job is what finds out that its keeper has died, so a dead one holds up nobody. */
static bool look_ahead(const struct job *job, struct queue_answer *answer, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    if (!db_unended_before(job->db, job->id, &names, err)) {
        return false;
    }
    int64_t limit = max_jobs(job->spec);
    int64_t running = 0;
    for (size_t i = 0; i < names.len && !answer->waits_for; i++) {
        SCOPED(job_done) struct job other = {0};
        struct error gone;
        if (!job_load(&other, job->db, names.items[i], &gone) || state_has_ended(&other.state) ||
            backend_of(other.spec)->remote || other.spec->kind->is_controller ||
            other.spec->kind == &job_kind_endpoint) {
            continue;
        }
        if (str_eq(state_current(&other.state)->status, STATE_QUEUED)) {
            answer->waits_for = "Waiting behind earlier jobs";
            answer->ask_again_ms =
                MIN(SOON_MS * MAX((int64_t)names.len / MAX(limit, 4), 1), LATE_MS);
        } else if (++running == limit) {
            answer->waits_for = "Waiting for a running job to end";
        }
    }
    return true;
}

static bool take_gpus(struct queue_place *place, size_t wanted, struct error *err)
{
    const struct strv *machine_gpus = &place->machine_gpus;
    for (size_t i = 0; i < machine_gpus->len && place->gpus.len < wanted; i++) {
        SCOPED(freep) char *name = xasprintf("spotter-gpu-%s", machine_gpus->items[i]);
        int lock;
        if (lock_take_name(name, &lock, err)) {
            VEC_PUSH(&place->locks, lock);
            strv_add(&place->gpus, machine_gpus->items[i]);
        } else if (err->kind != ERROR_CONFLICT) {
            return false;
        }
    }
    return true;
}

static void give_back_gpus(struct queue_place *place)
{
    VEC_EACH(lock, &place->locks) {
        fd_close(lock);
    }
    place->locks.len = 0;
    strv_done(&place->gpus);
}

static void warn_of_shortage(const struct queue_place *place, const struct spec *spec)
{
    size_t asked = 0;
    VEC_EACH(group, &spec->groups) {
        asked += group->count * (size_t)MAX(group->gpus, 0);
    }
    size_t there = place->machine_gpus.len;
    const char *none = there > 0 && place->gpus.len == 0 ? ", so no host gets one" : "";
    if (asked > place->gpus.len) {
        log_warning("the job asks for %zu GPUs%s, and this machine has %zu%s", asked,
                    spec->hosts.len > 1 ? " in all" : "", there, none);
    } else if (*none) {
        log_warning("the job has more hosts than this machine has GPUs%s", none);
    }
}

bool queue_try(struct queue_place *place, const struct job *job, struct queue_answer *ret_answer,
               struct error *err)
{
    size_t wanted =
        accelerators_gpus_before(job->spec, place->machine_gpus.len, job->spec->hosts.len);
    struct queue_answer answer = {.ask_again_ms = SOON_MS};
    if (!look_ahead(job, &answer, err) || (!answer.waits_for && !take_gpus(place, wanted, err))) {
        return false;
    }
    if (!answer.waits_for && place->gpus.len < wanted) {
        answer.waits_for = "Waiting for GPUs that another job has";
    }
    if (!answer.waits_for && place->needs_port &&
        !fixed_port_take(&place->port_lock, &place->port_taken)) {
        if (place->port_taken.kind != ERROR_CONFLICT) {
            *err = place->port_taken;
            return false;
        }
        answer.waits_for = place->port_taken.text;
    }
    if (answer.waits_for) {
        give_back_gpus(place);
    } else {
        warn_of_shortage(place, job->spec);
    }
    *ret_answer = answer;
    return true;
}

void queue_leave(struct queue_place *place)
{
    give_back_gpus(place);
    if (place->needs_port) {
        fd_close(&place->port_lock);
    }
    free(place->locks.items);
    strv_done(&place->machine_gpus);
    *place = (struct queue_place){0};
}
