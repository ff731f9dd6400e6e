#include "job/keeper/keeper.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "backend/backends.h"
#include "backend/local/local.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/logfile.h"
#include "host/attempt/accelerators.h"
#include "job/keeper/agent_watch.h"
#include "job/keeper/monitor.h"
#include "job/keeper/policy.h"
#include "job/queue/queue.h"
#include "job/record/job.h"
#include "job/record/spawn_detached.h"
#include "job/status/describe.h"
#include "job/status/event_reader.h"
#include "job/status/rule_status.h"
#include "spec/layout.h"

/* A host that is only cut off notices that too, and says so within this time. */
#define FROZEN_AFTER_MS (10 * SECOND_MS)

/* `stop --now` waits no longer than this for an agent that does not run. */
#define KILL_PATIENCE_MS (3 * PULSE_EVERY_MS)

/* For the back end to find out what has become of an attempt. */
#define TAKEOVER_MS (30 * SECOND_MS)

/* Among the status fields, so that it is saved with the attempt's number. */
#define MEMORY "Keeper"

enum { LAST_WRITE_PAUSE_MS = 1000, LAST_WRITE_TRIES = 60 };

struct keeper {
    struct db *db;
    struct job job;
    bool changed; /* the state differs from the row */
    struct policy policy;
    struct loop *loop;
    struct loop_source *ticker;
    struct loop_source *pulse;
    bool is_cut;        /* it was first stopped by its controller, for being behind */
    bool was_signalled; /* as when the machine shuts down, which is no time for new trials */
    int64_t killed_ms;  /* when a stop with no grace time was first asked for, or 0 */
    struct logfile_writer *log;
    const struct backend *backend;
    struct backend_hub *hub;
    int64_t unsure_until_ms; /* of whether the attempt that it has taken over still runs */
    struct monitor *monitor;

    struct queue_place place;
    struct loop_source *queue_timer; /* while the job waits its turn, or pauses before a retry */
    struct backend_run *trailing; /* an earlier attempt, whose agents may be storing its results */

    /* The current attempt. */
    struct backend_run *run;
    struct event_reader events;
    struct agent_watch agents;
    bool stopped_by_force;  /* a stop has ended an agent that did not run */
    struct outcome outcome; /* once its hosts are gone */
    int64_t last_commit_ms; /* before it */
    bool *orphaned;         /* by host: its agent has left unstored work without a word */
};

static void act(struct keeper *keeper, enum policy_action action);

static void enter(struct keeper *keeper, const char *status, const char *message, int64_t wall_ms)
{
    SCOPED(freep) char *masked = own_secrets_mask(message);
    state_enter(&keeper->job.state, status, masked, wall_ms);
    keeper->changed = true;
}

/* A failure is tried again at the next tick: the job goes on without its row. */
static bool save(struct keeper *keeper, struct error *err)
{
    if (keeper->changed && keeper->backend->detached) {
        json_object_set_new(keeper->job.state.fields, MEMORY, policy_to_json(&keeper->policy));
    }
    if (keeper->changed && !db_write_state(keeper->db, keeper->job.id, &keeper->job.state, err)) {
        return false;
    }
    keeper->changed = false;
    return true;
}

static void read_events(struct keeper *keeper)
{
    event_reader_read(&keeper->events);
    keeper->changed |= TAKE_AND_SET(keeper->events.changed, false);
    if (TAKE_AND_SET(keeper->events.heard, false)) {
        policy_heard(&keeper->policy, clock_now_ms());
    }
}

static void on_waiting(const char *why, void *arg)
{
    struct keeper *keeper = arg;
    if (keeper->policy.stop == STOP_NONE &&
        !str_eq(why, state_current(&keeper->job.state)->message)) {
        log_info("%s", why);
        enter(keeper, STATE_QUEUED, why, clock_wall_ms());
    }
}

