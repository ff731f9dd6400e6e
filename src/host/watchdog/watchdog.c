#include "host/watchdog/watchdog.h"

#include "base/str.h"
#include "host/watchdog/activity_probe.h"
#include "host/watchdog/dead_threads.h"
#include "host/watchdog/failure_inputs.h"
#include "host/watchdog/stack_dump.h"
#include "host/watchdog/stall_follower.h"
#include "host/watchdog/stall_log.h"
#include "host/watchdog/stalled_grace.h"
#include "observe/stack/stacks.h"
#include "observe/stack/wait_kind.h"
#include "observe/stall/signs.h"
#include "observe/stall/stall_merge.h"
#include "observe/stall/stall_timer.h"
#include "sys/abandonable_task.h"

#define SURVEY_TIMEOUT_MS (STACKS_TIMEOUT_MS + 5 * SECOND_MS)

/* While all is well we rest this many times as long as a look at the processes took. */
enum { CALM_REST_FACTOR = 500, CALM_REST_MAX_MS = 5000 };

enum phase {
    PHASE_WATCHING,
    PHASE_SENSING,   /* a look at the job is under way */
    PHASE_SURVEYING, /* a stall has been found, and its stacks are being taken */
    PHASE_OVER,      /* the command is being ended, or has ended */
};

struct survey {
    struct proctree tree;
    bool contained;
    bool running;
    json_t *processes;
};

struct waiter {
    watchdog_callback *callback;
    void *arg;
};

struct watchdog {
    struct watchdog_options options; /* its texts and lists are dead after the start */
    char *host;
    struct strv code_dirs;
    struct loop *loop;
    struct supervisor *supervisor;
    struct failure_inputs *reason;

    enum phase phase;
    bool preparing;
    struct signs signs;
    struct dead_threads dead_threads;
    struct stall_timer stall;
    struct loop_source *ticker;
    int64_t tick_due_ms;

    struct strv folders;
    struct stalled_grace *grace;
    struct activity_probe *probe;
    int64_t scan_cost_ms;
    int64_t calm_look_ms; /* when the next look is due, if nothing calls for one before */
    bool decisive;        /* the look that is under way can raise the alarm */
    struct stall_facts facts;
    int64_t located_wall_ms;
    struct strv notes;
    struct strv causes; /* what the summary says of a dead thread */

    struct survey *survey;
    struct abandonable_task *survey_task;
    struct loop_source *survey_timer;
    VEC(struct waiter) waiters;

    struct stall_follower *follower;
    bool look_is_asked; /* by the stall leader */
    bool accused;       /* it has declared a stall, and nothing has happened since */
    json_t *surveyed;   /* the processes of the last survey */
    json_t *verdict;    /* its report of the stall that ends the command */

    json_t *fatal_processes; /* as they were in the stall that ends the command */
    struct stack_dump *dump;
};

/* Under an agent, the job is below processes of our own. Once its script runs they only wait. */
static void drop_our_own(struct proctree *tree, pid_t container)
{
    size_t kept = 0;
    VEC_EACH(node, &tree->nodes) {
        bool ours = node->pid == container || (node->parent == 0 && str_eq(node->name, "spotter"));
        VEC_EACH(child, &tree->nodes) {
            child->parent = ours && child->parent == node->pid ? 0 : child->parent;
        }
        if (!ours) {
            tree->nodes.items[kept++] = *node;
        }
    }
    tree->nodes.len = kept;
}

/* Returns false if only our own are left, to finish an upload that has its own deadline. */
static bool scan(struct watchdog *watchdog, struct proctree *tree, bool *ret_contained)
{
    const struct watchdog_options *options = &watchdog->options;
    pid_t container = options->container_pid ? options->container_pid(options->arg) : 0;
    if (container) {
        proctree_scan_from(tree, container);
    } else {
        supervisor_scan(watchdog->supervisor, tree);
    }
    *ret_contained = container != 0;
    size_t seen = tree->nodes.len;
    if (options->is_prepared_first && !watchdog->preparing) {
        drop_our_own(tree, container);
    }
    return tree->nodes.len > 0 || seen == 0;
}

