#include "cli/follow.h"

#include <signal.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "cli/show_trials.h"
#include "cli/terminal.h"
#include "db/logs.h"
#include "job/status/describe.h"
#include "job/status/rule_status.h"
#include "spec/layout.h"
#include "sys/loop.h"

/* Each hint has every host's log looked at, so beyond some hosts only the timer does that. */
enum { POLL_MS = 200, HINTS_MAX_HOSTS = 16 };
enum { LISTED_TRIALS = 10 };

struct follower {
    struct job *job;
    const struct follow_options *options;
    struct loop *loop;
    struct loop_source *log_timer;
    struct loop_source *state_timer;
    struct logs *logs;
    struct trial_list *trials; /* of a tuning job, if they are drawn in place of its log */
    int hints;                 /* inotify; only makes things prompt */
    int interrupts;
    bool failed;
    struct error *err;
};

static void give_up(struct follower *follower)
{
    follower->failed = true;
    loop_quit(follower->loop);
}

/* One batch a turn, so that signals are heard during a flood. */
static void read_log(void *arg)
{
    struct follower *follower = arg;
    struct printer *printer = follower->options->printer;
    bool more = false;
    if (follower->logs &&
        !logs_read(follower->logs, printer_print, printer, &more, follower->err)) {
        give_up(follower);
    } else if ((!more && state_has_ended(&follower->job->state)) ||
               (printer->broken && !follower->options->in_charge)) {
        loop_quit(follower->loop);
    } else if (more) {
        loop_timer_set(follower->log_timer, 0);
    }
}

static void show_transfer(const struct job *job, struct printer *printer)
{
    const json_t *transfer = json_object_get(job->state.fields, FIELD_TRANSFER);
    if (!transfer || state_has_ended(&job->state)) {
        meter_erase(&printer->meter);
        printer->meter = (struct meter){0};
        return;
    }
    if (printer->mid_line) {
        printer_clear_line(printer);
    }
    meter_update(&printer->meter, json_get_str(transfer, "Label") ?: "",
                 json_get_int(transfer, "DoneBytes", 0), json_get_int(transfer, "TotalBytes", 0));
}

/* The state is read before the log, so that a job's end is never seen before its last line. */
static void read_state(void *arg)
{
    struct follower *follower = arg;
    if (!job_refresh(follower->job, follower->err) ||
        !job_check_readable(follower->job, follower->err)) {
        give_up(follower);
        return;
    }
    if (follower->trials && !trial_list_read(follower->trials, follower->job, follower->err)) {
        give_up(follower);
        return;
    }
    if (follower->trials) {
        show_trials_draw(follower->trials);
    }
    read_log(follower);
    show_transfer(follower->job, follower->options->printer);
    loop_timer_set(follower->state_timer, POLL_MS);
}

static void on_hint(void *arg)
{
    struct follower *follower = arg;
    _Alignas(struct inotify_event) char events[4096];
    ssize_t len = read(follower->hints, events, sizeof(events));
    for (ssize_t at = 0; at < len;) {
        const struct inotify_event *event = (const void *)(events + at);
        loop_timer_set(event->mask & IN_MODIFY ? follower->log_timer : follower->state_timer, 0);
        at += (ssize_t)(sizeof(*event) + event->len);
    }
}

static void watchdog(struct follower *follower)
{
    SCOPED(freep) char *logs = path_join(follower->job->dir, LAYOUT_LOGS);
    SCOPED(freep) char *lock = path_join(follower->job->dir, LAYOUT_KEEPER_LOCK);
    follower->hints = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (follower->hints < 0) {
        return;
    }
    inotify_add_watch(follower->hints, lock, IN_CLOSE_WRITE);
    if (follower->logs && follower->job->spec->hosts.len <= HINTS_MAX_HOSTS) {
        inotify_add_watch(follower->hints, logs, IN_MODIFY);
    }
    loop_on_readable(follower->loop, follower->hints, on_hint, follower);
}

static void send(struct follower *follower, enum command command)
{
    if (!job_send(follower->job, command, follower->err)) {
        give_up(follower);
    }
}

static void on_terminate(void *follower)
{
    send(follower, COMMAND_STOP);
}

static void on_preemption(void *follower)
{
    send(follower, COMMAND_INTERRUPT);
}