static void on_gone(size_t index, const char *how, void *arg)
{
    struct keeper *keeper = arg;
    const struct merge_hosts_host *host = &keeper->events.merged.hosts[index];
    SCOPED(freep)
    char *silence =
        keeper->stopped_by_force
            ? xasprintf("the agent of %s was frozen", keeper->job.spec->hosts.items[index])
            : xasprintf("the agent of %s was silent for %s", keeper->job.spec->hosts.items[index],
                        units_time(keeper->policy.silence_ms).text);
    event_reader_gone(&keeper->events, index, host->destroyed ? silence : how);
    keeper->orphaned[index] = host->silent && job_host_has_unstored(&keeper->job, index);
    /* The hosts tell each other, unless this one went before it had joined them. */
    if (host->outcome.kind != OUTCOME_COMPLETED && !TAKE_AND_SET(keeper->policy.failing, true)) {
        policy_heard(&keeper->policy, clock_now_ms());
        keeper->backend->send(keeper->run, COMMAND_ABANDON);
    }
}

static void end(struct keeper *keeper, enum job_status status, const char *secondary,
                const char *message)
{
    monitor_conclude(keeper->monitor, status == JOB_COMPLETED);
    SCOPED(freep) char *masked = own_secrets_mask(message);
    state_take_field(&keeper->job.state, FIELD_FROZEN, NULL);
    state_end(&keeper->job.state, status, secondary, masked, clock_wall_ms());
    keeper->changed = true;
    loop_quit(keeper->loop);
}

static int64_t last_commit_ms(const struct keeper *keeper)
{
    return json_get_int(json_object_get(keeper->job.state.fields, FIELD_MIRROR), "LastCommitMs", 0);
}

/* An agent knows only that it was told to go, and one that was too slow has said nothing. */
static void take_end(struct keeper *keeper, enum backend_end how, const char *why)
{
    struct outcome *outcome = &keeper->outcome;
    bool cut_short = outcome->kind == OUTCOME_INTERRUPTED || outcome->host_lost;
    if (how == BACKEND_REFUSED) {
        outcome->kind = OUTCOME_FATAL;
        str_assign(&outcome->reason, why);
    } else if (how == BACKEND_CANCELLED) {
        if (policy_stop(&keeper->policy, STOP_REQUESTED, clock_now_ms()) != POLICY_WAIT) {
            log_info("the job was cancelled in the cluster's queue");
        }
        outcome->kind =
            cut_short || !keeper->events.merged.first_wall_ms ? OUTCOME_STOPPED : outcome->kind;
    } else if (how == BACKEND_PREEMPTED && (cut_short || !keeper->events.merged.first_wall_ms)) {
        outcome->kind = OUTCOME_INTERRUPTED;
    }
    if (keeper->stopped_by_force && outcome->kind == OUTCOME_LOST) {
        outcome->kind = OUTCOME_STOPPED;
    }
    if (outcome->kind < OUTCOME_FAILED) {
        free(TAKE(outcome->reason));
        state_take_field(&keeper->job.state, FIELD_DIAGNOSIS, NULL);
    }
}

static int64_t span_ms(const struct keeper *keeper)
{
    return keeper->events.merged.last_wall_ms - keeper->events.merged.first_wall_ms;
}

static bool has_saved(const struct keeper *keeper)
{
    return last_commit_ms(keeper) > keeper->last_commit_ms;
}

/* A cluster's queue makes a pause of its own. */
static int64_t pause_ms(const struct keeper *keeper)
{
    return keeper->backend->detached ? 0
                                     : policy_pause_ms(&keeper->policy, span_ms(keeper),
                                                       has_saved(keeper), clock_now_ms());
}

