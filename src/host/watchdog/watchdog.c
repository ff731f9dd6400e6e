#include "host/watchdog/watchdog.h"

#include <sysexits.h>

#include "base/fs.h"
#include "base/str.h"
#include "host/watchdog/activity_probe.h"
#include "host/watchdog/failure_inputs.h"
#include "host/watchdog/stack_dump.h"
#include "host/watchdog/stall_follower.h"
#include "host/watchdog/stall_log.h"
#include "observe/stack/stacks.h"
#include "observe/stack/wait_kind.h"
#include "observe/stall/output_progress.h"
#include "observe/stall/stall_merge.h"
#include "observe/stall/stall_timer.h"
#include "sys/abandonable_task.h"

#define SURVEY_PATIENCE_MS (STACKS_PATIENCE_MS + 5 * SECOND_MS)

enum phase {
    PHASE_WATCHING,
    PHASE_SENSING,   /* a look at the silent job is under way */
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
    watch_callback *callback;
    void *arg;
};

struct watch {
    struct watch_options options; /* its texts and lists are dead after the start */
    char *host;
    char *started_path;
    struct strv code_dirs;
    struct loop *loop;
    struct supervisor *supervisor;
    struct reason *reason;

    enum phase phase;
    bool preparing;
    struct novelty novelty;
    struct stall stall;
    struct loop_source *ticker;
    int64_t tick_due_ms;

    struct senses *senses;
    int64_t sensed_silence_ms; /* the start of the silence that was last looked at */
    bool decisive;             /* the look that is under way can raise the alarm */
    struct stall_facts facts;
    int64_t located_wall_ms;
    struct strv notes;

    struct survey *survey;
    struct errand *survey_errand;
    struct loop_source *survey_timer;
    VEC(struct waiter) waiters;

    struct delegate *delegate;
    bool look_is_asked; /* by the council */
    bool accused;       /* it has declared a stall, and nothing has happened since */
    json_t *surveyed;   /* the processes of the last survey */
    json_t *verdict;    /* its report of the stall that ends the command */

