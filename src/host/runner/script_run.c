#include "host/runner/script_run.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "host/process/output_forward.h"
#include "host/process/wrapper_detect.h"
#include "host/runner/script_signs.h"
#include "sys/scheduler.h"

/* A scheduler signals all of a job's processes, so the script may hear of a stop before we do. */
enum { SCHEDULER_LEAD_MS = 500 };

struct script_run {
    struct script_run_options options; /* `proc` and `watchdog` are dead after the start */
    enum on_stall on_stall;
    int above; /* the channel to the process above, or -1 */
    struct loop *loop;
    struct supervisor *supervisor;
    json_t *notice;
    struct watchdog *watchdog;
    bool for_peer;
    bool failing;
    struct script_signs signs;

    int below; /* the channel from the command, or -1 */
    struct loop_source *on_report;
    struct script_report report;            /* what has come through it */
    const struct supervisor_result *result; /* NULL while the command runs */
};

static void on_failure(void *arg)
{
    struct script_run *run = arg;
    if (TAKE_AND_SET(run->failing, true)) {
        return;
    }
    if (run->options.mirror) {
        mirror_halt(run->options.mirror);
    }
    script_report_failing(run->above);
}

static void on_stop(void *arg)
{
    const struct script_run *run = arg;
    if (run->options.mirror) {
        mirror_note_stop(run->options.mirror,
                         scheduler_runs_us() && !run->for_peer ? SCHEDULER_LEAD_MS : 0);
    }
}

static void note_start(const struct script_run *run)
{
    if (run->watchdog) {
        watchdog_script_started(run->watchdog);
    }
    if (run->options.mirror) {
        mirror_note_start(run->options.mirror, run->report.started_ns);
    }
    if (run->options.on_start) {
        run->options.on_start(&run->report, run->options.arg);
    }
}

static void read_report(void *arg)
{
    struct script_run *run = arg;
    bool had_started = run->report.started;
    if (run->on_report && !script_report_receive(run->below, &run->report)) {
        loop_source_free(TAKE(run->on_report));
    }
    if (run->report.started && !had_started) {
        note_start(run);
    }
    if (run->report.failing) {
        on_failure(run);
    }
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    struct script_run *run = arg;
    unsigned signs =
        run->options.mirror ? script_signs_add(&run->signs, fd, data, len, clock_wall_ms()) : 0;
    for (; signs; signs &= signs - 1) {
        mirror_note(run->options.mirror, (enum script_sign)__builtin_ctz(signs));
    }
    if (run->watchdog) {
        watchdog_output(run->watchdog, fd, data, len);
    }
    if (run->options.on_output) {
        run->options.on_output(fd, data, len, run->options.arg);
    } else {
        output_forward_write(fd, data, len);
    }
}

static void on_end(const struct supervisor_result *result, void *arg)
{
    struct script_run *run = arg;
    run->result = result;
    loop_quit(run->loop);
}

static bool start_command(struct script_run *run, struct error *err)
{
    const struct script_run_options *options = &run->options;
    bool is_ours = options->command != SCRIPT_COMMAND_PLAIN;
    SCOPED(fd_close) int sender = -1;
    if (is_ours) {
        if (!script_report_open(&run->below, &sender, err)) {
            return false;
        }
        run->on_report = loop_on_readable(run->loop, run->below, read_report, run);
    }
    bool forwards = options->watchdog && !options->on_output;
    if (forwards) {
        output_forward_begin();
    }
    const struct supervisor_options supervising = {
        .proc = options->proc,
        .extra_fd = is_ours ? &sender : NULL,
        .grace_ms = options->grace_ms,
        .recognise = is_ours ? NULL : wrapper_detect_role,
        .leaves_orphans = options->leaves_orphans,
        .keeps_terminal = forwards,
        .passes_signals = options->passes_signals,
        .gives_terminal = options->gives_terminal,
        .terminal = options->terminal,
        .kill_is_failure = true,
        .on_output = forwards || options->on_output ? on_output : NULL,
        .on_stop = on_stop,
        .on_failure = on_failure,
        .on_end = on_end,
        .arg = run,
    };
    return supervisor_start(run->loop, &supervising, &run->supervisor, err);
}