static void conclude_attempt(struct keeper *keeper, enum backend_end how, const char *why)
{
    struct state *state = &keeper->job.state;
    const struct merge_hosts *merged = &keeper->events.merged;
    SCOPED_JSON json_t *diagnosis = NULL;
    outcome_done(&keeper->outcome);
    merge_hosts_outcome(merged, &keeper->outcome, &diagnosis);
    state_take_field(state, FIELD_DIAGNOSIS, diagnosis);
    state->model_stored |= keeper->outcome.model_stored;
    take_end(keeper, how, why);
    keeper->backend->free(TAKE(keeper->run));
    keeper->policy.ran_ms += span_ms(keeper);
    if (has_saved(keeper)) {
        keeper->policy.losses = 0;
    }
    bool unstored = memchr(keeper->orphaned, true, keeper->job.spec->hosts.len);
    enum policy_action action =
        policy_gone(&keeper->policy, &keeper->outcome, unstored, clock_now_ms());
    act(keeper, how == BACKEND_OVERTAKEN ? POLICY_RESUME : action);
}

static void on_end(enum backend_end how, const char *why, void *keeper)
{
    read_events(keeper);
    conclude_attempt(keeper, how, why);
}

/* Starts the next attempt while this one's agents store its results. Theirs wait for them. */
static void overtake(struct keeper *keeper)
{
    if (!keeper->backend->leave_behind || !merge_hosts_is_released(&keeper->events.merged)) {
        return;
    }
    SCOPED(outcome_done) struct outcome outcome = {0};
    SCOPED_JSON json_t *diagnosis = NULL;
    merge_hosts_outcome(&keeper->events.merged, &outcome, &diagnosis);
    if (policy_will_retry(&keeper->policy, &outcome) && pause_ms(keeper) == 0) {
        keeper->backend->leave_behind(keeper->run);
        keeper->backend->free(keeper->trailing);
        keeper->trailing = TAKE(keeper->run);
        conclude_attempt(keeper, BACKEND_ENDED, NULL);
    }
}

static void start_agents(struct keeper *keeper, enum agent_mode mode)
{
    struct job *job = &keeper->job;
    const struct backend_options options = {
        .spec = job->spec,
        .job_dir = job->dir,
        .attempt = job->state.attempt,
        .time_left_ms = policy_time_left_ms(&keeper->policy),
        .has_retries = keeper->policy.retries_left > 0,
        .trailing = keeper->trailing,
        .gpu_locks = keeper->place.locks.items,
        .gpu_lock_count = keeper->place.locks.len,
        .hub = keeper->hub,
        .on_waiting = on_waiting,
        .on_gone = on_gone,
        .on_end = on_end,
        .arg = keeper,
    };
    struct error err;
    bool started;
    if (mode == AGENT_SALVAGE) {
        const struct backend_part part = {keeper->orphaned, mode, job->dir};
        started = backend_local_start_part(keeper->loop, &options, &part, &keeper->run, &err);
    } else {
        event_reader_done(&keeper->events);
        event_reader_init(&keeper->events, job);
        agent_watch_done(&keeper->agents);
        keeper->last_commit_ms = last_commit_ms(keeper);
        /* The attempt's number is saved first: it is how others find the attempt's files. */
        started = save(keeper, &err) &&
                  keeper->backend->start(keeper->loop, &options, &keeper->run, &err);
    }
    if (!started) {
        end(keeper, JOB_FAILED, "Failed", err.text);
    } else if (mode == AGENT_RUN && keeper->policy.stop != STOP_NONE) {
        keeper->backend->send(keeper->run, COMMAND_STOP);
    }
}

static void destroy_agent(struct keeper *keeper, size_t host)
{
    keeper->events.merged.hosts[host].destroyed = true;
    keeper->backend->destroy(keeper->run, host);
}

static void destroy_frozen_agents(struct keeper *keeper)
{
    const struct spec *spec = keeper->job.spec;
    int64_t idle_timeout_ms = MIN(spec->host_timeout_ms, FROZEN_AFTER_MS);
    for (size_t i = 0; i < spec->hosts.len; i++) {
        if (merge_hosts_is_frozen(&keeper->events.merged, i, idle_timeout_ms, clock_now_ms())) {
            destroy_agent(keeper, i);
        }
    }
}

