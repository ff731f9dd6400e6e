#include "host/agent/agent.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/units.h"
#include "formats/logfile.h"
#include "host/agent/agent_barriers.h"
#include "host/agent/agent_prepare.h"
#include "host/agent/agent_saves.h"
#include "host/agent/agent_script.h"
#include "host/agent/event_writer.h"
#include "host/agent/handover.h"
#include "host/agent/predecessor.h"
#include "host/agent/spot_notice.h"
#include "host/attempt/shared_folders.h"
#include "host/output/store_results.h"
#include "launch/rank_group.h"
#include "spec/keeper_pulse.h"
#include "spec/layout.h"

enum {
    FIELDS_EVERY_MS = 250,
    CALM_FIELDS_EVERY_MS = 1000, /* while nothing is being moved or waits to be */
    TROUBLE_AFTER_MS = 5000,
    UNSAVED_AFTER_MS = 60000,
};

/* The agent goes through its steps in order. Each runs the loop, so commands are always heard. */
struct agent {
    struct attempt attempt;
    struct loop *loop;
    struct logfile_writer *log;
    struct event_writer events;
    struct loop_source *commands;
    struct loop_source *ticker;
    struct loop_source *pulse;
    const char *job_dir;
    bool keeper_is_frozen;
    struct spot_notice *notice;
    struct agent_barriers *barriers;
    struct strv sharers; /* the other hosts whose shares of the model are stored */
    struct loop_source *peer_timer;

    struct predecessor *predecessor;
    struct handover handover;

    struct agent_script script;
    bool stop_requested;
    bool peer_failed;             /* before this host had another cause to end */
    bool waiting;                 /* for the other hosts, or for a notice to pass */
    int64_t interrupted_until_ms; /* when the machine goes; 0 without a notice */
    bool announced;               /* by EC2, whose notice would interrupt the next attempt too */

    /* The step that is running on a worker. Until it is over, the loop reads only `progress`. */
    const struct step *step;
    struct progress progress[RESULT_PARTS];
    bool trouble_told;
    bool step_ok;
    struct error step_error;
};

struct step {
    bool (*run)(struct agent *agent, struct error *err);
    const char *label; /* for its progress bar */
    bool stoppable;
};

static bool holds_up_retry(const struct agent *agent)
{
    return agent->handover.attempt && !agent->handover.late_log &&
           agent->handover.outcome.kind == OUTCOME_FAILED && agent->attempt.roster.has_retries;
}

/* A step that waits on a store in trouble says so, once for each step. */
static void report_trouble(struct agent *agent)
{
    for (size_t i = 0; agent->step && !agent->trouble_told && i < RESULT_PARTS; i++) {
        SCOPED(freep) char *trouble = progress_trouble(&agent->progress[i]);
        if (trouble && clock_now_ms() - agent->progress[i].moved_at_ms >= TROUBLE_AFTER_MS) {
            agent->trouble_told = true;
            log_warning("%s: %s; trying for up to %s%s", agent->step->label, trouble,
                        units_time(agent->progress[i].idle_timeout_ms).text,
                        holds_up_retry(agent) ? ", and the retry waits for that" : "");
        }
    }
}

static void send_fields(void *arg)
{
    struct agent *agent = arg;
    if (agent->script.run && !agent->script.stopping &&
        predecessor_has_failed(agent->predecessor)) {
        log_warning("this attempt's checkpoints cannot be stored; stopping the script");
        agent_script_stop(&agent->script, NEVER_MS);
    }
    report_trouble(agent);

    event_writer_transfer(&agent->events, agent->step ? agent->step->label : "", agent->progress,
                          agent->step ? RESULT_PARTS : 0);
    struct mirror_status status;
    mirror_status(agent->attempt.checkpoints.mirror, &status);
    event_writer_mirror(&agent->events, &status);
    bool is_calm = !agent->step && status.lag_ms == 0;
    loop_timer_set(agent->ticker, is_calm ? CALM_FIELDS_EVERY_MS : FIELDS_EVERY_MS);
}

