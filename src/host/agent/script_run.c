#include "host/agent/script_run.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "host/handoff/failure_signal.h"
#include "host/sandbox/sandbox_env.h"
#include "observe/rules/rule_config.h"

enum { CHECK_EVERY_MS = 100 };

bool script_run_prepare(struct script_run *script, struct progress *progress, struct error *err)
{
    script->recorder = metric_recorder_new(script->attempt);
    return pipe_mode_start(script->attempt, progress, &script->pipes, err) &&
           sandbox_prepare(&script->sandbox, script->attempt, progress, err);
}

void script_run_stop(struct script_run *script, int64_t grace_ms)
{
    script->stopping = true;
    watchdog_stopping(script->watchdog);
    supervisor_stop_within(script->supervisor, grace_ms);
}

static void halt_mirror(void *arg)
{
    mirror_halt(((const struct script_run *)arg)->attempt->checkpoints.mirror);
}

static void check_pipes(void *arg)
{
    struct script_run *script = arg;
    struct error err;
    if (!script->supervisor || !script->pipes) {
        return;
    }
    if (!script->stopping && !pipe_mode_check(script->pipes, &err)) {
        script_run_stop(script, NEVER_MS);
    }
    loop_timer_set(script->ticker, CHECK_EVERY_MS);
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    const struct script_run *script = arg;
    logfile_append(script->log, fd == STDOUT_FILENO ? LOGFILE_STDOUT : LOGFILE_STDERR, data, len);
    watchdog_output(script->watchdog, fd, data, len);
    metric_recorder_output(script->recorder, fd, data, len);
}

static void say_training(const struct script_run *script)
{
    const char *notice = json_get_str(script->attempt->spec->settings, SETTING_NOTICE);
    SCOPED(freep)
    char *message = xasprintf("Training in progress%s%s", notice ? "; " : "", notice ?: "");
    event_writer_phase(script->events, "Training", message);
}

void script_run_say_uploading(const struct script_run *script)
{
    event_writer_phase(script->events, "Uploading", "Storing checkpoints, model and output");
}

static void on_stall(json_t *report, void *arg)
{
    const struct script_run *script = arg;
    event_writer_field(script->events, FIELD_STALL, json_deep_copy(report));
    if (report && !script->stopping) {
        event_writer_phase(script->events, "Training",
                           json_get_str(report, "Summary") ?: "Stalled");
    } else if (!script->stopping && script->supervisor) {
        say_training(script);
    } else if (!script->stopping && script->leader && script->result) {
        script_run_say_uploading(script); /* the stall was of hosts that have outlasted this one */
    }
}

static void on_stacks(json_t *report, void *arg)
{
    const struct script_run *script = arg;
    event_writer_field(
        script->events, FIELD_STACKS,
        json_pack("{sI sO*}", "TakenMs", (json_int_t)clock_wall_ms(), "Report", report));
}

void script_run_set_peers(struct script_run *script, struct peer_group *peers)
{
    stall_leader_free(script->leader);
    script->peers = peers;
    script->leader = stall_leader_new(script->loop, peers, on_stall, script);
}

void script_run_send_stacks(struct script_run *script)
{
    if (script->leader) {
        stall_leader_stacks(script->leader, on_stacks, script);
    } else if (script->supervisor) {
        watchdog_stacks(script->watchdog, on_stacks, script);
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
    return sandbox_container_pid(((const struct script_run *)arg)->attempt);
}

static void start_watch(struct script_run *script)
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
    SCOPED(strv_done) struct strv names = {0};
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(spec->request, "HyperParameters"), name, value) {
        strv_add(&names, name);
    }
    SCOPED(freep) char *failure = path_join(attempt->ml, "output/failure");
    SCOPED(freep) char *started = sandbox_started_path(attempt);
    const char *program = spec->program ?: spec->image;
    const struct watchdog_options options = {
        .policy = rule_config_stall_policy(spec),
        .host = script->peers ? attempt->host : NULL,
        .peers = script->peers,
        .program = spec->command.len > 0 ? spec->command.items[0] : program,
        .code_dirs = code_dirs.items,
        .hyperparameters = names.items,
        .folders = folders.items,
        .failure_path = failure,
        .started_path = started,
        .container_pid = spec->image ? find_container : NULL,
        .on_stall = on_stall,
        .arg = script,
    };
    script->watchdog = watchdog_start(script->loop, script->supervisor, &options);
}

static void add_cut(struct script_run *script, const struct file_ids *files)
{
    VEC_EACH(file, files) {
        VEC_PUSH(&script->cut, *file);
    }
}