/* A stop is a command, which a frozen agent never reads. What it leaves is salvaged. */
static void stop_frozen_agents(struct keeper *keeper)
{
    bool is_urgent = keeper->killed_ms && clock_now_ms() - keeper->killed_ms >= PULSE_EVERY_MS;
    int64_t patience_ms = is_urgent ? KILL_PATIENCE_MS : PULSE_FROZEN_MS;
    for (size_t i = 0; keeper->policy.stop != STOP_NONE && i < keeper->job.spec->hosts.len; i++) {
        if (agent_watch_silence_ms(&keeper->agents, i) >= patience_ms &&
            !keeper->events.merged.hosts[i].destroyed) {
            log_info("ending the frozen agent of %s by force", keeper->job.spec->hosts.items[i]);
            keeper->stopped_by_force = true;
            destroy_agent(keeper, i);
        }
    }
}

static void start_next_attempt(void *arg)
{
    struct keeper *keeper = arg;
    loop_source_free(TAKE(keeper->queue_timer));
    log_info("starting attempt %d", ++keeper->job.state.attempt);
    keeper->changed = true;
    start_agents(keeper, AGENT_RUN);
    loop_timer_set(keeper->ticker, event_reader_tick_ms(&keeper->events));
}

static void restart(struct keeper *keeper, int64_t delay_ms)
{
    struct state *state = &keeper->job.state;
    const char *reason = keeper->outcome.reason;
    SCOPED(freep)
    char *message = xasprintf("attempt %d %s%s", state->attempt,
                              reason ? "failed: " : "was interrupted", reason ?: "");
    log_warning("%s", message);
    state_take_field(state, FIELD_STALL, NULL);
    state_take_field(state, FIELD_DIAGNOSIS, NULL);
    enter(keeper, "Restarting", message, clock_wall_ms());
    policy_count_attempt(&keeper->policy, span_ms(keeper), has_saved(keeper));
    if (delay_ms == 0) {
        start_next_attempt(keeper);
        return;
    }
    log_info("the script keeps failing at once; waiting %s", units_time(delay_ms).text);
    struct error retried;
    save(keeper, &retried);
    keeper->queue_timer = loop_timer(keeper->loop, start_next_attempt, keeper);
    loop_timer_set(keeper->queue_timer, delay_ms);
}

static void fail(struct keeper *keeper)
{
    const struct outcome *outcome = &keeper->outcome;
    keeper->job.state.exit_code = outcome->exit_code;
    SCOPED(freep) char *both = NULL;
    if (outcome->reason && outcome->store_failure) {
        log_error("%s", outcome->store_failure); /* whole, since the reason may be cut */
        bool had_retry = keeper->policy.retries_left > 0 && keeper->policy.stop == STOP_NONE &&
                         outcome->kind == OUTCOME_FAILED;
        both = xasprintf("%s; %s %s", outcome->reason,
                         had_retry ? "not retried, since storing failed:" : "then",
                         outcome->store_failure);
    }
    end(keeper, JOB_FAILED, "Failed", both ?: policy_failure(outcome));
}

static void stop_agents(struct keeper *keeper)
{
    const struct spec *spec = keeper->job.spec;
    if (keeper->policy.stop == STOP_RULE) {
        log_info("the rule %s stops the job", rule_status_stopper(&keeper->job.state));
    } else if (keeper->policy.stop != STOP_REQUESTED) {
        log_info("the time limit of %s is reached",
                 units_time(MIN(spec->max_run_ms, spec->max_wait_ms)).text);
    } else {
        /* Only a requested stop shows as Stopping: SDK v2 takes that status for a failure. */
        keeper->job.state.status = JOB_STOPPING;
    }
    if (!keeper->killed_ms && str_eq(state_current(&keeper->job.state)->status, "Training")) {
        log_info("stopping; the script has %s to save and exit",
                 units_time(spec->stop_grace_ms).text);
    }
    enter(keeper, "Stopping", "Stopping the job", clock_wall_ms());
    keeper->backend->send(keeper->run, COMMAND_STOP);
}

