#include "host/agent.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "formats/logfile.h"
#include "host/harvest.h"
#include "host/sandbox.h"
#include "host/stage.h"
#include "host/verdict.h"
#include "spec/layout.h"

enum { READINGS_EVERY_MS = 250, TROUBLE_AFTER_MS = 5000 };

/* The agent goes through its steps in order. Each runs the loop, so commands are always heard. */
struct agent {
    struct attempt attempt;
    struct loop *loop;
    struct logfile_writer *log;
    struct events events;
    struct loop_source *commands;
    struct loop_source *ticker;
    json_t *readings; /* as last sent */

    struct sandbox sandbox;
    struct supervisor *supervisor;
    struct verdict verdict;
    bool stop_requested;

    /* The step that is running on a worker. Until it is over, the loop reads only `progress`. */
    const struct step *step;
    struct progress progress[HARVEST_PARTS];
    bool trouble_told;
    bool step_ok;
    struct error step_error;
};

struct step {
    bool (*run)(struct agent *agent, struct error *err);
    const char *label; /* for its progress bar */
    bool stoppable;
};

static void send_event(struct agent *agent, const char *type, json_t *fields)
{
    struct error err;
    if (!events_append(&agent->events, type, fields, &err)) {
        log_warning("%s", err.text);
    }
}

static void enter_phase(struct agent *agent, const char *status, const char *message)
{
    send_event(agent, EVENT_PHASE, json_pack("{ss ss}", "Status", status, "Message", message));
}

/* Takes the reference. Sends only changes, so that a quiet week adds nothing to the file. */
static void send_reading(struct agent *agent, const char *name, json_t *value)
{
    if (!json_equal(json_object_get(agent->readings, name) ?: json_null(), value)) {
        send_event(agent, EVENT_READING, json_pack("{ss sO}", "Name", name, "Value", value));
    }
    json_object_set_new(agent->readings, name, value);
}

static json_t *transfer_reading(struct agent *agent)
{
    json_int_t done = 0;
    json_int_t total = 0;
    for (size_t i = 0; agent->step && i < ARRAY_LEN(agent->progress); i++) {
        done += agent->progress[i].done_bytes;
        total += agent->progress[i].total_bytes;
    }
    if (!agent->step || (done == 0 && total == 0)) {
        return json_null();
    }
    return json_pack("{ss sI sI}", "Label", agent->step->label, "DoneBytes", done, "TotalBytes",
                     total);
}

static json_t *mirror_reading(struct agent *agent)
{
    struct mirror_status status;
    mirror_status(agent->attempt.checkpoints.mirror, &status);
    int64_t since_ms = status.lag_ms > 0 ? clock_wall_ms() - status.lag_ms : 0;
    int64_t sent_ms =
        json_get_int(json_object_get(agent->readings, READING_MIRROR), "LagSinceMs", 0);
    json_t *reading = json_object();
    json_set_int(reading, "LastCommitMs", status.last_commit_ms);
    json_set_int(reading, "PendingBytes", status.pending_bytes);
    json_set_int(reading, "LagSinceMs", llabs(since_ms - sent_ms) < SECOND_MS ? sent_ms : since_ms);
    json_set_str(reading, "LastError", status.last_error);
    return reading;
}

/* A step that waits on a store in trouble says so, once for each step. */
static void report_trouble(struct agent *agent)
{
    for (size_t i = 0; agent->step && !agent->trouble_told && i < HARVEST_PARTS; i++) {
        SCOPED(freep) char *trouble = progress_trouble(&agent->progress[i]);
        if (trouble && clock_now_ms() - agent->progress[i].moved_at_ms >= TROUBLE_AFTER_MS) {
            agent->trouble_told = true;
            log_warning("%s: %s; trying for up to %s", agent->step->label, trouble,
                        units_time(agent->attempt.spec->upload_timeout_ms).text);
        }
    }
}

static void send_readings(void *arg)
{
    struct agent *agent = arg;
    report_trouble(agent);
    send_reading(agent, READING_TRANSFER, transfer_reading(agent));
    send_reading(agent, READING_MIRROR, mirror_reading(agent));
    loop_timer_set(agent->ticker, READINGS_EVERY_MS);
}

static void obey(struct agent *agent, enum command command)
{
    agent->stop_requested = true;
    if (agent->step && agent->step->stoppable) {
        agent->progress[0].cancelled = true;
    } else if (agent->supervisor && command == COMMAND_KILL) {
        supervisor_kill(agent->supervisor);
    } else if (agent->supervisor) {
        supervisor_stop(agent->supervisor);
    }
}

static void on_terminate(void *agent)
{
    obey(agent, COMMAND_STOP);
}