bool script_run_start(struct loop *loop, const struct script_run_options *options,
                      struct script_run **ret_run, struct error *err)
{
    SCOPED(script_run_freep) struct script_run *run = xmalloc(sizeof(*run));
    *run = (struct script_run){.options = *options,
                               .above = options->report_fd ? *options->report_fd : -1,
                               .loop = loop,
                               .below = -1};
    int64_t started_ns = clock_file_ns();
    if (options->mirror && options->command != SCRIPT_COMMAND_TRAIN) {
        mirror_note_start(options->mirror, started_ns);
    }
    if (!start_command(run, err)) {
        return false;
    }
    script_report_started(run->above, started_ns);
    if (options->watchdog) {
        struct watchdog_options watching = *options->watchdog;
        watching.is_prepared_first = options->command == SCRIPT_COMMAND_TRAIN;
        run->on_stall = watching.policy.action;
        run->watchdog = watchdog_start(loop, run->supervisor, &watching);
    }
    *ret_run = TAKE(run);
    return true;
}

/* A command that has not reported the script's end has passed the script's status on, or has been
 * killed. Its own status is then the best there is. */
static void collect_facts(struct script_run *run, struct script_end *end)
{
    const struct supervisor_result *result = run->result;
    struct script_report *report = &end->report;
    *report = TAKE_AND_SET(run->report, (struct script_report){0});
    if (!report->ended) {
        report->started = true;
        report->status = result->status;
        report->unhandled = result->unhandled;
    }
    /* A stop that we did not ask for counts only if the script obeyed it. A `train` also kills its
     * script when the process between us has died, and that is a failure. */
    report->stopped = result->stopped || (report->stopped && !report->killed);
    report->killed |= result->killed;
    VEC_EACH(file, &result->cut) {
        VEC_PUSH(&report->cut, *file);
    }
    end->for_peer = run->for_peer && report->stopped;
    end->stalled = run->watchdog && watchdog_gave_up(run->watchdog);
    end->on_stall = run->on_stall;
}

json_t *script_run_wait(struct script_run *run, struct script_end *end)
{
    while (!run->result) {
        loop_run(run->loop);
    }
    if (run->options.mirror) {
        mirror_halt(run->options.mirror);
    }
    if (run->options.clean_up) {
        watchdog_stopping(run->watchdog); /* a slow container engine is no stall */
        loop_call(run->loop, run->options.clean_up, run->options.arg);
    }
    read_report(run);
    loop_source_free(TAKE(run->on_report));
    collect_facts(run, end);
    if (!run->watchdog) {
        return NULL;
    }
    const struct watchdog_end facts = {.failed = script_end_judge(end).crashed && !end->stalled,
                                       .status = end->report.status,
                                       .failed_step = end->report.failure,
                                       .for_peer = end->for_peer};
    json_t *diagnosis = watchdog_conclude(run->watchdog, &facts);
    end->failed_to_load = script_signs_failed_to_load(diagnosis);
    if (script_end_judge(end).result == SCRIPT_COMPLETED) {
        run->notice = watchdog_notice(run->watchdog);
    }
    if (run->notice) {
        log_warning("%s", json_get_str(run->notice, "Summary"));
    }
    return diagnosis;
}

json_t *script_run_notice(const struct script_run *run)
{
    return run->notice;
}

void script_run_free(struct script_run *run)
{
    if (!run) {
        return;
    }
    json_decref(run->notice);
    watchdog_free(run->watchdog);
    supervisor_free(run->supervisor);
    loop_source_free(run->on_report);
    fd_close(&run->below);
    script_report_done(&run->report);
    free(run);
}

void script_run_stop(struct script_run *run, int64_t grace_ms)
{
    output_forward_hurry();
    if (run->watchdog) {
        watchdog_stopping(run->watchdog);
    }
    supervisor_stop_within(run->supervisor, grace_ms);
}

void script_run_stop_for_peer(struct script_run *run, int64_t grace_ms)
{
    run->for_peer = true;
    script_run_stop(run, grace_ms);
}

struct supervisor *script_run_supervisor(const struct script_run *run)
{
    return run->supervisor;
}

struct watchdog *script_run_watchdog(const struct script_run *run)
{
    return run->watchdog;
}