/* Shows the keeper that this agent runs. The first agent on its machine watches it in turn. */
static void beat(void *arg)
{
    struct agent *agent = arg;
    futimens(agent->events.events.fd, NULL);
    if (agent->attempt.host_index == 0 && !agent->attempt.node) {
        struct keeper_pulse keeper = keeper_pulse_read(agent->job_dir);
        bool frozen = keeper.silent_ms >= PULSE_FROZEN_MS;
        if (!TAKE_AND_SET(agent->keeper_is_frozen, frozen) && frozen) {
            SCOPED(freep) char *complaint = keeper_pulse_complaint(keeper);
            log_warning("%s", complaint);
        }
    }
    loop_timer_set(agent->pulse, PULSE_EVERY_MS);
}

static bool is_ending(const struct agent *agent)
{
    return agent->stop_requested || agent->interrupted_until_ms > 0 || agent->peer_failed;
}

static void cancel_step(struct agent *agent)
{
    for (size_t i = 0; i < ARRAY_LEN(agent->progress); i++) {
        agent->progress[i].cancelled = true;
    }
}

static void end_early(struct agent *agent, int64_t grace_ms)
{
    if (agent->step && agent->step->stoppable) {
        cancel_step(agent);
    } else if (agent->script.run) {
        agent_script_stop(&agent->script, grace_ms);
    } else if (agent->waiting) {
        loop_quit(agent->loop);
    }
}

static void stop(struct agent *agent, int64_t grace_ms)
{
    if (!is_ending(agent)) {
        agent_barriers_raise(agent->barriers, PEER_STOPPED, 0);
    }
    agent->stop_requested = true;
    end_early(agent, grace_ms);
}

static void interrupt(struct agent *agent, int64_t left_ms)
{
    /* A second notice counts only if it leaves much less time. */
    if (agent->interrupted_until_ms > 0 &&
        agent->interrupted_until_ms < clock_now_ms() + left_ms + SECOND_MS) {
        return;
    }
    agent_barriers_raise(agent->barriers, PEER_INTERRUPTED, left_ms);
    agent->interrupted_until_ms = clock_now_ms() + left_ms;
    int64_t grace_ms = MIN(spot_notice_grace_ms(left_ms), agent->attempt.spec->stop_grace_ms);
    SCOPED(freep)
    char *message = xasprintf("Interrupted with %s left, of which the script has %s to save",
                              units_time(left_ms).text, units_time(grace_ms).text);
    log_warning("%s", message);
    event_writer_phase(&agent->events, "Interrupted", message);
    if (!agent->step) {
        metric_recorder_yield(agent->script.recorder);
    }
    end_early(agent, grace_ms);
}

static void end_for_peer(void *arg)
{
    struct agent *agent = arg;
    agent->script.for_peer = true;
    end_early(agent, RANK_GROUP_GRACE_MS);
}

/* A script has `delay_ms` to end by itself, and so to tell if it was the first to fail. */
static void follow_peer(struct agent *agent, int64_t delay_ms)
{
    if (!is_ending(agent)) {
        agent->peer_failed = true;
        loop_timer_set(agent->peer_timer, agent->script.run ? delay_ms : 0);
    }
}

static void on_alarm(const struct peer_alarm *alarm, void *arg)
{
    struct agent *agent = arg;
    switch (alarm->cause) {
    case PEER_LOST:
        event_writer_loss(&agent->events, alarm->host, alarm->text, alarm->span_ms);
        follow_peer(agent, 0);
        break;
    case PEER_FAILED:
        follow_peer(agent, alarm->span_ms);
        break;
    case PEER_STOPPED:
        stop(agent, NEVER_MS);
        break;
    case PEER_INTERRUPTED:
        interrupt(agent, alarm->span_ms);
        break;
    }
}

static void on_notice(int64_t left_ms, void *arg)
{
    struct agent *agent = arg;
    agent->announced = left_ms > 0;
    if (agent->announced) {
        interrupt(agent, left_ms);
    } else if (agent->waiting && agent->interrupted_until_ms > 0) {
        loop_quit(agent->loop);
    }
}