static void end_stopped(struct keeper *keeper)
{
    if (keeper->policy.stop == STOP_MAX_RUN) {
        end(keeper, JOB_STOPPED, "MaxRuntimeExceeded", "The time limit was reached");
    } else if (keeper->policy.stop == STOP_MAX_WAIT) {
        end(keeper, JOB_STOPPED, "MaxWaitTimeExceeded", "The longest wait was reached");
    } else if (keeper->policy.stop == STOP_RULE) {
        SCOPED(freep)
        char *message =
            xasprintf(RULE_STATUS_STOPPED_BY "%s", rule_status_stopper(&keeper->job.state));
        end(keeper, JOB_STOPPED, "Stopped", message);
    } else {
        end(keeper, JOB_STOPPED, "Stopped", keeper->is_cut ? DESCRIBE_CUT : "The job was stopped");
    }
}

static void complete(struct keeper *keeper)
{
    SCOPED(freep) char *message = xasprintf("%s job completed", keeper->job.spec->kind->noun);
    end(keeper, JOB_COMPLETED, "Completed", message);
}

static void act(struct keeper *keeper, enum policy_action action)
{
    switch (action) {
    case POLICY_WAIT:
        break;
    case POLICY_STOP_AGENT:
        stop_agents(keeper);
        break;
    case POLICY_DESTROY_AGENT:
        for (size_t i = 0; i < keeper->job.spec->hosts.len; i++) {
            destroy_agent(keeper, i);
        }
        break;
    case POLICY_SALVAGE:
        log_warning("%s; storing what the script left", keeper->outcome.reason
                                                            ?: keeper->stopped_by_force
                                                               ? "an agent was frozen"
                                                               : "an agent has died");
        start_agents(keeper, AGENT_SALVAGE);
        break;
    case POLICY_RETRY:
        restart(keeper, pause_ms(keeper));
        break;
    case POLICY_RESUME:
        restart(keeper, 0);
        break;
    case POLICY_COMPLETE:
        complete(keeper);
        break;
    case POLICY_FAIL:
        fail(keeper);
        break;
    case POLICY_END_STOPPED:
        end_stopped(keeper);
        break;
    }
}

static void begin(struct keeper *keeper)
{
    const struct spec *spec = keeper->job.spec;
    accelerators_hand_down(&keeper->place.gpus);
    enter(keeper, "Starting", "Starting the job", clock_wall_ms());
    policy_init(&keeper->policy, spec, clock_now_ms());
    start_agents(keeper, AGENT_RUN);
    loop_timer_set(keeper->ticker, event_reader_tick_ms(&keeper->events));
}

/* Also for a job's first keeper, which has nothing to recall or to replay. */
static void take_over(struct keeper *keeper)
{
    const struct spec *spec = keeper->job.spec;
    const struct state *state = &keeper->job.state;
    int64_t known_ms = state_current(state)->start_ms;
    policy_init(&keeper->policy, spec, clock_now_ms() - (clock_wall_ms() - state->created_ms));
    policy_heard(&keeper->policy, clock_now_ms());
    policy_recall(&keeper->policy, json_object_get(state->fields, MEMORY));
    if (json_object_get(state->fields, MEMORY)) {
        keeper->unsure_until_ms = clock_now_ms() + TAKEOVER_MS;
    }
    start_agents(keeper, AGENT_RUN);
    keeper->events.merged.known_wall_ms =
        str_eq(state_current(state)->status, STATE_QUEUED) ? 0 : known_ms - 1;
    loop_timer_set(keeper->ticker, event_reader_tick_ms(&keeper->events));
}

