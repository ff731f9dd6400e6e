#include "job/tuning/controller.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "formats/logfile.h"
#include "job/keeper/late_notifier.h"
#include "job/record/own_variables.h"
#include "job/record/spawn_detached.h"
#include "job/status/trial_list.h"
#include "job/tuning/sweep.h"
#include "job/tuning/trial_watch.h"
#include "spec/layout.h"
#include "spec/parameters.h"
#include "sys/loop.h"

enum { TICK_MS = 200, TICK_MS_PER_TRIAL = 5 };

struct running {
    size_t index; /* among the sweep's trials */
    struct trial_watch *watch;
};

struct controller {
    struct db *db;
    struct job job;
    bool changed; /* the trials differ from the row */
    trial_equipper *equip;
    struct sweep sweep;
    VEC(struct running) running;
    struct events ledger;
    struct logfile_writer *log;
    struct loop *loop;
    struct loop_source *ticker;
    bool failed;
    struct error *err;
};

static bool record(struct controller *controller, const struct trial *trial, struct error *err)
{
    controller->changed = true;
    return events_append(&controller->ledger, EVENT_TRIAL, trial_to_json(trial, SIZE_MAX), err);
}

static bool conclude(struct controller *controller, const struct trial *trial, struct error *err)
{
    const char *metric = controller->sweep.tuning.definitions.items[trial->definition].metric;
    sweep_drop_stand_ins(&controller->sweep);
    SCOPED(freep) char *news = trial_list_tell(trial, metric);
    (trial->status == JOB_FAILED ? log_warning : log_info)("%s", news);
    return record(controller, trial, err);
}

static bool lose(struct controller *controller, struct trial *trial, struct error *err)
{
    trial->status = JOB_FAILED;
    trial->ended_ms = clock_wall_ms();
    free(TAKE_AND_SET(trial->reason, own_secrets_mask(err->text)));
    return conclude(controller, trial, err);
}

static bool watch(struct controller *controller, struct trial *trial, struct error *err)
{
    struct running running = {.index = trial->number - 1};
    if (!trial_watch_open(&controller->job, trial->name, &running.watch, err)) {
        return err->kind == ERROR_NOT_FOUND && lose(controller, trial, err);
    }
    VEC_PUSH(&controller->running, running);
    return true;
}

static struct trial *add_trial(struct controller *controller, size_t definition, json_t *values)
{
    struct trials *trials = &controller->sweep.trials;
    size_t number = trials->all.len + 1;
    VEC_PUSH(&trials->all,
             (struct trial){number, trial_start_name(controller->job.spec, number), definition,
                            json_incref(values), .created_ms = clock_wall_ms()});
    return &trials->all.items[number - 1];
}

static bool take_on(struct controller *controller, struct trial *trial, struct error *err)
{
    if (!record(controller, trial, err)) {
        return false;
    }
    SCOPED(freep) char *values = trial_list_values(trial);
    log_info("trial %zu is %s, with %s", trial->number, trial->name, values);
    return watch(controller, trial, err);
}

static bool start_trial(struct controller *controller, const struct sweep_action *action,
                        struct error *err)
{
    struct trial *trial = add_trial(controller, action->definition, action->values);
    return trial_start(&controller->job, trial, controller->equip, err)
               ? take_on(controller, trial, err)
               : lose(controller, trial, err);
}

static void take_event(const json_t *event, void *trials)
{
    trials_take(trials, event);
}

/* An earlier controller may have started trials that it had no time to record. */
static bool adopt_unrecorded(struct controller *controller, struct error *err)
{
    for (;;) {
        SCOPED(freep)
        char *name = trial_start_name(controller->job.spec, controller->sweep.trials.all.len + 1);
        SCOPED(trial_watch_freep) struct trial_watch *found = NULL;
        if (!trial_watch_open(&controller->job, name, &found, err)) {
            return err->kind == ERROR_NOT_FOUND;
        }
        const json_t *given =
            json_object_get(trial_watch_job(found)->spec->settings, SETTING_TRIAL);
        struct trial *trial = add_trial(controller, (size_t)json_get_int(given, "Definition", 0),
                                        json_object_get(given, "Values"));
        if (!take_on(controller, trial, err)) {
            return false;
        }
    }
}