static void judge(struct script_run *script, const struct supervisor_result *result,
                  const struct handoff_report *report)
{
    bool stalled = watchdog_gave_up(script->watchdog);
    bool clean = report->status.code == 0 && !report->failure && !result->killed && !stalled;
    add_cut(script, &result->cut);
    add_cut(script, &report->cut);
    bool stopped = result->stopped || report->stopped;
    script->ending = (struct mirror_ending){clean || !report->script_started ? MIRROR_END_CLEAN
                                                                             : MIRROR_END_ABNORMAL,
                                            &script->cut, stopped};

    const struct watchdog_end end = {.failed = !clean && !stopped,
                                     .status = report->status,
                                     .failed_step = report->failure,
                                     .for_peer = stopped && script->for_peer};
    json_t *diagnosis = watchdog_conclude(script->watchdog, &end);
    struct outcome *outcome = &script->outcome;
    outcome->kind = stopped ? OUTCOME_STOPPED : OUTCOME_COMPLETED;
    if (diagnosis) {
        bool final = stalled ? script->attempt->spec->stall.action == ON_STALL_FAIL
                             : !report->script_started && !end.for_peer;
        outcome->for_peer = end.for_peer;
        outcome->kind = final ? OUTCOME_FATAL : OUTCOME_FAILED;
        outcome->exit_code = report->script_started && !stalled ? report->status.code : 0;
        outcome->reason = xstrdup(json_get_str(diagnosis, "Reason"));
        event_writer_field(script->events, FIELD_DIAGNOSIS, diagnosis);
    }
    struct error err;
    if (!pipe_mode_check(script->pipes, &err)) {
        outcome->kind = OUTCOME_FAILED;
        str_assign(&outcome->reason, err.text);
    }
}

static void conclude(void *arg)
{
    struct script_run *script = arg;
    const struct supervisor_result *result = script->result;
    if (result->killed && script->stopping) {
        log_warning("the script had not ended after SIGTERM, and was killed");
    }
    /* Without a report, `train` was killed or the disk is full. Its own status is then the best
     * there is: it passes the script's on. */
    SCOPED(handoff_report_done)
    struct handoff_report report = {.script_started = true, .status = result->status};
    struct error ignored;
    sandbox_read_report(script->attempt, &report, &ignored);
    judge(script, result, &report);
    metric_recorder_script_ended(script->recorder);
    supervisor_free(TAKE(script->supervisor));
    loop_quit(script->loop);
}

static void finish_sandbox(void *arg)
{
    sandbox_finish(((const struct script_run *)arg)->attempt);
}

static void on_end(const struct supervisor_result *result, void *arg)
{
    struct script_run *script = arg;
    script->result = result;
    watchdog_stopping(script->watchdog); /* a slow engine is no stall */
    loop_task(script->loop, finish_sandbox, conclude, script);
}

bool script_run_run(struct script_run *script, struct error *err)
{
    const struct supervisor_options options = {
        .proc = {.program = PROC_SELF,
                 .argv = script->sandbox.argv.items,
                 .env = script->sandbox.env.items,
                 .death_signal = SUPERVISOR_ORPHANED},
        .grace_ms = script->attempt->spec->stop_grace_ms,
        .leaves_orphans = script->attempt->spec->image,
        .on_output = on_output,
        .on_end = on_end,
        .arg = script,
        .on_failure = halt_mirror,
        .failure_arg = script,
        .kill_is_failure = true,
    };
    SCOPED(freep) char *report = sandbox_env_report_path(script->attempt);
    SCOPED(failure_signal_freep)
    struct failure_signal *bell = failure_signal_new(script->loop, report, halt_mirror, script);
    if (!supervisor_start(script->loop, &options, &script->supervisor, err)) {
        return false;
    }
    start_watch(script);
    metric_recorder_start(script->recorder, script->loop, script->supervisor, &script->sandbox.env);
    say_training(script);
    script->ticker = loop_timer(script->loop, check_pipes, script);
    check_pipes(script);
    loop_run(script->loop);
    loop_source_free(TAKE(script->ticker));
    watchdog_free(TAKE(script->watchdog));
    pipe_mode_free(TAKE(script->pipes));
    metric_recorder_finish(script->recorder, script->outcome.kind != OUTCOME_COMPLETED);
    return true;
}

void script_run_done(struct script_run *script)
{
    pipe_mode_free(script->pipes);
    metric_recorder_free(script->recorder);
    sandbox_done(&script->sandbox);
    outcome_done(&script->outcome);
    free(script->cut.items);
}