static void tell(struct watchdog *watchdog, json_t *report)
{
    if (watchdog->options.on_stall) {
        watchdog->options.on_stall(report, watchdog->options.arg);
    }
}

static json_t *stall_report(const struct watchdog *watchdog, const json_t *processes)
{
    json_t *report =
        stall_report_new(processes, watchdog->code_dirs.items, watchdog->located_wall_ms);
    VEC_EACH(note, &watchdog->notes) {
        stall_report_note(report, *note);
    }
    stall_report_declare(report, &watchdog->facts);
    return report;
}

static bool scan_for_grace(struct proctree *tree, bool *ret_contained, void *watchdog)
{
    return scan(watchdog, tree, ret_contained);
}

static void stop_command(void *arg)
{
    struct watchdog *watchdog = arg;
    stack_dump_free(TAKE(watchdog->dump));
    supervisor_stop(watchdog->supervisor);
    /* One of several hosts may only be waiting for another to save. */
    if (!watchdog->follower) {
        watchdog->grace = stalled_grace_start(watchdog->loop, watchdog->supervisor,
                                              &watchdog->folders, scan_for_grace, watchdog);
    }
}

static void give_up(struct watchdog *watchdog, json_t *processes, const json_t *report)
{
    watchdog->phase = PHASE_OVER;
    watchdog->fatal_processes = json_incref(processes);
    watchdog->dump = stack_dump_start(watchdog->loop, processes, report, stop_command, watchdog);
}

/* What has left the job waiting, if that is known: a store that is silent, or a dead thread. */
static char *find_cause(struct watchdog *watchdog, const json_t *processes)
{
    const struct watchdog_options *options = &watchdog->options;
    char *wait = xstrdup(options->input_wait ? options->input_wait(options->arg) : NULL);
    return wait ?: dead_threads_explain(&watchdog->dead_threads, processes, watchdog->stall.signs);
}

static void declare(struct watchdog *watchdog, json_t *processes)
{
    watchdog->located_wall_ms = clock_wall_ms();
    strv_done(&watchdog->causes);
    char *cause = find_cause(watchdog, processes);
    if (cause) {
        strv_add_owned(&watchdog->causes, cause);
    }
    watchdog->facts.absences = watchdog->causes.items;
    SCOPED_JSON json_t *report = stall_report(watchdog, processes);
    bool would_end = watchdog->options.policy.action != ON_STALL_WARN && !watchdog->preparing;
    bool ends = stall_timer_declare(&watchdog->stall, would_end);
    stall_log_log(report, ends);
    watchdog->phase = PHASE_WATCHING;
    if (ends) {
        give_up(watchdog, processes, report);
    }
    tell(watchdog, report);
}

/* Of any host's. */
static void note_news(int64_t at_ms, void *arg)
{
    struct watchdog *watchdog = arg;
    if (at_ms > watchdog->stall.progress_ms) {
        watchdog->accused = false;
    }
    if (!watchdog_gave_up(watchdog) && stall_log_note_progress(&watchdog->stall, at_ms)) {
        tell(watchdog, NULL);
    }
}

static void note_progress(struct watchdog *watchdog, int64_t at_ms)
{
    stall_follower_note(watchdog->follower, at_ms, 0);
    note_news(at_ms, watchdog);
}

/* The stall leader judges for all hosts that it hears, once their scripts have started. */
static bool judges_alone(const struct watchdog *watchdog)
{
    return watchdog->preparing || !stall_follower_is_heard(watchdog->follower);
}

static void note_sign(int64_t at_ms, void *arg)
{
    struct watchdog *watchdog = arg;
    stall_timer_count(&watchdog->stall, at_ms);
    note_progress(watchdog, at_ms);
}

static void collect_output(struct watchdog *watchdog)
{
    signs_collect(&watchdog->signs, clock_now_ms(), clock_wall_ms());
}

