#include "host/agent/agent_script.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "host/agent/agent_hint.h"
#include "host/agent/agent_message.h"
#include "host/agent/agent_python.h"
#include "host/output/output_folders.h"
#include "observe/failure/diagnoser.h"
#include "observe/rules/rule_config.h"

enum { CHECK_EVERY_MS = 100, ANSWER_ID_BYTES = 8 };

bool agent_script_prepare(struct agent_script *script, struct progress *progress, struct error *err)
{
    script->recorder = metric_recorder_new(script->attempt);
    return inputs_start(script->attempt, sandbox_probe_fuse, progress, &script->inputs, err) &&
           output_folders_start(script->attempt, progress, err) &&
           sandbox_prepare(&script->sandbox, script->attempt, progress, err);
}

void agent_script_stop(struct agent_script *script, int64_t grace_ms)
{
    script->stopping = true;
    if (script->is_concluding) {
        script->conclusion.cancelled = true;
        return;
    }
    (script->for_peer ? script_run_stop_for_peer : script_run_stop)(script->run, grace_ms);
}

static void check_inputs(void *arg)
{
    struct agent_script *script = arg;
    struct error err;
    if (!script->run || !inputs_need_checks(script->inputs)) {
        return;
    }
    if (watchdog_gave_up(script_run_watchdog(script->run))) {
        inputs_give_up(script->inputs);
    }
    if (!inputs_check(script->inputs, &err) && !script->stopping) {
        agent_script_stop(script, NEVER_MS);
    }
    loop_timer_set(script->ticker, CHECK_EVERY_MS);
}

static void on_start(const struct script_report *report, void *arg)
{
    const struct agent_script *script = arg;
    metric_recorder_script_started(script->recorder, report->started_ns);
    agent_python_record(script->attempt, report->python);
    agent_terminal_script_started(script->terminal);
}

static bool awaits_user(void *arg)
{
    return agent_terminal_awaits_user(((const struct agent_script *)arg)->terminal);
}

static int64_t input_fed_ms(void *arg)
{
    return inputs_fed_ms(((const struct agent_script *)arg)->inputs);
}

static const char *input_wait(void *arg)
{
    struct agent_script *script = arg;
    str_assign(&script->input_wait, inputs_wait(script->inputs));
    return script->input_wait;
}

static void log_output(const struct agent_script *script, int fd, const char *data, size_t len)
{
    if (len > 0) {
        logfile_append(script->log, fd == STDOUT_FILENO ? LOGFILE_STDOUT : LOGFILE_STDERR, data,
                       len);
    }
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    struct agent_script *script = arg;
    const struct spec *spec = script->attempt->spec;
    if (spec_sdk_drivers(spec) || spec_is_remote_function(spec)) {
        SCOPED(buf_done) struct buf shown = {0};
        env_listing_feed(&script->listings[fd != STDOUT_FILENO], data, len, &shown);
        log_output(script, fd, shown.data, shown.len);
    } else {
        log_output(script, fd, data, len);
    }
    metric_recorder_output(script->recorder, fd, data, len);
}

static void finish_output(struct agent_script *script)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        SCOPED(buf_done) struct buf rest = {0};
        env_listing_finish(&script->listings[fd != STDOUT_FILENO], &rest);
        log_output(script, fd, rest.data, rest.len);
    }
}

static void say_training(const struct agent_script *script)
{
    const char *notice = json_get_str(script->attempt->spec->settings, SETTING_NOTICE);
    SCOPED(freep)
    char *message = xasprintf("%s in progress%s%s", script->attempt->spec->kind->phase,
                              notice ? "; " : "", notice ?: "");
    event_writer_phase(script->events, "Training", message);
}

void agent_script_say_uploading(const struct agent_script *script)
{
    event_writer_phase(script->events, "Uploading",
                       script->attempt->spec->kind->request_file
                           ? "Storing the outputs"
                           : "Storing checkpoints, model and output");
}

static void on_stall(json_t *report, void *arg)
{
    const struct agent_script *script = arg;
    event_writer_field(script->events, FIELD_STALL, json_deep_copy(report));
    if (report && !script->stopping) {
        event_writer_phase(script->events, "Training",
                           json_get_str(report, "Summary") ?: "Stalled");
    } else if (!script->stopping && script->run) {
        say_training(script);
    } else if (!script->stopping && script->leader && script->end.report.started) {
        agent_script_say_uploading(
            script); /* the stall was of hosts that have outlasted this one */
    }
}