static void await_turn(void *arg)
{
    struct keeper *keeper = arg;
    struct queue_answer answer;
    struct error err;
    if (!queue_try(&keeper->place, &keeper->job, &answer, &err)) {
        loop_source_free(TAKE(keeper->queue_timer));
        end(keeper, JOB_FAILED, "Failed", err.text);
        return;
    }
    if (!answer.waits_for) {
        loop_source_free(TAKE(keeper->queue_timer));
        begin(keeper);
        return;
    }
    if (!str_eq(answer.waits_for, state_current(&keeper->job.state)->message)) {
        log_info("%s", answer.waits_for);
        enter(keeper, STATE_QUEUED, answer.waits_for, clock_wall_ms());
    }
    save(keeper, &err);
    loop_timer_set(keeper->queue_timer, answer.ask_again_ms);
}

/* An attempt that a keeper takes over may have ended long ago, without a word. */
static int64_t attempt_ms(const struct keeper *keeper)
{
    const struct merge_hosts *merged = &keeper->events.merged;
    bool may_be_over = merge_hosts_is_complete(merged) || clock_now_ms() < keeper->unsure_until_ms;
    int64_t until_ms = may_be_over ? merged->last_wall_ms : clock_wall_ms();
    return merged->first_wall_ms ? until_ms - merged->first_wall_ms : 0;
}

static void on_tick(void *arg)
{
    struct keeper *keeper = arg;
    struct error retried;
    if (keeper->run) {
        read_events(keeper);
        keeper->changed |= agent_watch_look(&keeper->agents, &keeper->events, clock_now_ms());
        destroy_frozen_agents(keeper);
        stop_frozen_agents(keeper);
        if (keeper->backend->detached) {
            policy_count_time(&keeper->policy, attempt_ms(keeper), clock_now_ms());
        }
        keeper->changed |= monitor_look(keeper->monitor);
        if (rule_status_stopper(&keeper->job.state)) {
            act(keeper, policy_stop(&keeper->policy, STOP_RULE, clock_now_ms()));
        }
        act(keeper, policy_tick(&keeper->policy, clock_now_ms()));
        save(keeper, &retried);
        loop_timer_set(keeper->ticker, event_reader_tick_ms(&keeper->events));
    }
    if (keeper->run) {
        overtake(keeper);
    }
}

static void beat(void *arg)
{
    keeper_pulse_beat();
    loop_timer_set(((struct keeper *)arg)->pulse, PULSE_EVERY_MS);
}

static void on_terminate(void *arg)
{
    struct keeper *keeper = arg;
    if (keeper->run) {
        read_events(keeper);
        act(keeper, policy_stop(&keeper->policy, STOP_REQUESTED, clock_now_ms()));
        loop_timer_set(keeper->ticker, 0);
    } else if (keeper->queue_timer) {
        loop_source_free(TAKE(keeper->queue_timer));
        end_stopped(keeper);
    }
}

/* As when this machine shuts down, which is no reason to stop a job that runs elsewhere. */
static void on_signal(void *arg)
{
    struct keeper *keeper = arg;
    keeper->was_signalled = true;
    if (keeper->backend->detached) {
        _exit(EXIT_SUCCESS);
    }
    on_terminate(arg);
}

static void on_control(void *arg)
{
    struct keeper *keeper = arg;
    char command;
    if (read(KEEPER_CONTROL_FD, &command, 1) != 1) {
        return;
    }
    if (command == COMMAND_CUT) {
        keeper->is_cut |= keeper->policy.stop == STOP_NONE;
        command = COMMAND_STOP;
    }
    if (command == COMMAND_KILL && !keeper->killed_ms) {
        keeper->killed_ms = clock_now_ms();
    }
    if (command == COMMAND_STOP || command == COMMAND_KILL) {
        on_terminate(keeper);
    }
    if (command != COMMAND_STOP && keeper->run) {
        keeper->backend->send(keeper->run, (enum command)command);
    }
}

static void on_interruption(void *arg)
{
    struct keeper *keeper = arg;
    if (keeper->run) {
        keeper->backend->send(keeper->run, COMMAND_INTERRUPT);
    }
}