/* Before an alarm, output that has come since the last look gets the benefit of the doubt. */
static void note_late_output(struct watchdog *watchdog)
{
    collect_output(watchdog);
    signs_trust_pending(&watchdog->signs, &watchdog->stall, note_sign, watchdog);
}

static void answer_waiters(struct watchdog *watchdog, const json_t *processes, const char *note)
{
    SCOPED_JSON json_t *report =
        stall_report_new(processes, watchdog->code_dirs.items, clock_wall_ms());
    if (note) {
        stall_report_note(report, note);
    }
    VEC_EACH(waiter, &watchdog->waiters) {
        waiter->callback(report, waiter->arg);
    }
    watchdog->waiters.len = 0;
}

/* Also called when the survey's time is up. */
static void on_survey(void *arg)
{
    struct watchdog *watchdog = arg;
    bool hangs = abandonable_task_is_running(watchdog->survey_task);
    const char *note = hangs ? "reading the processes' files in /proc hangs" : NULL;
    SCOPED_JSON json_t *processes = hangs ? json_array() : TAKE(watchdog->survey->processes);
    loop_timer_set(watchdog->survey_timer, NEVER_MS);
    activity_probe_mark(watchdog->probe, processes);
    answer_waiters(watchdog, processes, note);
    if (watchdog->follower) {
        note_late_output(watchdog);
        SCOPED(freep) char *cause = find_cause(watchdog, processes);
        stall_follower_surveyed(watchdog->follower, processes, !hangs && !watchdog->survey->running,
                                failure_inputs_finisher(watchdog->reason), note ?: cause);
        json_decref(TAKE_AND_SET(watchdog->surveyed, json_incref(processes)));
    }
    if (watchdog->phase != PHASE_SURVEYING) {
        return;
    }
    watchdog->phase = PHASE_WATCHING;
    note_late_output(watchdog);
    if (note) {
        strv_add(&watchdog->notes, note);
    }
    if (stall_timer_judge(&watchdog->stall, clock_now_ms()) != STALL_NONE) {
        declare(watchdog, processes);
    }
}

static void take_survey(void *data)
{
    struct survey *survey = data;
    survey->processes = stacks_of_tree(&survey->tree, survey->contained);
}

static void free_survey(void *data)
{
    struct survey *survey = data;
    proctree_done(&survey->tree);
    json_decref(survey->processes);
    free(survey);
}

/* Joins one that is under way. */
static void begin_survey(void *arg)
{
    struct watchdog *watchdog = arg;
    if (!abandonable_task_is_running(watchdog->survey_task)) {
        proctree_done(&watchdog->survey->tree);
        watchdog->survey->running =
            scan(watchdog, &watchdog->survey->tree, &watchdog->survey->contained);
        abandonable_task_start(watchdog->survey_task);
    }
    loop_timer_set(watchdog->survey_timer, SURVEY_TIMEOUT_MS);
}

static void record_notes(struct watchdog *watchdog, const struct activity_probe_reading *reading)
{
    strv_done(&watchdog->notes);
    if (reading->gpu_trouble) {
        strv_addf(&watchdog->notes, "the GPUs' use is not known: %s", reading->gpu_trouble);
    }
    if (reading->folders_hang) {
        strv_add(&watchdog->notes, "listing the job's folders is slow or hangs");
    }
}