static void on_stacks(json_t *report, void *arg)
{
    const struct agent_script *script = arg;
    SCOPED(freep) char *id = random_hex(ANSWER_ID_BYTES);
    event_writer_field(script->events, FIELD_STACKS,
                       json_pack("{ss sO*}", "Id", id, "Report", report));
}

void agent_script_set_peers(struct agent_script *script, struct peer_group *peers)
{
    stall_leader_free(script->leader);
    script->peers = peers;
    script->leader = stall_leader_new(script->loop, peers, on_stall, script);
}

void agent_script_send_stacks(struct agent_script *script)
{
    if (script->leader) {
        stall_leader_stacks(script->leader, on_stacks, script);
    } else if (script->run) {
        watchdog_stacks(script_run_watchdog(script->run), on_stacks, script);
    } else {
        on_stacks(NULL, script);
    }
}

static void add_folder(struct strv *folders, const struct attempt *attempt, const char *path)
{
    strv_add_owned(folders, attempt_host_path(attempt, path));
    strv_add(folders, path);
}

static pid_t find_container(void *arg)
{
    return sandbox_container_pid(((const struct agent_script *)arg)->attempt);
}

static void finish_sandbox(void *arg)
{
    sandbox_finish(((const struct agent_script *)arg)->attempt);
}

static bool start(struct agent_script *script, struct error *err)
{
    const struct attempt *attempt = script->attempt;
    const struct spec *spec = attempt->spec;
    SCOPED(strv_done) struct strv code_dirs = {0};
    add_folder(&code_dirs, attempt, SPEC_BASE_DIR "/code");
    add_folder(&code_dirs, attempt, SPEC_BASE_DIR "/input/data/code"); /* SDK v3's */
    SCOPED(strv_done) struct strv folders = {0};
    add_folder(&folders, attempt, SPEC_BASE_DIR "/model");
    add_folder(&folders, attempt, SPEC_BASE_DIR "/output");
    add_folder(&folders, attempt, spec->checkpoints.path);
    add_folder(&folders, attempt, spec->tensorboard.path);
    VEC_EACH(output, &spec->outputs) {
        add_folder(&folders, attempt, output->path);
    }
    VEC_EACH(channel, &spec->channels) {
        if (channel->path) {
            add_folder(&code_dirs, attempt, channel->path); /* any may hold the script */
        }
    }
    SCOPED(strv_done) struct strv names = {0};
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)spec->hyperparameters, name, value) {
        strv_add(&names, name);
    }
    SCOPED(freep) char *failure = path_join(attempt->ml, "output/failure");
    const char *program = spec->program ?: spec->image;
    script->terminal = agent_terminal_open(script->loop, attempt->job_dir);
    const struct watchdog_options watching = {
        .policy = rule_config_stall_policy(spec),
        .host = script->peers ? attempt->host : NULL,
        .peers = script->peers,
        .program = spec->command.len > 0 ? spec->command.items[0] : program,
        .code_dirs = code_dirs.items,
        .hyperparameters = names.items,
        .folders = folders.items,
        .failure_path = failure,
        .container_pid = spec->needs_engine ? find_container : NULL,
        .awaits_user = awaits_user,
        .input_fed_ms = input_fed_ms,
        .input_wait = input_wait,
        .on_stall = on_stall,
        .arg = script,
    };
    const struct script_run_options options = {
        .proc = {.program = PROC_SELF,
                 .argv = script->sandbox.argv.items,
                 .env = script->sandbox.env.items,
                 .death_signal = SUPERVISOR_ORPHANED},
        .command = SCRIPT_COMMAND_TRAIN,
        .grace_ms = spec->stop_grace_ms,
        .leaves_orphans = spec->needs_engine,
        .terminal = agent_terminal_master(script->terminal),
        .mirror = attempt->checkpoints.mirror,
        .watchdog = &watching,
        .on_start = on_start,
        .on_output = on_output,
        .clean_up = finish_sandbox,
        .arg = script,
    };
    return script_run_start(script->loop, &options, &script->run, err);
}

/* A fatal outcome is one that another attempt would not mend. */
static enum outcome_kind kind_of(const struct script_end *end, enum script_result result)
{
    switch (result) {
    case SCRIPT_COMPLETED:
        return OUTCOME_COMPLETED;
    case SCRIPT_STOPPED:
        return end->for_peer ? OUTCOME_FAILED : OUTCOME_STOPPED;
    case SCRIPT_STALLED:
        return end->on_stall == ON_STALL_FAIL ? OUTCOME_FATAL : OUTCOME_FAILED;
    case SCRIPT_NOT_STARTED:
        return OUTCOME_FATAL;
    case SCRIPT_FAILED:
        break;
    }
    return OUTCOME_FAILED;
}