static bool recall(struct controller *controller, struct error *err)
{
    const struct spec *spec = controller->job.spec;
    struct sweep *sweep = &controller->sweep;
    SCOPED(freep) char *path = path_join(controller->job.dir, LAYOUT_TRIALS);
    if (!tuning_read(&sweep->tuning, spec->own_request, err) ||
        !events_open(path, &controller->ledger, err) ||
        !events_read(&controller->ledger, take_event, &sweep->trials, err)) {
        return false;
    }
    SCOPED_JSON json_t *parameters = spec_parameters(spec);
    sweep->tuning.stop.usual_steps = tuning_epochs(parameters);
    sweep->is_stopping = controller->job.state.status == JOB_STOPPING;
    size_t i;
    const json_t *earlier;
    json_array_foreach(json_object_get(spec->settings, SETTING_EARLIER_TRIALS), i, earlier) {
        VEC_PUSH(&sweep->earlier.all, trial_from_json(earlier));
    }
    VEC_EACH(trial, &sweep->trials.all) {
        if (trial->definition >= sweep->tuning.definitions.len) {
            return error_set(err, ERROR_CORRUPT, "%s is damaged", path);
        }
        if (!trial_has_ended(trial) && !watch(controller, trial, err)) {
            return false;
        }
    }
    return adopt_unrecorded(controller, err);
}

static bool look_at_trials(struct controller *controller, struct error *err)
{
    const struct tuning *tuning = &controller->sweep.tuning;
    for (size_t i = 0; i < controller->running.len;) {
        struct running *running = &controller->running.items[i];
        struct trial *trial = &controller->sweep.trials.all.items[running->index];
        bool ok = trial_watch_look(running->watch, trial,
                                   tuning->definitions.items[trial->definition].metric,
                                   tuning->stop.last_step, &controller->changed, err)
                      ? !trial_has_ended(trial) || conclude(controller, trial, err)
                      : err->kind == ERROR_NOT_FOUND && lose(controller, trial, err);
        if (!ok) {
            return false;
        }
        if (trial_has_ended(trial)) {
            trial_watch_free(running->watch);
            *running = controller->running.items[--controller->running.len];
        } else {
            i++;
        }
    }
    return true;
}

/* To one trial, or for NULL to all that run. */
static bool send(const struct controller *controller, const struct trial *trial,
                 enum command command, struct error *err)
{
    VEC_EACH(running, &controller->running) {
        if ((!trial || running->index == trial->number - 1) &&
            !job_send(trial_watch_job(running->watch), command, err)) {
            return false;
        }
    }
    return true;
}

static bool save(struct controller *controller, struct error *err)
{
    struct job *job = &controller->job;
    if (!TAKE_AND_SET(controller->changed, false)) {
        return true;
    }
    trial_list_publish(job, &controller->sweep.tuning, &controller->sweep.trials,
                       &controller->sweep.earlier);
    return db_write_state(job->db, job->id, &job->state, err);
}

static void end(struct controller *controller, const struct sweep_action *action)
{
    SCOPED(freep) char *message = own_secrets_mask(action->message);
    fdatasync(controller->ledger.fd);
    state_end(&controller->job.state, action->status, state_status_name(action->status), message,
              clock_wall_ms());
    controller->changed = true;
    loop_quit(controller->loop);
}

/* It goes back to the loop after each start, so that a stop is heard among many. */
static bool advance(struct controller *controller, struct error *err)
{
    for (;;) {
        SCOPED(sweep_action_done)
        struct sweep_action action =
            sweep_step(&controller->sweep, clock_wall_ms() - controller->job.state.created_ms);
        switch (action.what) {
        case SWEEP_WAIT:
            return true;
        case SWEEP_START:
            loop_timer_set(controller->ticker, 0);
            return start_trial(controller, &action, err);
        case SWEEP_END:
            end(controller, &action);
            return true;
        case SWEEP_CUT:
        case SWEEP_STOP:
            controller->changed = true;
            if (!send(controller, action.trial,
                      action.what == SWEEP_CUT ? COMMAND_CUT : COMMAND_STOP, err)) {
                return false;
            }
        }
    }
}

static void check(struct controller *controller, bool ok)
{
    if (!ok) {
        controller->failed = true;
        loop_quit(controller->loop);
    }
}

static void on_tick(void *arg)
{
    struct controller *controller = arg;
    struct error *err = controller->err;
    if (controller->failed || state_has_ended(&controller->job.state)) {
        return;
    }
    int64_t rest_ms = (int64_t)controller->running.len * TICK_MS_PER_TRIAL;
    keeper_pulse_beat();
    loop_timer_set(controller->ticker, MAX(rest_ms, TICK_MS));
    check(controller,
          look_at_trials(controller, err) && advance(controller, err) && save(controller, err));
}