static void on_command(void *arg)
{
    struct agent *agent = arg;
    char command = COMMAND_STOP;
    if (read(AGENT_COMMAND_FD, &command, 1) <= 0) {
        log_warning("the job's keeper is gone; stopping");
        loop_source_free(TAKE(agent->commands));
    }
    if (command == COMMAND_STOP || command == COMMAND_KILL) {
        obey(agent, (enum command)command);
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
    for (size_t i = 0; i < ARRAY_LEN(agent->progress); i++) {
        progress_init(&agent->progress[i], agent->attempt.spec->upload_timeout_ms);
    }
    agent->step = step;
    agent->trouble_told = false;
    loop_task(agent->loop, work_on_step, end_wait, agent);
    loop_run(agent->loop);
    agent->step = NULL;
    *err = agent->step_error;
    return agent->step_ok;
}

static bool fetch_inputs(struct agent *agent, struct error *err)
{
    return stage_layout(&agent->attempt, err) &&
           stage_inputs(&agent->attempt, agent->progress, err) &&
           sandbox_prepare(&agent->sandbox, &agent->attempt, err);
}

static bool restore_checkpoints(struct agent *agent, struct error *err)
{
    struct mirror *checkpoints = agent->attempt.checkpoints.mirror;
    struct mirror *tensorboard = agent->attempt.tensorboard.mirror;
    if (!mirror_restore(checkpoints, agent->progress, err)) {
        return error_wrap(err, "could not restore the checkpoints");
    }
    return mirror_start(checkpoints, agent->progress, err) &&
           mirror_start(tensorboard, agent->progress, err);
}

static bool store_results(struct agent *agent, struct error *err)
{
    (void)err;
    harvest(&agent->attempt, &agent->verdict.ending, agent->progress, &agent->verdict.outcome);
    return true;
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    const struct agent *agent = arg;
    logfile_append(agent->log, fd == STDOUT_FILENO ? LOGFILE_STDOUT : LOGFILE_STDERR, data, len);
}

static void on_script_end(const struct supervisor_result *result, void *arg)
{
    struct agent *agent = arg;
    if (result->killed) {
        log_warning("the script had not ended after SIGTERM, and was killed");
    }
    verdict_reach(&agent->verdict, &agent->attempt, result);
    loop_quit(agent->loop);
}

static bool run_script(struct agent *agent, struct error *err)
{
    const struct supervisor_options options = {
        .proc = {.program = PROC_SELF,
                 .argv = agent->sandbox.argv.items,
                 .env = agent->sandbox.env.items,
                 .death_signal = SUPERVISOR_ORPHANED},
        .grace_ms = agent->attempt.spec->stop_grace_ms,
        .on_output = on_output,
        .on_end = on_script_end,
        .arg = agent,
    };
    if (!harvest_mark_unstored(&agent->attempt, err) ||
        !supervisor_start(agent->loop, &options, &agent->supervisor, err)) {
        return false;
    }
    enter_phase(agent, "Training", "Training in progress");
    loop_run(agent->loop);
    supervisor_free(TAKE(agent->supervisor));
    return true;
}

/* Returns whether the script ran. If not, the verdict says why. */
static bool prepare_and_run(struct agent *agent)
{
    static const struct step fetch = {fetch_inputs, "downloading inputs", true};
    static const struct step restore = {restore_checkpoints, "restoring checkpoints", true};
    struct error err;
    enter_phase(agent, "Downloading", "Fetching inputs and checkpoints");
    if (run_step(agent, &fetch, &err) && !agent->stop_requested &&
        run_step(agent, &restore, &err) && !agent->stop_requested && run_script(agent, &err)) {
        return true;
    }
    agent->verdict.outcome.kind = agent->stop_requested ? OUTCOME_STOPPED : OUTCOME_NOT_STARTED;
    agent->verdict.outcome.reason = agent->stop_requested ? NULL : xstrdup(err.text);
    return false;
}

static void work(struct agent *agent, enum agent_mode mode)
{
    static const struct step store = {store_results, "storing results", false};
    struct error err;
    if (!attempt_open_mirrors(&agent->attempt, &err)) {
        agent->verdict.outcome.kind = OUTCOME_NOT_STARTED;
        agent->verdict.outcome.reason = xstrdup(err.text);
        agent->verdict.outcome.store_failure = mode == AGENT_SALVAGE ? xstrdup(err.text) : NULL;
        return;
    }
    loop_timer_set(agent->ticker, READINGS_EVERY_MS);
    if (mode == AGENT_SALVAGE) {
        agent->verdict.outcome.kind = OUTCOME_LOST;
        agent->verdict.ending.how = MIRROR_END_ABNORMAL;
    } else if (!prepare_and_run(agent)) {
        return;
    }
    enter_phase(agent, "Uploading", "Storing checkpoints, model and output");
    run_step(agent, &store, &err);
    send_readings(agent);
}

static bool agent_init(struct agent *agent, const char *job_dir, const char *host, int attempt,
                       struct error *err)
{
    fcntl(AGENT_COMMAND_FD, F_SETFD, FD_CLOEXEC);
    fcntl(AGENT_LOCK_FD, F_SETFD, FD_CLOEXEC);
    if (!loop_new(&agent->loop, err)) {
        return false;
    }
    loop_on_signal(agent->loop, SIGTERM, on_terminate, agent);
    loop_on_signal(agent->loop, SIGINT, on_terminate, agent);
    agent->commands = loop_on_readable(agent->loop, AGENT_COMMAND_FD, on_command, agent);
    agent->ticker = loop_timer(agent->loop, send_readings, agent);
    SCOPED(freep) char *log = layout_log(job_dir, host);
    SCOPED(freep) char *events = layout_attempt_file(job_dir, attempt, host, LAYOUT_EVENTS);
    if (!logfile_writer_open(log, &agent->log, err)) {
        return false;
    }
    logfile_take_messages(agent->log);
    return events_open(events, &agent->events, err) &&
           events_read(&agent->events, NULL, NULL, err) &&
           attempt_init(&agent->attempt, job_dir, host, attempt, err);
}

static void agent_done(struct agent *agent)
{
    verdict_done(&agent->verdict);
    sandbox_done(&agent->sandbox);
    attempt_done(&agent->attempt);
    json_decref(agent->readings);
    events_done(&agent->events);
    logfile_writer_free(agent->log);
    loop_free(agent->loop);
}

bool agent_main(const char *job_dir, const char *host, int attempt, enum agent_mode mode,
                struct error *err)
{
    SCOPED(agent_done) struct agent agent = {.events.fd = -1, .readings = json_object()};
    if (!agent_init(&agent, job_dir, host, attempt, err)) {
        return false;
    }
    work(&agent, mode);
    return events_append(&agent.events, EVENT_ENDED, outcome_to_json(&agent.verdict.outcome), err);
}
