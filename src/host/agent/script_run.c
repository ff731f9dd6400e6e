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

bool workload_prepare(struct workload *workload, struct progress *progress, struct error *err)
{
    workload->gather = gather_new(workload->attempt);
    return pipes_start(workload->attempt, progress, &workload->pipes, err) &&
           sandbox_prepare(&workload->sandbox, workload->attempt, progress, err);
}

void workload_stop(struct workload *workload, int64_t grace_ms)
{
    workload->stopping = true;
    watch_stopping(workload->watch);
    supervisor_stop_within(workload->supervisor, grace_ms);
}

static void halt_mirror(void *arg)
{
    mirror_halt(((const struct workload *)arg)->attempt->checkpoints.mirror);
}

static void check_pipes(void *arg)
{
    struct workload *workload = arg;
    struct error err;
    if (!workload->supervisor || !workload->pipes) {
        return;
    }
    if (!workload->stopping && !pipes_check(workload->pipes, &err)) {
        workload_stop(workload, NEVER_MS);
    }
    loop_timer_set(workload->ticker, CHECK_EVERY_MS);
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    const struct workload *workload = arg;
    logfile_append(workload->log, fd == STDOUT_FILENO ? LOGFILE_STDOUT : LOGFILE_STDERR, data, len);
    watch_output(workload->watch, fd, data, len);
    gather_output(workload->gather, fd, data, len);
}

static void say_training(const struct workload *workload)
{
    const char *notice = json_get_str(workload->attempt->spec->settings, SETTING_NOTICE);
    SCOPED(freep)
    char *message = xasprintf("Training in progress%s%s", notice ? "; " : "", notice ?: "");
    reporter_phase(workload->reporter, "Training", message);
}

void workload_say_uploading(const struct workload *workload)
{
    reporter_phase(workload->reporter, "Uploading", "Storing checkpoints, model and output");
}

static void on_stall(json_t *report, void *arg)
{
    const struct workload *workload = arg;
    reporter_reading(workload->reporter, READING_STALL, json_deep_copy(report));
    if (report && !workload->stopping) {
        reporter_phase(workload->reporter, "Training",
                       json_get_str(report, "Summary") ?: "Stalled");
    } else if (!workload->stopping && workload->supervisor) {
        say_training(workload);
    } else if (!workload->stopping && workload->council && workload->result) {
        workload_say_uploading(workload); /* the stall was of hosts that have outlasted this one */
    }
}

static void on_stacks(json_t *report, void *arg)
{
    const struct workload *workload = arg;
    reporter_reading(
        workload->reporter, READING_STACKS,
        json_pack("{sI sO*}", "TakenMs", (json_int_t)clock_wall_ms(), "Report", report));
}

void workload_set_crew(struct workload *workload, struct crew *crew)
{
    council_free(workload->council);
    workload->crew = crew;
    workload->council = council_new(workload->loop, crew, on_stall, workload);
}

void workload_send_stacks(struct workload *workload)
{
    if (workload->council) {
        council_stacks(workload->council, on_stacks, workload);
    } else if (workload->supervisor) {
        watch_stacks(workload->watch, on_stacks, workload);
    } else {
        on_stacks(NULL, workload);
    }
}

static void add_folder(struct strv *folders, const struct attempt *attempt, const char *path)
{
    strv_add_owned(folders, attempt_host_path(attempt, path));
    strv_add(folders, path);
}

static pid_t find_container(void *arg)
{
    return sandbox_container_pid(((const struct workload *)arg)->attempt);
}

static void start_watch(struct workload *workload)
{
    const struct attempt *attempt = workload->attempt;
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
    const struct watch_options options = {
        .policy = rule_stall_policy(spec),
        .host = workload->crew ? attempt->host : NULL,
        .crew = workload->crew,
        .program = spec->command.len > 0 ? spec->command.items[0] : program,
        .code_dirs = code_dirs.items,
        .hyperparameters = names.items,
        .folders = folders.items,
        .failure_path = failure,
        .started_path = started,
        .container_pid = spec->image ? find_container : NULL,
        .on_stall = on_stall,
        .arg = workload,
    };
    workload->watch = watch_start(workload->loop, workload->supervisor, &options);
}

static void add_cut(struct workload *workload, const struct file_ids *files)
{
    VEC_EACH(file, files) {
        VEC_PUSH(&workload->cut, *file);
    }
}