static void on_reading(const struct activity_probe_reading *reading, void *arg)
{
    struct watchdog *watchdog = arg;
    if (watchdog->phase != PHASE_SENSING) {
        return;
    }
    watchdog->phase = PHASE_WATCHING;
    int64_t rest_ms =
        MIN(CALM_REST_FACTOR * (watchdog->scan_cost_ms + reading->cost_ms), CALM_REST_MAX_MS);
    watchdog->calm_look_ms =
        reading->authors.known_ms + MIN(rest_ms, stall_timer_calm_ms(&watchdog->stall) / 2);
    watchdog->dead_threads.replaced = reading->replaced;
    signs_add_files(&watchdog->signs, reading->wrote_ms, reading->repeated_ms);
    signs_credit(&watchdog->signs, &reading->authors, &watchdog->stall, note_sign, watchdog);
    if (watchdog->decisive) {
        note_late_output(watchdog);
    }
    enum stall_verdict verdict = stall_timer_judge(&watchdog->stall, reading->authors.known_ms);
    stall_follower_note(watchdog->follower, 0, reading->authors.active_ms);
    stall_follower_tick(watchdog->follower, &watchdog->stall);
    if (watchdog->decisive) {
        record_notes(watchdog, reading);
    }
    if (watchdog->decisive && TAKE_AND_SET(watchdog->look_is_asked, false)) {
        stall_follower_looked(watchdog->follower, reading->spinning, &watchdog->notes);
    } else if (watchdog->decisive && verdict != STALL_NONE && judges_alone(watchdog)) {
        watchdog->facts = stall_log_facts(&watchdog->stall, verdict, reading->spinning);
        watchdog->facts.preparing = watchdog->preparing;
        watchdog->facts.host = watchdog->host;
        watchdog->phase = PHASE_SURVEYING;
        begin_survey(watchdog);
    }
}

static bool is_calm(const struct watchdog *watchdog, int64_t now_ms)
{
    return now_ms - watchdog->stall.progress_ms < stall_timer_calm_ms(&watchdog->stall);
}

static bool is_told(const struct watchdog *watchdog)
{
    return (watchdog->stall.declared || watchdog->accused) && !watchdog->look_is_asked;
}

static void begin_look(struct watchdog *watchdog, int64_t now_ms)
{
    const struct stall_timer *stall = &watchdog->stall;
    struct activity_probe_request request = {
        .spread = watchdog->follower != NULL,
        .calm = is_calm(watchdog, now_ms),
        .crashed = dead_threads_has_crash(&watchdog->dead_threads),
        .thread_has_died = watchdog->dead_threads.of_other != NULL,
        .spacing_ms = stall_timer_calm_ms(stall) / 2,
    };
    int64_t began_cpu_ms = clock_thread_cpu_ms();
    /* In a stall that has been told, only new output or files can show anything new. */
    if (!is_told(watchdog) || signs_are_pending(&watchdog->signs)) {
        bool running = scan(watchdog, &request.tree, &request.contained);
        bool overdue =
            running && judges_alone(watchdog) && stall_timer_judge(stall, now_ms) != STALL_NONE;
        request.decisive = !is_told(watchdog) && (overdue || watchdog->look_is_asked);
    }
    watchdog->scan_cost_ms = clock_thread_cpu_ms() - began_cpu_ms;
    watchdog->decisive = request.decisive;
    watchdog->phase = PHASE_SENSING;
    activity_probe_look(watchdog->probe, &request);
}

static void set_limits(struct watchdog *watchdog, int64_t now_ms)
{
    const struct stall_policy *policy = &watchdog->options.policy;
    if (watchdog->preparing) {
        stall_timer_init(&watchdog->stall, MAX(policy->after_ms, STALL_TIMER_FLOOR_MS), now_ms);
    } else {
        stall_timer_init(&watchdog->stall, policy->after_ms, now_ms);
        watchdog->stall.warn_ms = policy->warn_ms;
    }
}

/* The pace of pip says nothing about the script's. */
void watchdog_script_started(struct watchdog *watchdog)
{
    if (TAKE_AND_SET(watchdog->preparing, false) && watchdog->phase != PHASE_OVER) {
        int64_t now_ms = clock_now_ms();
        stall_follower_enter(watchdog->follower, STALL_LEADER_RUNNING);
        note_progress(watchdog, now_ms);
        set_limits(watchdog, now_ms);
    }
}

/* Where there is no silence to look into, the answer is the signs of life alone. */
static void answer_if_needless(struct watchdog *watchdog, int64_t now_ms)
{
    if ((watchdog->phase == PHASE_OVER || is_calm(watchdog, now_ms)) &&
        TAKE_AND_SET(watchdog->look_is_asked, false)) {
        stall_follower_looked(watchdog->follower, false, NULL);
    }
}

static void on_look_asked(void *arg)
{
    struct watchdog *watchdog = arg;
    watchdog->look_is_asked = true;
    answer_if_needless(watchdog, clock_now_ms());
}

