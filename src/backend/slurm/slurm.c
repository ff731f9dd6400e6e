/* The keeper's side of a job on Slurm. Most is learned from the attempt's mailbox; the controller
 * is asked only while the job waits, once a minute while it runs, and about an end that Slurm has
 * caused. */
#include "backend/slurm/slurm.h"

#include <string.h>

#include "backend/slurm/mailbox.h"
#include "backend/slurm/slurm_job.h"
#include "backend/slurm/slurm_plan.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/roster.h"

#define FIRST_PAUSE_MS SECOND_MS
#define LONGEST_PAUSE_MS MINUTE_MS
#define NODE_TIMEOUT_MS (15 * SECOND_MS) /* for a node to answer a request to destroy */
#define BATCH_TIMEOUT_MS (5 * SECOND_MS) /* for its last word, after the first host's */
#define STUCK_MS (3 * MINUTE_MS)
#define RESUBMIT_TIMEOUT_MS DAY_MS

enum request { REQUEST_NONE, REQUEST_SUBMIT, REQUEST_ASK, REQUEST_CANCEL };

struct backend_run {
    struct backend_options options;
    struct loop *loop;
    struct loop_source *timer;
    struct mailbox box;
    struct mailbox next_box;
    int64_t began_ms;
    bool stopping;
    bool abandoned;        /* Slurm has been told to end the job, whose dead nodes never would */
    int64_t *destroyed_ms; /* by host; 0 if it was not */
    bool destroying;
    bool closing;         /* the first host has gone */
    bool evicted;         /* Slurm has begun to end the job */
    int64_t kill_wait_ms; /* from then on */

    struct slurm_facts facts;
    char *state;
    int64_t state_since_ms;
    int64_t ask_at_ms;
    int64_t pause_ms;
    bool unreachable;

    /* While a request is out, these are its worker's. */
    enum request request;
    struct slurm_job job;
    bool hurried;
    char *answer;
    char *reason;
    bool request_ok;
    struct error error;
};

static void say_waiting(const struct backend_run *run, char *why)
{
    run->options.on_waiting(why, run->options.arg);
    free(why);
}

static void ask_within(struct backend_run *run, int64_t delay_ms)
{
    run->ask_at_ms = MIN(run->ask_at_ms, clock_now_ms() + delay_ms);
    run->pause_ms = FIRST_PAUSE_MS;
}

static void tell_gone(const struct backend_run *run, size_t index)
{
    const char *host = run->options.spec->hosts.items[index];
    SCOPED(freep) char *name = mailbox_gone_name(host);
    SCOPED_JSON json_t *gone = mailbox_read(&run->box, name);
    SCOPED(freep)
    char *lost =
        xasprintf("the node of %s was lost, or Spotter was killed on it; Slurm job %s is %s", host,
                  run->job.id ?: "?", str_empty(run->state) ? "gone" : run->state);
    run->options.on_gone(index, json_get_str(gone, "How") ?: lost, run->options.arg);
}

/* The last step: the run may be freed. */
static void finish(struct backend_run *run, enum backend_end end, const char *why)
{
    for (size_t i = 0; run->facts.started && i < run->options.spec->hosts.len; i++) {
        tell_gone(run, i);
    }
    run->options.on_end(end, why, run->options.arg);
}

static void work(void *arg)
{
    struct backend_run *run = arg;
    const char *dir = run->options.job_dir;
    switch (run->request) {
    case REQUEST_SUBMIT:
        run->request_ok = slurm_job_submit(dir, run->options.spec, &run->job, &run->error);
        break;
    case REQUEST_ASK:
        run->request_ok = slurm_job_ask(dir, run->job.id, &run->answer, &run->reason, &run->error);
        if (run->request_ok && run->facts.inherited && str_eq(run->reason, "BeginTime") &&
            !TAKE_AND_SET(run->hurried, true)) {
            slurm_job_hurry(dir, run->job.id);
        }
        break;
    case REQUEST_CANCEL:
        slurm_job_cancel(dir, true);
        break;
    case REQUEST_NONE:
        break;
    }
}