static void on_interrupt(void *arg)
{
    struct follower *follower = arg;
    const char *name = follower->job->spec->name;
    if (follower->trials) {
        show_trials_erase();
    } else {
        follower->options->printer->mid_line |= terminal_is_live(stderr); /* after the echoed ^C */
    }
    printer_clear_line(follower->options->printer);
    follower->interrupts++;
    if (follower->interrupts == 1) {
        log_info("press Ctrl-C again to end the script at once");
        send(follower, COMMAND_STOP);
    } else if (follower->interrupts == 2) {
        log_info("ending the script now; what it has saved is still stored");
        send(follower, COMMAND_KILL);
    } else {
        error_set(follower->err, ERROR_CANCELLED,
                  "%s is still storing its files; 'spotter wait %s' tells when it has", name, name);
        give_up(follower);
    }
}

/* The loop is held up by our reader, but a stop must not wait for it. The loop gets the same signal
 * later, which does no harm to a stop. It would to an interruption, so that one is taken. */
static void on_blocked(void *arg)
{
    struct follower *follower = arg;
    sigset_t pending;
    sigpending(&pending);
    if (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM)) {
        send(follower, COMMAND_STOP);
    } else if (sigismember(&pending, SIGUSR1) &&
               sigtimedwait(&pending, NULL, &(struct timespec){0}) == SIGUSR1) {
        send(follower, COMMAND_INTERRUPT);
    }
}

void follow_hold_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

bool follow(struct job *job, const struct follow_options *options, struct error *err)
{
    struct follower follower = {.job = job, .options = options, .err = err};
    if (!loop_new(&follower.loop, err)) {
        return false;
    }
    SCOPED(logs_freep) struct logs *whole = logs_open(job->dir, &job->spec->hosts, NULL, true);
    SCOPED(trial_list_done) struct trial_list trials = {0};
    bool draws = job->spec->kind->is_controller && !options->logs && terminal_is_live(stdout);
    follower.trials = draws ? &trials : NULL;
    follower.logs = options->show_log && !draws ? options->logs ?: whole : NULL;
    follower.log_timer = loop_timer(follower.loop, read_log, &follower);
    follower.state_timer = loop_timer(follower.loop, read_state, &follower);
    if (options->in_charge) {
        options->printer->on_blocked = on_blocked;
        options->printer->arg = &follower;
        loop_on_signal(follower.loop, SIGINT, on_interrupt, &follower);
        loop_on_signal(follower.loop, SIGTERM, on_terminate, &follower);
        loop_on_signal(follower.loop, SIGUSR1, on_preemption, &follower);
    }
    watchdog(&follower);
    loop_timer_set(follower.state_timer, 0);
    keyboard_start(options->keyboard, follower.loop);
    loop_run(follower.loop);
    if (draws) {
        show_trials_erase();
    }
    keyboard_stop(options->keyboard);
    options->printer->on_blocked = NULL;
    options->printer->arg = NULL;
    loop_free(follower.loop);
    fd_close(&follower.hints);
    return !follower.failed;
}

void follow_list_trials(const struct job *job)
{
    SCOPED(trial_list_done) struct trial_list list = {0};
    struct error err;
    if (trial_list_read(&list, job, &err)) {
        show_trials(&list, LISTED_TRIALS);
    } else {
        log_warning("%s", err.text);
    }
}

void follow_summarise(const struct job *job)
{
    const struct state *state = &job->state;
    const struct spec *spec = job->spec;
    const char *verb = state->status == JOB_COMPLETED ? "completed in"
                       : state->status == JOB_FAILED  ? "failed after"
                                                      : "stopped after";
    bool timed_out = str_ends(state_current(state)->status, "Exceeded");
    const char *rule = str_after(state_current(state)->message, RULE_STATUS_STOPPED_BY);
    SCOPED(freep) char *by_rule = rule ? xasprintf(", by the rule %s", rule) : NULL;
    log_info("%s%s %s %s%s%s%s", terminal_colour(stderr, terminal_status_colour(state->status)),
             spec->name, verb, units_time(describe_duration_ms(job, clock_wall_ms())).text,
             terminal_colour(stderr, COLOUR_NONE), state->failure_reason ? ": " : "",
             state->failure_reason
                 ?: timed_out ? ", at its time limit"
                              : by_rule ?: "");
    if (spec->kind->is_controller) {
        show_trials_best(job);
        return;
    }
    VEC_EACH(output, &spec->outputs) {
        log_info("  %-11s  %s", output->name, uri_display(output->uri));
    }
    if (job_has_model(job)) {
        SCOPED(freep) char *model = spec_model_uri(spec);
        log_info("  model        %s", uri_display(model));
    }
    const json_t *mirror = json_object_get(state->fields, FIELD_MIRROR);
    if (json_get_int(mirror, "LastCommitMs", 0) > 0) {
        log_info("  checkpoints  %s", uri_display(spec->checkpoints.uri));
    }
    if (state->status != JOB_COMPLETED && spec->kind != &job_kind_endpoint) {
        log_info("  to continue  spotter resume %s", spec->name);
    }
}