/* So that the dumps to come are not taken for places where a rank is stuck. */
static void mark_spinners(json_t *processes)
{
    size_t i;
    json_t *process;
    json_array_foreach(processes, i, process) {
        if (wait_kind_in_mpi_unseen(process)) {
            json_object_set_new(process, "Spinning", json_true());
        }
    }
}

static void on_verdict(const json_t *report, void *arg)
{
    struct watchdog *watchdog = arg;
    watchdog->accused = true;
    if (watchdog->options.policy.action != ON_STALL_WARN && watchdog->phase != PHASE_OVER) {
        SCOPED_JSON json_t *processes = TAKE(watchdog->surveyed) ?: json_array();
        if (str_eq(json_get_str(report, "Activity"), "spinning")) {
            mark_spinners(processes);
        }
        SCOPED_JSON json_t *own =
            stall_report_of_host(processes, watchdog->code_dirs.items, watchdog->host);
        watchdog->verdict = json_deep_copy(report);
        give_up(watchdog, processes, own);
    }
}

static void on_tick(void *arg)
{
    struct watchdog *watchdog = arg;
    if (watchdog->phase == PHASE_OVER) {
        return;
    }
    int64_t now_ms = clock_now_ms();
    stall_timer_excuse_if_late(&watchdog->stall, watchdog->tick_due_ms, now_ms);
    const struct watchdog_options *options = &watchdog->options;
    int64_t fed_ms = options->input_fed_ms ? options->input_fed_ms(options->arg) : 0;
    if (fed_ms > watchdog->stall.progress_ms) {
        note_progress(watchdog, fed_ms);
    }
    if (options->awaits_user && options->awaits_user(options->arg)) {
        note_progress(watchdog, now_ms);
    }
    collect_output(watchdog);
    stall_follower_tick(watchdog->follower, &watchdog->stall);
    answer_if_needless(watchdog, now_ms);
    if (watchdog->phase == PHASE_WATCHING &&
        (!is_calm(watchdog, now_ms) || now_ms >= watchdog->calm_look_ms)) {
        begin_look(watchdog, now_ms);
    }
    int64_t tick_ms =
        stall_timer_tick_ms(watchdog->options.policy.after_ms, watchdog->options.policy.warn_ms);
    watchdog->tick_due_ms = clock_now_ms() + tick_ms;
    loop_timer_set(watchdog->ticker, tick_ms);
}

struct watchdog *watchdog_start(struct loop *loop, struct supervisor *supervisor,
                                const struct watchdog_options *options)
{
    static const struct abandonable_task_kind survey = {take_survey, on_survey, free_survey};
    static const struct stall_follower_calls calls = {note_news, on_look_asked, begin_survey,
                                                      on_verdict};
    struct watchdog *watchdog = xcalloc(1, sizeof(*watchdog));
    watchdog->options = *options;
    watchdog->host = xstrdup(options->host);
    strv_extend(&watchdog->code_dirs, options->code_dirs);
    watchdog->dead_threads.code_dirs = watchdog->code_dirs.items;
    watchdog->loop = loop;
    watchdog->supervisor = supervisor;
    watchdog->reason = failure_inputs_new(loop, options);

    for (char *const *pair = options->folders; pair && *pair; pair += 2) {
        strv_add(&watchdog->folders, *pair);
    }
    watchdog->probe = activity_probe_new(loop, &watchdog->folders, on_reading, watchdog);
    watchdog->survey = xcalloc(1, sizeof(*watchdog->survey));
    watchdog->survey_task = abandonable_task_new(loop, &survey, watchdog->survey, watchdog);
    watchdog->survey_timer = loop_timer(loop, on_survey, watchdog);

    watchdog->preparing = options->is_prepared_first;
    watchdog->tick_due_ms = clock_now_ms();
    set_limits(watchdog, watchdog->tick_due_ms);
    watchdog->ticker = loop_timer(loop, on_tick, watchdog);
    loop_timer_set(watchdog->ticker, 0);
    watchdog->follower = stall_follower_new(options, &calls, watchdog);
    stall_follower_enter(watchdog->follower,
                         watchdog->preparing ? STALL_LEADER_PREPARING : STALL_LEADER_RUNNING);
    return watchdog;
}