static void judge(struct workload *workload, const struct supervisor_result *result,
                  const struct handoff_report *report)
{
    bool stalled = watch_gave_up(workload->watch);
    bool clean = report->status.code == 0 && !report->failure && !result->killed && !stalled;
    add_cut(workload, &result->cut);
    add_cut(workload, &report->cut);
    bool stopped = result->stopped || report->stopped;
    workload->ending = (struct mirror_ending){
        clean || !report->script_started ? MIRROR_END_CLEAN : MIRROR_END_ABNORMAL, &workload->cut,
        stopped};

    const struct watch_end end = {.failed = !clean && !stopped,
                                  .status = report->status,
                                  .failed_step = report->failure,
                                  .for_peer = stopped && workload->for_peer};
    json_t *diagnosis = watch_conclude(workload->watch, &end);
    struct outcome *outcome = &workload->outcome;
    outcome->kind = stopped ? OUTCOME_STOPPED : OUTCOME_COMPLETED;
    if (diagnosis) {
        bool final = stalled ? workload->attempt->spec->stall.action == ON_STALL_FAIL
                             : !report->script_started && !end.for_peer;
        outcome->for_peer = end.for_peer;
        outcome->kind = final ? OUTCOME_FATAL : OUTCOME_FAILED;
        outcome->exit_code = report->script_started && !stalled ? report->status.code : 0;
        outcome->reason = xstrdup(json_get_str(diagnosis, "Reason"));
        reporter_reading(workload->reporter, READING_DIAGNOSIS, diagnosis);
    }
    struct error err;
    if (!pipes_check(workload->pipes, &err)) {
        outcome->kind = OUTCOME_FAILED;
        str_assign(&outcome->reason, err.text);
    }
}

static void conclude(void *arg)
{
    struct workload *workload = arg;
    const struct supervisor_result *result = workload->result;
    if (result->killed && workload->stopping) {
        log_warning("the script had not ended after SIGTERM, and was killed");
    }
    /* Without a report, `train` was killed or the disk is full. Its own status is then the best
     * there is: it passes the script's on. */
    SCOPED(handoff_report_done)
    struct handoff_report report = {.script_started = true, .status = result->status};
    struct error ignored;
    sandbox_read_report(workload->attempt, &report, &ignored);
    judge(workload, result, &report);
    gather_script_ended(workload->gather);
    supervisor_free(TAKE(workload->supervisor));
    loop_quit(workload->loop);
}

static void finish_sandbox(void *arg)
{
    sandbox_finish(((const struct workload *)arg)->attempt);
}

static void on_end(const struct supervisor_result *result, void *arg)
{
    struct workload *workload = arg;
    workload->result = result;
    watch_stopping(workload->watch); /* a slow engine is no stall */
    loop_task(workload->loop, finish_sandbox, conclude, workload);
}

bool workload_run(struct workload *workload, struct error *err)
{
    const struct supervisor_options options = {
        .proc = {.program = PROC_SELF,
                 .argv = workload->sandbox.argv.items,
                 .env = workload->sandbox.env.items,
                 .death_signal = SUPERVISOR_ORPHANED},
        .grace_ms = workload->attempt->spec->stop_grace_ms,
        .leaves_orphans = workload->attempt->spec->image,
        .on_output = on_output,
        .on_end = on_end,
        .arg = workload,
        .on_failure = halt_mirror,
        .failure_arg = workload,
        .kill_is_failure = true,
    };
    SCOPED(freep) char *report = sandbox_job_report_path(workload->attempt);
    SCOPED(bell_freep) struct bell *bell = bell_new(workload->loop, report, halt_mirror, workload);
    if (!supervisor_start(workload->loop, &options, &workload->supervisor, err)) {
        return false;
    }
    start_watch(workload);
    gather_start(workload->gather, workload->loop, workload->supervisor, &workload->sandbox.env);
    say_training(workload);
    workload->ticker = loop_timer(workload->loop, check_pipes, workload);
    check_pipes(workload);
    loop_run(workload->loop);
    loop_source_free(TAKE(workload->ticker));
    watch_free(TAKE(workload->watch));
    pipes_free(TAKE(workload->pipes));
    gather_finish(workload->gather, workload->outcome.kind != OUTCOME_COMPLETED);
    return true;
}

void workload_done(struct workload *workload)
{
    pipes_free(workload->pipes);
    gather_free(workload->gather);
    sandbox_done(&workload->sandbox);
    outcome_done(&workload->outcome);
    free(workload->cut.items);
}