/* The stop is saved before any trial hears of it, so that a later controller starts no more. */
static bool stop(struct controller *controller, bool at_once, struct error *err)
{
    struct state *state = &controller->job.state;
    controller->sweep.is_stopping = controller->changed = true;
    state->status = JOB_STOPPING;
    state_enter(state, "Stopping", "Stopping the trials", clock_wall_ms());
    if (!save(controller, err) || (at_once && !send(controller, NULL, COMMAND_KILL, err))) {
        return false;
    }
    for (size_t i = 0; at_once && i < controller->running.len; i++) {
        job_kill_frozen_keeper(trial_watch_job(controller->running.items[i].watch));
        keeper_pulse_beat();
    }
    return true;
}

static void on_control(void *arg)
{
    struct controller *controller = arg;
    char command;
    if (read(KEEPER_CONTROL_FD, &command, 1) != 1 || state_has_ended(&controller->job.state)) {
        return;
    }
    if (command == COMMAND_STOP || command == COMMAND_KILL) {
        check(controller, stop(controller, command == COMMAND_KILL, controller->err));
    } else if (command == COMMAND_INTERRUPT) {
        check(controller, send(controller, NULL, COMMAND_INTERRUPT, controller->err));
    } else if (command == COMMAND_ABANDON && controller->sweep.is_held) {
        loop_quit(controller->loop);
    }
    loop_timer_set(controller->ticker, 0);
}

static void controller_done(struct controller *controller)
{
    VEC_EACH(running, &controller->running) {
        trial_watch_free(running->watch);
    }
    free(controller->running.items);
    sweep_done(&controller->sweep);
    events_done(&controller->ledger);
    logfile_writer_free(controller->log);
    loop_free(controller->loop);
    job_done(&controller->job);
    db_free(controller->db);
}

/* The log has the complaint, and the row does not: each reader words it for its own variables. */
static void note_missing_secrets(struct controller *controller)
{
    struct job *job = &controller->job;
    controller->sweep.is_held = own_variables_are_lacking(job->dir);
    json_object_del(job->state.fields, FIELD_STALL);
    if (controller->sweep.is_held && job->state.status == JOB_IN_PROGRESS) {
        SCOPED(freep) char *complaint = own_variables_complaint(job->spec, job->dir);
        log_warning("%s", complaint ?: "No further trial can start");
    }
}

static bool run(struct controller *controller, struct error *err)
{
    struct job *job = &controller->job;
    SCOPED(freep) char *log = layout_log(job->dir, LAYOUT_KEEPER);
    if (!logfile_writer_open(log, &controller->log, err) || !loop_new(&controller->loop, err)) {
        return false;
    }
    logfile_take_messages(controller->log);
    spec_learn_own_secrets(job->spec);
    note_missing_secrets(controller);
    if (!recall(controller, err)) {
        return false;
    }
    if (job->state.status == JOB_IN_PROGRESS) {
        state_enter(&job->state, job->spec->kind->phase, "Running the trials", clock_wall_ms());
    }
    controller->changed = true;
    controller->ticker = loop_timer(controller->loop, on_tick, controller);
    loop_on_readable(controller->loop, KEEPER_CONTROL_FD, on_control, controller);
    loop_timer_set(controller->ticker, 0);
    loop_run(controller->loop);
    return !controller->failed;
}

bool controller_main(const char *name, trial_equipper *equip, struct error *err)
{
    SCOPED(controller_done)
    struct controller controller = {.equip = equip, .ledger.fd = -1, .err = err};
    fcntl(KEEPER_LOCK_FD, F_SETFD, FD_CLOEXEC);
    fcntl(KEEPER_CONTROL_FD, F_SETFD, FD_CLOEXEC);
    keeper_pulse_beat();
    if (!db_open(&controller.db, err) || !job_load(&controller.job, controller.db, name, err)) {
        return false;
    }
    if (state_has_ended(&controller.job.state)) {
        return true; /* the last controller ended it just as this one was started */
    }
    if (!run(&controller, err)) {
        return false;
    }
    if (state_has_ended(&controller.job.state)) {
        close(KEEPER_LOCK_FD);
        late_notifier_tell(controller.loop, &controller.job);
    }
    return true;
}