static void stop_watching(struct watchdog *watchdog)
{
    watchdog->phase = PHASE_OVER;
    stack_dump_free(TAKE(watchdog->dump));
    stalled_grace_free(TAKE(watchdog->grace));
    loop_timer_set(watchdog->survey_timer, NEVER_MS);
    answer_waiters(watchdog, NULL, "the script has ended");
}

void watchdog_free(struct watchdog *watchdog)
{
    if (!watchdog) {
        return;
    }
    stop_watching(watchdog);
    stall_follower_free(watchdog->follower);
    json_decref(watchdog->surveyed);
    json_decref(watchdog->verdict);
    json_decref(watchdog->fatal_processes);
    free(watchdog->waiters.items);
    loop_source_free(watchdog->survey_timer);
    abandonable_task_free(watchdog->survey_task);
    strv_done(&watchdog->notes);
    strv_done(&watchdog->causes);
    signs_done(&watchdog->signs);
    dead_threads_done(&watchdog->dead_threads);
    activity_probe_free(watchdog->probe);
    loop_source_free(watchdog->ticker);
    failure_inputs_free(watchdog->reason);
    strv_done(&watchdog->folders);
    strv_done(&watchdog->code_dirs);
    free(watchdog->host);
    free(watchdog);
}

/* What a command prints as we end it says nothing about the cause. */
void watchdog_output(struct watchdog *watchdog, int fd, const char *data, size_t len)
{
    stalled_grace_note_output(watchdog->grace);
    if (!watchdog_gave_up(watchdog)) {
        signs_add_output(&watchdog->signs, fd, data, len, clock_now_ms(), clock_wall_ms());
        dead_threads_add(&watchdog->dead_threads, fd, data, len, watchdog->stall.signs);
        failure_inputs_output(watchdog->reason, fd, data, len);
    } else if (watchdog->dump && fd == 2) {
        stack_dump_output(watchdog->dump, data, len);
    }
}

void watchdog_stopping(struct watchdog *watchdog)
{
    failure_inputs_stopping(watchdog->reason);
    watchdog->phase = PHASE_OVER;
    stack_dump_free(TAKE(watchdog->dump));
    stall_follower_enter(watchdog->follower, STALL_LEADER_ENDING);
    answer_if_needless(watchdog, clock_now_ms());
}

void watchdog_stacks(struct watchdog *watchdog, watchdog_callback *callback, void *arg)
{
    VEC_PUSH(&watchdog->waiters, (struct waiter){callback, arg});
    begin_survey(watchdog);
}

json_t *watchdog_notice(struct watchdog *watchdog)
{
    return failure_inputs_notice(watchdog->reason);
}

bool watchdog_gave_up(const struct watchdog *watchdog)
{
    return watchdog->fatal_processes != NULL;
}

json_t *watchdog_conclude(struct watchdog *watchdog, const struct watchdog_end *end)
{
    bool completed = !end->failed && watchdog->phase != PHASE_OVER;
    stop_watching(watchdog);
    SCOPED_JSON json_t *stall = NULL;
    if (watchdog->verdict) {
        stall = stall_merge_refine(watchdog->verdict, watchdog->fatal_processes,
                                   watchdog->code_dirs.items, watchdog->host);
    } else if (watchdog_gave_up(watchdog)) {
        stall = stall_report(watchdog,
                             watchdog->fatal_processes); /* now with what the dumps have told */
        tell(watchdog, stall);
    } else if (completed && (watchdog->stall.declared || watchdog->stall.warned)) {
        note_progress(watchdog, clock_now_ms());
    }
    json_t *diagnosis = failure_inputs_conclude(watchdog->reason, end, stall);
    stall_follower_conclude(watchdog->follower, !diagnosis && end->status.code == 0, diagnosis);
    return diagnosis;
}