/* On a cluster only the scheduler can tell whether the job is cancelled or will run again. */
static void on_terminate(void *arg)
{
    struct agent *agent = arg;
    if (agent->attempt.roster.kill_wait_ms > 0) {
        interrupt(agent, agent->attempt.roster.kill_wait_ms);
    } else {
        stop(agent, NEVER_MS);
    }
}

static void on_preemption(void *arg)
{
    struct agent *agent = arg;
    interrupt(agent, agent->attempt.roster.warning_ms ?: SPOT_NOTICE_DEFAULT_MS);
}

static void on_command(void *arg)
{
    struct agent *agent = arg;
    char command = COMMAND_EVICT;
    if (read(AGENT_COMMAND_FD, &command, 1) <= 0) {
        log_warning("%s is gone; stopping",
                    agent->attempt.node ? "Spotter's task on this node" : "the job's keeper");
        loop_source_free(TAKE(agent->commands));
    }
    switch ((enum command)command) {
    case COMMAND_STOP:
        stop(agent, NEVER_MS);
        break;
    case COMMAND_EVICT:
        on_terminate(agent);
        break;
    case COMMAND_KILL:
        stop(agent, 0);
        break;
    case COMMAND_INTERRUPT:
        on_preemption(agent);
        break;
    case COMMAND_ABANDON:
        follow_peer(agent, 0);
        break;
    case COMMAND_CUT:
    case COMMAND_LOOK:
        break; /* these never leave a keeper */
    case COMMAND_STACKS:
        if (agent->attempt.host_index == 0) {
            agent_script_send_stacks(&agent->script);
        }
        break;
    }
}

static void work_on_step(void *arg)
{
    struct agent *agent = arg;
    agent->step_ok = agent->step->run(agent, &agent->step_error);
}

static void end_wait(void *arg)
{
    loop_quit(((struct agent *)arg)->loop);
}

static bool run_step(struct agent *agent, const struct step *step, struct error *err)
{
    int64_t idle_timeout_ms = agent->attempt.spec->upload_timeout_ms;
    if (agent->interrupted_until_ms > 0) {
        int64_t left_ms = MAX(agent->interrupted_until_ms - clock_now_ms(), SECOND_MS);
        idle_timeout_ms = MIN(idle_timeout_ms, left_ms);
    }
    for (size_t i = 0; i < ARRAY_LEN(agent->progress); i++) {
        progress_init(&agent->progress[i], idle_timeout_ms);
    }
    agent->step = step;
    agent->trouble_told = false;
    loop_timer_set(agent->ticker, FIELDS_EVERY_MS);
    loop_call(agent->loop, work_on_step, agent);
    agent->step = NULL;
    *err = agent->step_error;
    return agent->step_ok;
}

static struct agent_prepare preparation_of(struct agent *agent)
{
    return (struct agent_prepare){&agent->script, agent->predecessor, agent->progress};
}

static bool fetch_inputs(struct agent *agent, struct error *err)
{
    return agent_prepare_inputs(preparation_of(agent), err);
}

static bool release_inputs(struct agent *agent, struct error *err)
{
    store_results_discard(&agent->attempt);
    if (!inputs_release(&agent->attempt, agent->interrupted_until_ms > 0 || agent->peer_failed,
                        err)) {
        log_warning("%s", err->text);
    }
    return true;
}

static bool restore_checkpoints(struct agent *agent, struct error *err)
{
    return agent_prepare_checkpoints(preparation_of(agent), err);
}

static bool fetch_and_restore(struct agent *agent, struct error *err)
{
    return agent_prepare_both(preparation_of(agent), err);
}

static bool await_predecessor(struct agent *agent, struct error *err)
{
    (void)err;
    predecessor_await(agent->predecessor, PREDECESSOR_OVER, agent->progress);
    return true;
}

static void await_archives(struct progress *progress, void *agent)
{
    predecessor_await(((struct agent *)agent)->predecessor, PREDECESSOR_OVER, progress);
}

static void on_release(void *arg)
{
    const struct agent *agent = arg;
    agent_saves_note_end(&agent->attempt);
    handover_release(&agent->handover);
}

/* Only one attempt at a time stores its results behind another. smdebug's mark of the end could
 * not be withdrawn in time. */