static void take_state(struct backend_run *run)
{
    SCOPED(freep) char *state = TAKE(run->answer);
    SCOPED(freep) char *reason = TAKE(run->reason);
    if (!str_eq(state, run->state)) {
        str_assign(&run->state, state);
        run->state_since_ms = clock_now_ms();
    }
    run->facts.state = run->state;
    if (!run->facts.started && str_eq(state, "PENDING") && !str_eq(reason, "None")) {
        say_waiting(run, xasprintf("Slurm job %s is pending: %s", run->job.id, reason));
    }
}

/* Returns false if the run has ended. */
static bool take_failure(struct backend_run *run, enum request request)
{
    const struct backend_options *options = &run->options;
    int64_t idle_timeout_ms =
        options->attempt > 1 ? RESUBMIT_TIMEOUT_MS : options->spec->start_timeout_ms;
    if (request == REQUEST_SUBMIT &&
        (run->error.kind != ERROR_TRANSIENT || clock_now_ms() - run->began_ms >= idle_timeout_ms)) {
        error_wrap(&run->error, "Slurm has not taken the job");
        finish(run, BACKEND_REFUSED, run->error.text);
        return false;
    }
    if (!run->facts.started) {
        say_waiting(run, xasprintf("Slurm does not answer: %s", run->error.text));
    } else if (!run->unreachable) {
        log_warning("Slurm does not answer, which does not disturb the job: %s", run->error.text);
    }
    return true;
}

static void on_request(void *arg)
{
    struct backend_run *run = arg;
    enum request request = TAKE_AND_SET(run->request, REQUEST_NONE);
    if (request == REQUEST_CANCEL) {
        run->abandoned = true;
    } else if (!run->request_ok) {
        if (!take_failure(run, request)) {
            return;
        }
    } else if (request == REQUEST_ASK) {
        take_state(run);
    } else {
        run->pause_ms = FIRST_PAUSE_MS;
        say_waiting(run, xasprintf("Submitted as Slurm job %s", run->job.id));
    }
    run->unreachable = !run->request_ok;
    run->ask_at_ms = clock_now_ms() + run->pause_ms;
    run->pause_ms = MIN(run->pause_ms * 3 / 2, LONGEST_PAUSE_MS);
    loop_timer_set(run->timer, 0);
}

static void send_request(struct backend_run *run, enum request request)
{
    run->request = request;
    loop_task(run->loop, work, on_request, run);
}

/* A batch step that is killed at the end of KillWait leaves no word. */
static void note_eviction(struct backend_run *run)
{
    SCOPED(roster_done) struct roster roster = {0};
    struct error absent;
    roster_read(run->options.job_dir, run->options.attempt, &roster, &absent);
    run->evicted = true;
    run->kill_wait_ms = roster.kill_wait_ms;
    ask_within(run, roster.kill_wait_ms);
}

/* What Slurm said before a change in the mailbox does not count after it. */
static void gather_facts(struct backend_run *run)
{
    struct slurm_facts *facts = &run->facts;
    mailbox_look(&run->box);
    mailbox_look(&run->next_box);
    if (!facts->started && mailbox_has(&run->box, MAILBOX_STARTED)) {
        facts->started = true;
        facts->state = NULL;
        run->pause_ms = LONGEST_PAUSE_MS;
        run->ask_at_ms = MIN(run->ask_at_ms, clock_now_ms() + LONGEST_PAUSE_MS);
    }
    if (!facts->ended && mailbox_has(&run->box, MAILBOX_ENDED)) {
        SCOPED_JSON json_t *end = mailbox_read(&run->box, MAILBOX_ENDED);
        facts->ended = true;
        facts->signalled = json_get_bool(end, "Signalled");
        ask_within(run, 0);
    }
    if (!run->evicted && mailbox_has_command(&run->box, COMMAND_EVICT)) {
        note_eviction(run);
    }
    SCOPED(freep) char *leader_gone = mailbox_gone_name(run->options.spec->hosts.items[0]);
    if (mailbox_has(&run->box, leader_gone) && !TAKE_AND_SET(run->closing, true)) {
        ask_within(run, BATCH_TIMEOUT_MS);
    }
    facts->overtaken = mailbox_has(&run->next_box, MAILBOX_STARTED);
    facts->inherited = run->job.first_attempt < run->options.attempt;
    facts->stuck = clock_now_ms() - run->state_since_ms >= STUCK_MS + run->kill_wait_ms;
    if (facts->started && !run->job.id) {
        struct error unreadable; /* the batch step has recorded its id, unless it was cancelled */
        slurm_job_done(&run->job);
        slurm_job_read(run->options.job_dir, &run->job, &unreadable);
        facts->state = run->job.id ? NULL : "";
    } else if (facts->state && !str_eq(facts->state, "RUNNING")) {
        SCOPED(freep) char *output = slurm_job_output(run->options.job_dir, run->job.id);
        facts->has_output = output != NULL;
        facts->notice = slurm_find_notice(output ?: "");
    }
}