    json_t *fatal_processes; /* as they were in the stall that ends the command */
    struct aborter *aborter;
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
static bool scan(struct watch *watch, struct proctree *tree, bool *ret_contained)
{
    const struct watch_options *options = &watch->options;
    pid_t container = options->container_pid ? options->container_pid(options->arg) : 0;
    if (container) {
        proctree_scan_from(tree, container);
    } else {
        supervisor_scan(watch->supervisor, tree);
    }
    *ret_contained = container != 0;
    size_t seen = tree->nodes.len;
    if (watch->started_path && !watch->preparing) {
        drop_our_own(tree, container);
    }
    return tree->nodes.len > 0 || seen == 0;
}

static void tell(struct watch *watch, json_t *report)
{
    if (watch->options.on_stall) {
        watch->options.on_stall(report, watch->options.arg);
    }
}

static json_t *stall_report(const struct watch *watch, const json_t *processes)
{
    json_t *report = stall_report_new(processes, watch->code_dirs.items, watch->located_wall_ms);
    VEC_EACH(note, &watch->notes) {
        stall_report_note(report, *note);
    }
    stall_report_declare(report, &watch->facts);
    return report;
}

static void stop_command(void *arg)
{
    struct watch *watch = arg;
    aborter_free(TAKE(watch->aborter));
    supervisor_stop(watch->supervisor);
}

static void give_up(struct watch *watch, json_t *processes, const json_t *report)
{
    watch->phase = PHASE_OVER;
    watch->fatal_processes = json_incref(processes);
    watch->aborter = aborter_start(watch->loop, processes, report, stop_command, watch);
}

static void declare(struct watch *watch, json_t *processes)
{
    watch->located_wall_ms = clock_wall_ms();
    SCOPED_JSON json_t *report = stall_report(watch, processes);
    bool would_end = watch->options.policy.action != ON_STALL_WARN && !watch->preparing;
    bool ends = stall_declare(&watch->stall, would_end);
    alarm_log(report, ends);
    watch->phase = PHASE_WATCHING;
    if (ends) {
        give_up(watch, processes, report);
    }
    tell(watch, report);
}

/* Of any host's. */
static void note_news(int64_t at_ms, void *arg)
{
    struct watch *watch = arg;
    if (at_ms > watch->stall.progress_ms) {
        watch->accused = false;
    }
    if (!watch_gave_up(watch) && alarm_note_progress(&watch->stall, at_ms)) {
        tell(watch, NULL);
    }
}

static void note_progress(struct watch *watch, int64_t at_ms)
{
    delegate_note(watch->delegate, at_ms, 0);
    note_news(at_ms, watch);
}

/* The council judges for all hosts that it hears, once their scripts have started. */
static bool judges_alone(const struct watch *watch)
{
    return watch->preparing || !delegate_is_heard(watch->delegate);
}

static void note_output(struct watch *watch)
{
    if (novelty_take(&watch->novelty, clock_wall_ms())) {
        note_progress(watch, clock_now_ms());
    }
}

static void answer_waiters(struct watch *watch, const json_t *processes, const char *note)
{
    SCOPED_JSON json_t *report =
        stall_report_new(processes, watch->code_dirs.items, clock_wall_ms());
    if (note) {
        stall_report_note(report, note);
    }
    VEC_EACH(waiter, &watch->waiters) {
        waiter->callback(report, waiter->arg);
    }
    watch->waiters.len = 0;
}

/* Also called when the survey's time is up. */
static void on_survey(void *arg)
{
    struct watch *watch = arg;
    bool hangs = errand_is_out(watch->survey_errand);
    const char *note = hangs ? "reading the processes' files in /proc hangs" : NULL;
    SCOPED_JSON json_t *processes = hangs ? json_array() : TAKE(watch->survey->processes);
    loop_timer_set(watch->survey_timer, NEVER_MS);
    answer_waiters(watch, processes, note);
    if (watch->delegate) {
        note_output(watch);
        delegate_surveyed(watch->delegate, processes, !hangs && !watch->survey->running,
                          reason_finisher(watch->reason), note);
        json_decref(TAKE_AND_SET(watch->surveyed, json_incref(processes)));
    }
    if (watch->phase != PHASE_SURVEYING) {
        return;
    }
    watch->phase = PHASE_WATCHING;
    note_output(watch);
    if (note) {
        strv_add(&watch->notes, note);
    }
    if (stall_judge(&watch->stall, clock_now_ms()) != STALL_NONE) {
        declare(watch, processes);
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
    struct watch *watch = arg;
    if (!errand_is_out(watch->survey_errand)) {
        proctree_done(&watch->survey->tree);
        watch->survey->running = scan(watch, &watch->survey->tree, &watch->survey->contained);
        errand_send(watch->survey_errand);
    }
    loop_timer_set(watch->survey_timer, SURVEY_PATIENCE_MS);
}

static void record_notes(struct watch *watch, const struct senses_reading *reading)
{
    strv_done(&watch->notes);
    if (reading->gpu_trouble) {
        strv_addf(&watch->notes, "the GPUs' use is not known: %s", reading->gpu_trouble);
    }
    if (reading->folders_hang) {
        strv_add(&watch->notes, "listing the job's folders is slow or hangs");
    }
}

static void on_reading(const struct senses_reading *reading, void *arg)
{
    struct watch *watch = arg;
    if (watch->phase != PHASE_SENSING) {
        return;
    }
    watch->phase = PHASE_WATCHING;
    note_progress(watch, reading->wrote_ms);
    note_output(watch);
    stall_active(&watch->stall, reading->active_ms);
    enum stall_verdict verdict = stall_judge(&watch->stall, reading->asked_ms);
    delegate_note(watch->delegate, 0, reading->active_ms);
    if (watch->decisive) {
        record_notes(watch, reading);
    }
    if (watch->decisive && TAKE_AND_SET(watch->look_is_asked, false)) {
        delegate_looked(watch->delegate, reading->spinning, &watch->notes);
    } else if (watch->decisive && verdict != STALL_NONE && judges_alone(watch)) {
        watch->facts = alarm_facts(&watch->stall, verdict, reading->spinning);
        watch->facts.preparing = watch->preparing;
        watch->facts.host = watch->host;
        watch->phase = PHASE_SURVEYING;
        begin_survey(watch);
    }
}

/* In a stall that has been told, only the folders can show anything new. */
static void begin_look(struct watch *watch, int64_t now_ms)
{
    const struct stall *stall = &watch->stall;
    struct senses_request request = {
        .spread = watch->delegate != NULL,
        .first = watch->sensed_silence_ms != stall->progress_ms,
        .spacing_ms = stall_calm_ms(stall) / 2,
    };
    if (watch->look_is_asked || !(stall->declared || watch->accused)) {
        bool running = scan(watch, &request.tree, &request.contained);
        bool overdue = running && judges_alone(watch) && stall_judge(stall, now_ms) != STALL_NONE;
        request.decisive = !request.first && (overdue || watch->look_is_asked);
    }
    watch->sensed_silence_ms = stall->progress_ms;
    watch->decisive = request.decisive;
    watch->phase = PHASE_SENSING;
    senses_look(watch->senses, &request);
}

static void set_limits(struct watch *watch, int64_t now_ms)
{
    const struct stall_policy *policy = &watch->options.policy;
    if (watch->preparing) {
        stall_init(&watch->stall, MAX(policy->after_ms, STALL_FLOOR_MS), now_ms);
    } else {
        stall_init(&watch->stall, policy->after_ms, now_ms);
        watch->stall.warn_ms = policy->warn_ms;
    }
}

/* The pace of pip says nothing about the script's. */
static void notice_start(struct watch *watch, int64_t now_ms)
{
    if (watch->preparing && fs_exists(watch->started_path)) {
        watch->preparing = false;
        delegate_enter(watch->delegate, COUNCIL_RUNNING);
        note_progress(watch, now_ms);
        set_limits(watch, now_ms);
    }
}

static bool is_calm(const struct watch *watch, int64_t now_ms)
{
    return now_ms - watch->stall.progress_ms < stall_calm_ms(&watch->stall);
}

/* Where there is no silence to look into, the answer is the signs of life alone. */
static void answer_if_needless(struct watch *watch, int64_t now_ms)
{
    if ((watch->phase == PHASE_OVER || is_calm(watch, now_ms)) &&
        TAKE_AND_SET(watch->look_is_asked, false)) {
        delegate_looked(watch->delegate, false, NULL);
    }
}

static void on_look_asked(void *arg)
{
    struct watch *watch = arg;
    watch->look_is_asked = true;
    answer_if_needless(watch, clock_now_ms());
}

/* So that the dumps to come are not taken for places where a rank is stuck. */
static void mark_spinners(json_t *processes)
{
    size_t i;
    json_t *process;
    json_array_foreach(processes, i, process) {
        if (waits_in_mpi_unseen(process)) {
            json_object_set_new(process, "Spinning", json_true());
        }
    }
}

static void on_verdict(const json_t *report, void *arg)
{
    struct watch *watch = arg;
    watch->accused = true;
    if (watch->options.policy.action != ON_STALL_WARN && watch->phase != PHASE_OVER) {
        SCOPED_JSON json_t *processes = TAKE(watch->surveyed) ?: json_array();
        if (str_eq(json_get_str(report, "Activity"), "spinning")) {
            mark_spinners(processes);
        }
        SCOPED_JSON json_t *own =
            stall_report_of_host(processes, watch->code_dirs.items, watch->host);
        watch->verdict = json_deep_copy(report);
        give_up(watch, processes, own);
    }
}

static void on_tick(void *arg)
{
    struct watch *watch = arg;
    if (watch->phase == PHASE_OVER) {
        return;
    }
    int64_t now_ms = clock_now_ms();
    stall_excuse_if_late(&watch->stall, watch->tick_due_ms, now_ms);
    notice_start(watch, now_ms);
    note_output(watch);
    delegate_tick(watch->delegate, &watch->stall);
    answer_if_needless(watch, now_ms);
    if (watch->phase == PHASE_WATCHING && !is_calm(watch, now_ms)) {
        begin_look(watch, now_ms);
    }
    int64_t tick_ms = stall_tick_ms(watch->options.policy.after_ms, watch->options.policy.warn_ms);
    watch->tick_due_ms = clock_now_ms() + tick_ms;
    loop_timer_set(watch->ticker, tick_ms);
}

struct watch *watch_start(struct loop *loop, struct supervisor *supervisor,
                          const struct watch_options *options)
{
    static const struct errand_kind survey = {take_survey, on_survey, free_survey};
    static const struct delegate_calls calls = {note_news, on_look_asked, begin_survey, on_verdict};
    struct watch *watch = xcalloc(1, sizeof(*watch));
    watch->options = *options;
    watch->host = xstrdup(options->host);
    watch->started_path = xstrdup(options->started_path);
    strv_extend(&watch->code_dirs, options->code_dirs);
    watch->loop = loop;
    watch->supervisor = supervisor;
    watch->reason = reason_new(loop, options);

    SCOPED(strv_done) struct strv folders = {0};
    for (char *const *pair = options->folders; pair && *pair; pair += 2) {
        strv_add(&folders, *pair);
    }
    watch->senses = senses_new(loop, &folders, on_reading, watch);
    watch->survey = xcalloc(1, sizeof(*watch->survey));
    watch->survey_errand = errand_new(loop, &survey, watch->survey, watch);
    watch->survey_timer = loop_timer(loop, on_survey, watch);

    watch->preparing = options->started_path != NULL;
    watch->tick_due_ms = clock_now_ms();
    set_limits(watch, watch->tick_due_ms);
    watch->ticker = loop_timer(loop, on_tick, watch);
    loop_timer_set(watch->ticker, 0);
    watch->delegate = delegate_new(options, &calls, watch);
    delegate_enter(watch->delegate, watch->preparing ? COUNCIL_PREPARING : COUNCIL_RUNNING);
    return watch;
}

static void stop_watching(struct watch *watch)
{
    watch->phase = PHASE_OVER;
    aborter_free(TAKE(watch->aborter));
    loop_timer_set(watch->survey_timer, NEVER_MS);
    answer_waiters(watch, NULL, "the script has ended");
}

void watch_free(struct watch *watch)
{
    if (!watch) {
        return;
    }
    stop_watching(watch);
    delegate_free(watch->delegate);
    json_decref(watch->surveyed);
    json_decref(watch->verdict);
    json_decref(watch->fatal_processes);
    free(watch->waiters.items);
    loop_source_free(watch->survey_timer);
    errand_free(watch->survey_errand);
    strv_done(&watch->notes);
    senses_free(watch->senses);
    loop_source_free(watch->ticker);
    reason_free(watch->reason);
    strv_done(&watch->code_dirs);
    free(watch->started_path);
    free(watch->host);
    free(watch);
}

/* What a command prints as we end it says nothing about the cause. */
void watch_output(struct watch *watch, int fd, const char *data, size_t len)
{
    if (!watch_gave_up(watch)) {
        novelty_add(&watch->novelty, fd, data, len, clock_wall_ms());
        reason_output(watch->reason, fd, data, len);
    } else if (watch->aborter && fd == 2) {
        aborter_output(watch->aborter, data, len);
    }
}

void watch_stopping(struct watch *watch)
{
    reason_stopping(watch->reason);
    watch->phase = PHASE_OVER;
    aborter_free(TAKE(watch->aborter));
    delegate_enter(watch->delegate, COUNCIL_ENDING);
    answer_if_needless(watch, clock_now_ms());
}

void watch_stacks(struct watch *watch, watch_callback *callback, void *arg)
{
    VEC_PUSH(&watch->waiters, (struct waiter){callback, arg});
    notice_start(watch, clock_now_ms());
    begin_survey(watch);
}

bool watch_gave_up(const struct watch *watch)
{
    return watch->fatal_processes != NULL;
}

int watch_exit_code(const struct watch *watch, int code)
{
    if (!watch_gave_up(watch)) {
        return code;
    }
    return watch->options.policy.action == ON_STALL_RESTART ? EX_TEMPFAIL : code ?: EXIT_FAILURE;
}

json_t *watch_conclude(struct watch *watch, const struct watch_end *end)
{
    bool completed = !end->failed && watch->phase != PHASE_OVER;
    stop_watching(watch);
    SCOPED_JSON json_t *stall = NULL;
    if (watch->verdict) {
        stall = stall_merge_refine(watch->verdict, watch->fatal_processes, watch->code_dirs.items,
                                   watch->host);
    } else if (watch_gave_up(watch)) {
        stall = stall_report(watch, watch->fatal_processes); /* now with what the dumps have told */
        tell(watch, stall);
    } else if (completed && (watch->stall.declared || watch->stall.warned)) {
        note_progress(watch, clock_now_ms());
    }
    json_t *diagnosis = reason_conclude(watch->reason, end, stall);
    delegate_conclude(watch->delegate, !diagnosis && end->status.code == 0, diagnosis);
    return diagnosis;
}