static bool may_release(const struct agent *agent)
{
    const struct attempt *attempt = &agent->attempt;
    return agent->script.outcome.kind == OUTCOME_FAILED && attempt->roster.has_retries &&
           !attempt->node && !attempt->tensors.dir &&
           predecessor_stage(agent->predecessor) == PREDECESSOR_OVER;
}

static bool store_own_results(struct agent *agent, struct error *err)
{
    (void)err;
    if (agent->script.outcome.kind == OUTCOME_LOST) {
        sandbox_finish(&agent->attempt);
    }
    predecessor_await(agent->predecessor, PREDECESSOR_SUCCEEDED, agent->progress);
    if (agent->script.outcome.kind == OUTCOME_LOST && predecessor_has_failed(agent->predecessor)) {
        return true; /* these saves must not be stored before the earlier ones */
    }
    for (size_t i = 0; i < ARRAY_LEN(agent->progress); i++) {
        progress_touch(&agent->progress[i]);
    }
    const struct store_results_hooks hooks = {await_archives,
                                              may_release(agent) ? on_release : NULL, agent};
    store_results(&agent->attempt, &agent->script.ending, &hooks, agent->progress,
                  &agent->script.outcome);
    agent_saves_note_end(&agent->attempt);
    return true;
}

static bool merge_results(struct agent *agent, struct error *err)
{
    (void)err;
    await_archives(&agent->progress[RESULT_MODEL], agent);
    progress_touch(&agent->progress[RESULT_OUTPUT]);
    store_results_merge(&agent->attempt, &agent->sharers, agent->progress, &agent->script.outcome);
    return true;
}

static void warn_if_unsaved(void *arg)
{
    const struct attempt *attempt = &((const struct agent *)arg)->attempt;
    struct mirror_status status;
    mirror_status(attempt->checkpoints.mirror, &status);
    if (!*status.place && !tree_has_files(attempt->checkpoints.dir)) {
        log_warning("this spot job has saved nothing in %s yet, so an interruption would lose all "
                    "its work",
                    attempt->spec->checkpoints.path);
    }
}

static void watch_spot_job(struct agent *agent)
{
    const struct spec *spec = agent->attempt.spec;
    agent->notice = spot_notice_watch(agent->loop, on_notice, agent);
    if (agent->attempt.number == 1 && json_get_bool(spec->settings, SETTING_OWNS_CHECKPOINTS)) {
        log_warning("this spot job names no place for its checkpoints, so they stay on this "
                    "machine and would be lost with it");
    }
}

static bool run_script(struct agent *agent, struct error *err)
{
    struct loop_source *unsaved = loop_timer(agent->loop, warn_if_unsaved, agent);
    if (agent->attempt.spec->spot) {
        loop_timer_set(unsaved, MIN(agent->attempt.spec->max_run_ms / 10, UNSAVED_AFTER_MS));
    }
    bool ran =
        store_results_mark_unstored(&agent->attempt, err) && agent_script_run(&agent->script, err);
    loop_source_free(unsaved);
    return ran;
}

static bool await_hosts(struct agent *agent)
{
    agent->waiting = true;
    agent_barriers_await_start(agent->barriers);
    agent->waiting = false;
    return !is_ending(agent);
}

/* For a script that has ended or never started, and did not fail by itself. */
static void record_early_end(struct agent *agent)
{
    struct outcome *outcome = &agent->script.outcome;
    if (agent->peer_failed) {
        outcome->kind = OUTCOME_FAILED;
        outcome->for_peer = true;
    } else if (agent->interrupted_until_ms > 0 && !agent->stop_requested) {
        outcome->kind = OUTCOME_INTERRUPTED;
    }
}

static bool prepare(struct agent *agent, struct error *err)
{
    static const struct step fetch = {fetch_inputs, "downloading inputs", true};
    static const struct step restore = {restore_checkpoints, "restoring checkpoints", true};
    static const struct step both = {fetch_and_restore, "getting inputs and checkpoints", true};
    const struct attempt *attempt = &agent->attempt;
    if (attempt->node && !shared_folders_check(attempt->job_dir, attempt->spec, err)) {
        return false;
    }
    return agent_prepare_can_do_both(preparation_of(agent))
               ? run_step(agent, &both, err)
               : run_step(agent, &fetch, err) && !is_ending(agent) &&
                     run_step(agent, &restore, err);
}