/* srun waits for a dead node until the controller has given it up, which takes many minutes. */
static bool only_dead_nodes_remain(const struct backend_run *run)
{
    const struct strv *hosts = &run->options.spec->hosts;
    bool any = false;
    for (size_t i = 0; run->destroying && i < hosts->len; i++) {
        SCOPED(freep) char *gone = mailbox_gone_name(hosts->items[i]);
        SCOPED(freep) char *request = mailbox_destroy_name(hosts->items[i]);
        if (mailbox_has(&run->box, gone)) {
            continue;
        }
        if (!run->destroyed_ms[i] || !mailbox_has(&run->box, request) ||
            clock_now_ms() - run->destroyed_ms[i] < NODE_TIMEOUT_MS) {
            return false;
        }
        any = true;
    }
    return any;
}

static void finish_ended(struct backend_run *run)
{
    SCOPED_JSON json_t *end = mailbox_read(&run->box, MAILBOX_ENDED);
    const char *failure = json_get_str(end, "Failure");
    finish(run, failure ? BACKEND_REFUSED : BACKEND_ENDED, failure);
}

static void finish_never_ran(struct backend_run *run)
{
    const char *dir = run->options.job_dir;
    SCOPED(freep) char *output = slurm_job_output(dir, run->job.id);
    const char *words = output ? log_last_words(output) : "";
    SCOPED(freep)
    char *why =
        xasprintf("Slurm job %s is %s, and Spotter never started in it%s%s; the nodes must "
                  "see %s, and be able to run this build of Spotter",
                  run->job.id, *run->state ? run->state : "gone", *words ? ": " : "", words, dir);
    finish(run, BACKEND_REFUSED, why);
}

static void forget_job(struct backend_run *run)
{
    slurm_job_done(&run->job);
    run->job.first_attempt = run->options.attempt;
    run->job.time_left_ms = run->options.time_left_ms;
    run->facts = (struct slurm_facts){0};
    ask_within(run, 0);
}

static void step(void *arg)
{
    struct backend_run *run = arg;
    if (run->request != REQUEST_NONE) {
        return;
    }
    gather_facts(run);
    enum slurm_verdict verdict = run->abandoned ? SLURM_ENDED : slurm_judge(&run->facts);
    switch (run->stopping && !run->facts.started ? SLURM_CANCELLED : verdict) {
    case SLURM_ENDED:
        finish_ended(run);
        return;
    case SLURM_PREEMPTED:
        finish(run, BACKEND_PREEMPTED, NULL);
        return;
    case SLURM_OVERTAKEN:
        finish(run, BACKEND_OVERTAKEN, NULL);
        return;
    case SLURM_CANCELLED:
        finish(run, BACKEND_CANCELLED, NULL);
        return;
    case SLURM_NEVER_RAN:
        finish_never_ran(run);
        return;
    case SLURM_SUBMIT:
        forget_job(run);
        break;
    case SLURM_WAIT:
        break;
    }
    if (only_dead_nodes_remain(run)) {
        send_request(run, REQUEST_CANCEL);
    } else if (clock_now_ms() >= run->ask_at_ms && (run->job.id || !run->facts.started)) {
        send_request(run, run->job.id ? REQUEST_ASK : REQUEST_SUBMIT);
    }
    loop_timer_set(run->timer, mailbox_pause_ms(run->options.spec->hosts.len));
}