static void record_outcome(struct agent_script *script, json_t *diagnosis)
{
    const struct script_end *end = &script->end;
    const struct script_verdict verdict = script_end_judge(end);
    const char *reason = json_get_str(diagnosis, "Reason");
    struct outcome *outcome = &script->outcome;
    script->ending = verdict.ending;
    outcome->kind = kind_of(end, verdict.result);
    if (end->report.killed && script->stopping) {
        log_warning("the script had not ended after SIGTERM, and was killed");
    }
    if (reason && outcome->kind == OUTCOME_STOPPED) {
        log_warning("after the request to stop: %s", diagnoser_bare(reason));
    } else if (reason) {
        outcome->for_peer = end->for_peer;
        outcome->exit_code = end->report.started && !end->stalled ? verdict.exit_code : 0;
        outcome->reason = xstrdup(reason);
        event_writer_field(script->events, FIELD_DIAGNOSIS, json_incref(diagnosis));
    }
    if (script_run_notice(script->run)) {
        event_writer_field(script->events, FIELD_NOTICE,
                           json_incref(script_run_notice(script->run)));
    }
}

static void conclude_inputs(void *arg)
{
    struct agent_script *script = arg;
    script->inputs_are_concluded = inputs_conclude(
        script->inputs, script->outcome.kind == OUTCOME_COMPLETED, &script->conclusion);
}

/* Bad input is the cause of whatever the script did, also if that comes out only after its end. A
 * script that was stopped does not wait for that. */
static void judge_inputs(struct agent_script *script)
{
    struct outcome *outcome = &script->outcome;
    if (!inputs_need_checks(script->inputs)) {
        return;
    }
    progress_init(&script->conclusion, NEVER_MS);
    script->conclusion.cancelled =
        outcome->kind != OUTCOME_COMPLETED && (script->stopping || script->end.stalled);
    script->is_concluding = true;
    loop_call(script->loop, conclude_inputs, script);
    script->is_concluding = false;
    struct error err;
    if (!inputs_check(script->inputs, &err)) {
        outcome->kind = OUTCOME_FAILED;
        outcome->for_peer = false;
        str_assign(&outcome->reason, err.text);
    } else if (outcome->kind == OUTCOME_COMPLETED && !script->inputs_are_concluded) {
        log_warning("stopped before all the input that the script read was verified");
        outcome->kind = OUTCOME_STOPPED;
    } else if (script->end.stalled && script->peers && script->input_wait && outcome->reason) {
        /* The report of a stall on several hosts has no place for one host's cause. */
        SCOPED(freep) char *stall = TAKE(outcome->reason);
        outcome->reason = xasprintf("%s; %s", script->input_wait, diagnoser_bare(stall));
    }
}

bool agent_script_run(struct agent_script *script, struct error *err)
{
    if (!start(script, err)) {
        return false;
    }
    metric_recorder_start(script->recorder, script->loop, script_run_supervisor(script->run),
                          &script->sandbox.env);
    say_training(script);
    script->ticker = loop_timer(script->loop, check_inputs, script);
    check_inputs(script);
    SCOPED_JSON json_t *diagnosis = script_run_wait(script->run, &script->end);
    finish_output(script);
    if (script->end.report.started) {
        agent_hint_give(script->attempt, script->terminal != NULL, diagnosis);
    }
    record_outcome(script, diagnosis);
    agent_message_keep(script->attempt, &script->outcome);
    loop_source_free(TAKE(script->ticker));
    judge_inputs(script);
    metric_recorder_script_ended(script->recorder);
    script_run_free(TAKE(script->run));
    agent_terminal_free(TAKE(script->terminal));
    inputs_free(TAKE(script->inputs));
    metric_recorder_finish(script->recorder, script->outcome.kind != OUTCOME_COMPLETED);
    return true;
}

void agent_script_done(struct agent_script *script)
{
    agent_terminal_free(script->terminal);
    inputs_free(script->inputs);
    metric_recorder_free(script->recorder);
    free(script->input_wait);
    sandbox_done(&script->sandbox);
    outcome_done(&script->outcome);
    script_end_done(&script->end);
}