/* Returns whether the script ran. If not, the outcome says why. */
static bool prepare_and_run(struct agent *agent)
{
    static const struct step release = {release_inputs, "removing inputs", false};
    struct error err;
    if (agent->attempt.node && !agent->attempt.spec->is_in_place) {
        log_info("%s is node %s, and works in %s", agent->attempt.host, agent->attempt.node,
                 agent->attempt.dir);
    }
    event_writer_phase(&agent->events, "Downloading", "Fetching inputs and checkpoints");
    if (agent->attempt.spec->spot) {
        watch_spot_job(agent);
    }
    bool ran =
        prepare(agent, &err) && !is_ending(agent) && await_hosts(agent) && run_script(agent, &err);
    struct outcome *outcome = &agent->script.outcome;
    if (!ran) {
        outcome->kind = is_ending(agent) ? OUTCOME_STOPPED : OUTCOME_FATAL;
        outcome->reason = is_ending(agent) ? NULL : xstrdup(err.text);
    }
    if (outcome->kind == OUTCOME_STOPPED && !is_ending(agent) &&
        predecessor_has_failed(agent->predecessor)) {
        outcome->kind = OUTCOME_FATAL;
    }
    if (outcome->kind == OUTCOME_STOPPED) {
        if (!is_ending(agent)) {
            on_terminate(agent); /* someone has signalled `train` itself */
        }
        record_early_end(agent);
    } else if (outcome->kind != OUTCOME_COMPLETED) {
        agent_barriers_raise(
            agent->barriers, PEER_FAILED,
            peer_group_failure_span_ms(json_object_get(agent->events.fields, FIELD_DIAGNOSIS)));
    }
    if (!ran) {
        run_step(agent, &release, &err);
    }
    return ran;
}

/* If the machine is still here when the notice is over, the next attempt can start. */
static void sit_out_notice(struct agent *agent)
{
    struct outcome *outcome = &agent->script.outcome;
    if (outcome->kind != OUTCOME_INTERRUPTED || outcome->store_failure) {
        return;
    }
    if (agent->announced && !agent->stop_requested) {
        event_writer_phase(&agent->events, "Interrupted", "All is stored; waiting out the notice");
        struct loop_source *timer = loop_timer(agent->loop, end_wait, agent);
        loop_timer_set(timer, agent->interrupted_until_ms - clock_now_ms());
        agent->waiting = true;
        loop_run(agent->loop);
        agent->waiting = false;
        loop_source_free(timer);
    }
    outcome->kind = agent->stop_requested ? OUTCOME_STOPPED : OUTCOME_INTERRUPTED;
}

/* The first host packs the job's model, once the others have stored their shares. */
static void store(struct agent *agent)
{
    static const struct step own = {store_own_results, "storing results", false};
    static const struct step all = {merge_results, "storing results", false};
    struct outcome *outcome = &agent->script.outcome;
    size_t hosts = agent->attempt.spec->hosts.len;
    struct error err;
    if (outcome->kind != OUTCOME_INTERRUPTED) {
        agent_script_say_uploading(&agent->script);
    }
    handover_prepare(&agent->handover, agent->loop, &agent->attempt, &agent->events, outcome);
    run_step(agent, &own, &err);
    agent_barriers_await_end(agent->barriers, outcome->model_stored, &agent->sharers);
    if (hosts > 1 && agent->attempt.host_index == 0) {
        if (outcome->kind == OUTCOME_COMPLETED && agent->peer_failed &&
            agent->sharers.len + 1 < hosts) {
            record_early_end(agent);
        }
        run_step(agent, &all, &err);
    }
    send_fields(agent);
}

static bool has_cause_to_end(void *agent)
{
    return is_ending(agent);
}