static void slurm_free(struct backend_run *run)
{
    if (run) {
        loop_source_free(run->timer);
        mailbox_done(&run->box);
        mailbox_done(&run->next_box);
        slurm_job_done(&run->job);
        free(run->destroyed_ms);
        free(run->state);
        free(run);
    }
}
DEFINE_FREEP(struct backend_run, slurm_free)

/* Whether the Slurm job ended for good with that attempt, so that Slurm need not be asked. */
static bool was_last(const char *job_dir, int attempt)
{
    SCOPED(mailbox_done) struct mailbox box;
    mailbox_init(&box, job_dir, attempt);
    SCOPED_JSON json_t *end = mailbox_read(&box, MAILBOX_ENDED);
    return end && !json_get_bool(end, "Signalled") && !json_get_bool(end, "Requeues");
}

static bool slurm_start(struct loop *loop, const struct backend_options *options,
                        struct backend_run **ret_run, struct error *err)
{
    SCOPED(slurm_freep) struct backend_run *run = xmalloc(sizeof(*run));
    *run = (struct backend_run){
        .options = *options,
        .loop = loop,
        .timer = loop_timer(loop, step, run),
        .began_ms = clock_now_ms(),
        .destroyed_ms = xcalloc(options->spec->hosts.len, sizeof(int64_t)),
        .pause_ms = FIRST_PAUSE_MS,
    };
    mailbox_init(&run->box, options->job_dir, options->attempt);
    mailbox_init(&run->next_box, options->job_dir, options->attempt + 1);
    if (!slurm_job_prepare(options->job_dir, err) ||
        !slurm_job_read(options->job_dir, &run->job, err)) {
        return false;
    }
    mailbox_look(&run->box);
    run->stopping = mailbox_has_stop(&run->box);
    bool spent = run->job.first_attempt < options->attempt &&
                 was_last(options->job_dir, options->attempt - 1);
    if (!mailbox_has(&run->box, MAILBOX_STARTED) && (!run->job.id || !run->job.token || spent)) {
        forget_job(run);
    }
    loop_timer_set(run->timer, 0);
    *ret_run = TAKE(run);
    return true;
}

static void slurm_send(struct backend_run *run, enum command command)
{
    bool stops = events_command_stops(command);
    run->stopping |= stops;
    mailbox_look(&run->box);
    if (stops || mailbox_has(&run->box, MAILBOX_STARTED)) {
        mailbox_post(&run->box, command);
    }
    loop_timer_set(run->timer, 0);
}

static void slurm_destroy(struct backend_run *run, size_t host)
{
    SCOPED(freep) char *name = mailbox_destroy_name(run->options.spec->hosts.items[host]);
    struct error err;
    if (!mailbox_claim(&run->box, name, &err) && err.kind != ERROR_CONFLICT) {
        log_warning("%s", err.text);
    }
    run->destroying = true;
    run->destroyed_ms[host] = clock_now_ms();
}

static void slurm_release(const char *job_dir, int attempt)
{
    slurm_job_cancel(job_dir, !was_last(job_dir, attempt));
    slurm_job_clear(job_dir);
}

static char *slurm_job_id(const struct spec *spec, const char *job_dir)
{
    (void)spec;
    SCOPED(slurm_job_done) struct slurm_job job = {0};
    struct error unknown;
    slurm_job_read(job_dir, &job, &unknown);
    return TAKE(job.id);
}

const struct backend backend_slurm = {
    .name = "slurm",
    .detached = true,
    .remote = true,
    .shares_files = true,
    .start = slurm_start,
    .send = slurm_send,
    .destroy = slurm_destroy,
    .free = slurm_free,
    .release = slurm_release,
    .flag = "slurm",
    .options_setting = SLURM_OPTIONS_SETTING,
    .add_option = slurm_add_option,
    .client = (char *[]){"sbatch", "--version", NULL},
    .client_hint = "submit from one of the cluster's login nodes, or load its Slurm module",
    .job_id = slurm_job_id,
    .id_field = "SlurmJobId",
    .id_label = "Slurm job",
    .visit = slurm_job_visit,
};