static bool record_end(struct keeper *keeper, struct error *err)
{
    SCOPED(freep) char *reserve = path_join(keeper->job.dir, LAYOUT_RESERVE);
    unlink(reserve);
    for (int tries = 1; !save(keeper, err); tries++) {
        if (tries == LAST_WRITE_TRIES) {
            return error_wrap(err, "record that the job is %s",
                              state_status_name(keeper->job.state.status));
        }
        keeper_pulse_beat();
        clock_sleep_ms(LAST_WRITE_PAUSE_MS);
    }
    return true;
}

static void keeper_done(struct keeper *keeper)
{
    monitor_free(keeper->monitor);
    queue_leave(&keeper->place);
    outcome_done(&keeper->outcome);
    event_reader_done(&keeper->events);
    agent_watch_done(&keeper->agents);
    free(keeper->orphaned);
    logfile_writer_free(keeper->log);
    job_done(&keeper->job);
    db_free(keeper->db);
}

bool keeper_run(struct loop *loop, const char *name, struct backend_hub *hub, struct error *err)
{
    SCOPED(keeper_done) struct keeper keeper = {.loop = loop, .hub = hub};
    fcntl(KEEPER_LOCK_FD, F_SETFD, FD_CLOEXEC);
    fcntl(KEEPER_CONTROL_FD, F_SETFD, FD_CLOEXEC);
    loop_on_signal(keeper.loop, SIGTERM, on_signal, &keeper);
    loop_on_signal(keeper.loop, SIGINT, on_signal, &keeper);
    loop_on_signal(keeper.loop, SIGUSR1, on_interruption, &keeper);
    loop_on_signal(keeper.loop, EVENTS_SIGNAL, on_tick, &keeper);
    loop_on_readable(keeper.loop, KEEPER_CONTROL_FD, on_control, &keeper);
    keeper.ticker = loop_timer(keeper.loop, on_tick, &keeper);
    keeper.pulse = loop_timer(keeper.loop, beat, &keeper);
    beat(&keeper);
    if (!db_open(&keeper.db, err) || !job_load(&keeper.job, keeper.db, name, err)) {
        return false;
    }
    if (state_has_ended(&keeper.job.state)) {
        return true; /* the last keeper ended it just as this one was started */
    }
    spec_learn_own_secrets(keeper.job.spec);
    keeper.backend = backend_of(keeper.job.spec);
    keeper.orphaned = xcalloc(keeper.job.spec->hosts.len, sizeof(*keeper.orphaned));
    SCOPED(freep) char *log = layout_log(keeper.job.dir, LAYOUT_KEEPER);
    if (!logfile_writer_open(log, &keeper.log, err)) {
        return false;
    }
    logfile_take_messages(keeper.log);
    keeper.monitor = monitor_new(keeper.loop, &keeper.job);
    const char *notice = json_get_str(keeper.job.spec->settings, SETTING_NOTICE);
    if (notice && !json_object_get(keeper.job.state.fields, MEMORY)) {
        log_info("%s", notice);
    }
    if (keeper.backend->detached) {
        take_over(&keeper);
    } else if (queue_applies(keeper.job.spec)) {
        queue_join(&keeper.place, keeper.job.spec);
        keeper.queue_timer = loop_timer(keeper.loop, await_turn, &keeper);
        await_turn(&keeper);
    } else {
        begin(&keeper);
    }
    loop_run(keeper.loop);
    keeper.backend->free(TAKE(keeper.trailing));
    if (keeper.backend->release) {
        keeper.backend->release(keeper.job.dir, keeper.job.state.attempt);
    }
    if (!record_end(&keeper, err)) {
        return false;
    }
    /* A slow webhook must hold up neither the next job nor this one's removal. */
    queue_leave(&keeper.place);
    loop_source_free(keeper.pulse);
    close(KEEPER_LOCK_FD);
    if (!keeper.was_signalled) {
        job_wake_parent(&keeper.job);
    }
    monitor_tell_end(keeper.monitor);
    return true;
}

bool keeper_main(const char *name, struct error *err)
{
    SCOPED(loop_freep) struct loop *loop = NULL;
    return loop_new(&loop, err) && keeper_run(loop, name, NULL, err);
}