static void work(struct agent *agent, enum agent_mode mode)
{
    const struct agent_barriers_options joining = {on_alarm, has_cause_to_end, agent};
    struct error err;
    if (!attempt_open_mirrors(&agent->attempt, &err) ||
        (mode == AGENT_RUN &&
         !agent_barriers_join(agent->loop, &agent->attempt, &joining, &agent->barriers, &err))) {
        agent->script.outcome.kind = OUTCOME_FATAL;
        agent->script.outcome.reason = xstrdup(err.text);
        agent->script.outcome.store_failure = mode == AGENT_SALVAGE ? xstrdup(err.text) : NULL;
        return;
    }
    agent_script_set_peers(&agent->script, agent_barriers_peers(agent->barriers));
    if (mode == AGENT_SALVAGE) {
        agent->script.outcome.kind = OUTCOME_LOST;
        agent->script.ending.how = SAVE_ENDING_CRASHED;
    }
    static const struct step awaiting = {await_predecessor, "storing results", false};
    agent->predecessor = predecessor_start(&agent->attempt, mode == AGENT_SALVAGE);
    SCOPED(freep) char *mark = path_join(agent->attempt.dir, LAYOUT_UNSTORED);
    if (mode == AGENT_SALVAGE ? fs_exists(mark) : prepare_and_run(agent)) {
        store(agent);
    }
    run_step(agent, &awaiting, &err);
    predecessor_conclude(agent->predecessor, &agent->script.outcome);
    agent_script_set_peers(&agent->script, NULL);
    agent_barriers_leave(TAKE(agent->barriers));
    sit_out_notice(agent);
    spot_notice_free(TAKE(agent->notice));
}

static bool agent_init(struct agent *agent, const char *job_dir, const char *host, int attempt,
                       struct error *err)
{
    /* The locks of the job's GPUs follow its own. */
    for (int fd = AGENT_COMMAND_FD; fcntl(fd, F_SETFD, FD_CLOEXEC) == 0; fd++) {
    }
    if (!loop_new(&agent->loop, err)) {
        return false;
    }
    loop_on_signal(agent->loop, SIGTERM, on_terminate, agent);
    loop_on_signal(agent->loop, SIGINT, on_terminate, agent);
    loop_on_signal(agent->loop, SIGUSR1, on_preemption, agent);
    agent->commands = loop_on_readable(agent->loop, AGENT_COMMAND_FD, on_command, agent);
    agent->ticker = loop_timer(agent->loop, send_fields, agent);
    agent->job_dir = job_dir;
    agent->pulse = loop_timer(agent->loop, beat, agent);
    loop_timer_set(agent->pulse, PULSE_EVERY_MS);
    agent->peer_timer = loop_timer(agent->loop, end_for_peer, agent);
    SCOPED(freep) char *log = layout_log(job_dir, host);
    SCOPED(freep) char *events = layout_attempt_file(job_dir, attempt, host, LAYOUT_EVENTS);
    if (!logfile_writer_open(log, &agent->log, err)) {
        return false;
    }
    logfile_take_messages(agent->log);
    agent->script = (struct agent_script){.attempt = &agent->attempt,
                                          .loop = agent->loop,
                                          .log = agent->log,
                                          .events = &agent->events};
    if (!event_writer_open(&agent->events, events, err) ||
        !attempt_init(&agent->attempt, job_dir, host, attempt, err)) {
        return false;
    }
    if (agent->attempt.spec->is_in_place) {
        mirror_note_passing_disk();
    }
    return true;
}

static void agent_done(struct agent *agent)
{
    predecessor_free(agent->predecessor);
    handover_done(&agent->handover);
    agent_script_done(&agent->script);
    strv_done(&agent->sharers);
    attempt_done(&agent->attempt);
    event_writer_done(&agent->events);
    logfile_writer_free(agent->log);
    loop_free(agent->loop);
}

bool agent_main(const char *job_dir, const char *host, int attempt, enum agent_mode mode,
                struct error *err)
{
    SCOPED(agent_done) struct agent agent = {.events = EVENT_WRITER_INIT};
    if (!agent_init(&agent, job_dir, host, attempt, err)) {
        return false;
    }
    work(&agent, mode);
    return event_writer_end(&agent.events, &agent.script.outcome, err);
}
