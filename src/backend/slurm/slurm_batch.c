#include <signal.h>
#include <string.h>

#include "backend/slurm/mailbox.h"
#include "backend/slurm/slurm_job.h"
#include "backend/slurm/slurm_plan.h"
#include "backend/slurm/slurm_roster.h"
#include "backend/slurm/slurm_steps.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "spec/layout.h"
#include "spec/ports.h"
#include "sys/loop.h"
#include "sys/proc.h"

#define RETRY_PAUSE_MS (5 * SECOND_MS)

struct batch {
    const char *job_dir;
    char *id;
    struct spec *spec;
    struct slurm_job job;
    int attempt;
    struct mailbox box;
    struct portblock ports;
    struct loop *loop;
    struct loop_source *warning;
    int64_t limit_ms;
    int64_t warning_ms;
    pid_t srun;
    struct proc_status status;
    bool signalled;
};

static void batch_done(struct batch *batch)
{
    loop_free(batch->loop);
    portblock_done(&batch->ports);
    mailbox_done(&batch->box);
    slurm_job_done(&batch->job);
    spec_free(batch->spec);
}

/* Leaves `attempt` at 0 if the job has been stopped. */
static bool claim_attempt(struct batch *batch, struct error *err)
{
    for (int attempt = batch->job.first_attempt;; attempt++) {
        mailbox_done(&batch->box);
        mailbox_init(&batch->box, batch->job_dir, attempt);
        mailbox_look(&batch->box);
        if (mailbox_has_stop(&batch->box)) {
            return true;
        }
        if (mailbox_claim(&batch->box, MAILBOX_STARTED, err)) {
            batch->attempt = attempt;
            return true;
        }
        if (err->kind != ERROR_CONFLICT) {
            return false;
        }
    }
}

/* `format` is squeue's for a time. */
static bool ask_time(const struct batch *batch, char *format, int64_t *ret_ms, struct error *err)
{
    SCOPED(freep) char *answer = NULL;
    char *const argv[] = {"squeue", "--noheader", "--format", format, "--jobs", batch->id, NULL};
    if (!slurm_command(argv, NULL, &answer, err)) {
        return false;
    }
    *ret_ms = slurm_parse_time(answer);
    return true;
}

static void interrupt(void *arg)
{
    mailbox_post(&((const struct batch *)arg)->box, COMMAND_INTERRUPT);
}

static void await_limit(struct batch *batch, int64_t left_ms)
{
    loop_timer_set(batch->warning, left_ms == NEVER_MS ? NEVER_MS : left_ms - batch->warning_ms);
}

/* Slurm is asked again, as the limit may have been raised, or the job suspended. */
static void on_warning(void *arg)
{
    struct batch *batch = arg;
    int64_t left_ms = 0;
    struct error unknown;
    ask_time(batch, "%L", &left_ms, &unknown);
    if (left_ms > batch->warning_ms + RETRY_PAUSE_MS) {
        await_limit(batch, left_ms);
    } else {
        interrupt(batch);
    }
}

static bool try_prepare(struct batch *batch, struct error *err)
{
    SCOPED(roster_done) struct roster roster = {0};
    if (!ask_time(batch, "%L", &batch->limit_ms, err)) {
        return false;
    }
    batch->warning_ms = slurm_warning_ms(batch->spec, batch->limit_ms);
    await_limit(batch, batch->limit_ms);
    roster.warning_ms = batch->warning_ms;
    roster.has_retries = batch->attempt <= batch->spec->retries;
    return slurm_roster_make(&roster, batch->spec->hosts.len, &batch->ports, err) &&
           roster_write(batch->job_dir, batch->attempt, &roster, err);
}

static bool prepare(struct batch *batch, struct error *err)
{
    if (!portblock_take(&batch->ports, ports_block_size(batch->spec->hosts.len), err)) {
        return false;
    }
    int64_t deadline_ms = clock_now_ms() + batch->spec->start_timeout_ms;
    while (!try_prepare(batch, err)) {
        if (err->kind != ERROR_TRANSIENT || clock_now_ms() >= deadline_ms) {
            return false;
        }
        clock_sleep_ms(RETRY_PAUSE_MS);
    }
    return true;
}

static void on_terminate(void *arg)
{
    struct batch *batch = arg;
    /* `scancel --batch` signals no other process. */
    if (!TAKE_AND_SET(batch->signalled, true)) {
        mailbox_post(&batch->box, COMMAND_EVICT);
    }
}

static void on_child(void *arg)
{
    struct batch *batch = arg;
    proc_reap();
    if (batch->srun && proc_ended(batch->srun, &batch->status)) {
        batch->srun = 0;
        loop_quit(batch->loop);
    }
}

static bool run_nodes(struct batch *batch, struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    strv_extend(&argv,
                (char *[]){"srun", "--ntasks-per-node=1", "--kill-on-bad-exit=0", "--wait=0",
                           "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=none", NULL});
    strv_addf(&argv, "--nodes=%zu", batch->spec->hosts.len);
    strv_addf(&argv, "--ntasks=%zu", batch->spec->hosts.len);
    strv_add_owned(&argv, path_join(batch->job_dir, SLURM_JOB_PROGRAM));
    strv_extend(&argv, (char *[]){"_node", (char *)batch->job_dir, NULL});
    strv_addf(&argv, "%d", batch->attempt);
    if (!proc_spawn(&(struct proc_options){.argv = argv.items}, &batch->srun, err)) {
        return false;
    }
    loop_run(batch->loop);
    return true;
}

struct summary {
    bool any_event;
    bool interrupted;
    bool unstored;
};

static void summarise(const json_t *event, void *arg)
{
    struct summary *summary = arg;
    SCOPED(outcome_done) struct outcome outcome = {0};
    outcome_from_json(event, &outcome);
    summary->any_event = true;
    summary->interrupted |= outcome.kind == OUTCOME_INTERRUPTED;
    summary->unstored |= outcome.store_failure != NULL;
}

static struct summary read_summary(const struct batch *batch)
{
    struct summary summary = {0};
    VEC_EACH(host, &batch->spec->hosts) {
        SCOPED(freep)
        char *path = layout_attempt_file(batch->job_dir, batch->attempt, *host, LAYOUT_EVENTS);
        struct error unreadable;
        events_follow(path, &(int64_t){0}, summarise, &summary, &unreadable);
    }
    return summary;
}

/* A keeper would know better, but there may be none to keep the job within its own time limit. */
static bool has_time_left(const struct batch *batch)
{
    int turns = batch->attempt - batch->job.first_attempt + 1;
    return batch->job.time_left_ms == NEVER_MS ||
           (batch->limit_ms != NEVER_MS &&
            (batch->limit_ms - batch->warning_ms) * turns < batch->job.time_left_ms);
}

static void explain_idle_nodes(const struct batch *batch, struct error *err)
{
    SCOPED(freep) char *output = slurm_job_output(batch->job_dir, batch->id);
    SCOPED(freep) char *status = proc_status_text(batch->status);
    error_set(err, ERROR_SYSTEM, "srun %s before any agent had started: %s", status,
              output ? log_last_words(output) : "");
}

static bool run_attempt(struct batch *batch, struct error *err)
{
    struct error failure;
    bool ran = prepare(batch, &failure) && run_nodes(batch, &failure);
    const struct summary summary = read_summary(batch);
    if (ran && !summary.any_event) {
        explain_idle_nodes(batch, &failure);
    }
    sigset_t pending;
    sigpending(&pending);
    batch->signalled |= sigismember(&pending, SIGTERM);
    mailbox_look(&batch->box);
    bool requeues = summary.interrupted && !summary.unstored && !batch->signalled &&
                    !mailbox_has_stop(&batch->box) && has_time_left(batch);
    SCOPED_JSON json_t *end =
        json_pack("{sb sb}", "Signalled", batch->signalled, "Requeues", requeues);
    json_set_str(end, "Failure", summary.any_event || batch->signalled ? NULL : failure.text);
    if (!mailbox_write(&batch->box, MAILBOX_ENDED, end, err)) {
        return false;
    }
    /* Where that is not allowed, the keeper submits a new job. */
    SCOPED(freep) char *answer = NULL;
    return !requeues ||
           slurm_command((char *[]){"scontrol", "requeue", batch->id, NULL}, NULL, &answer, err);
}

bool slurm_batch_main(const char *job_dir, const char *token, struct error *err)
{
    SCOPED(batch_done) struct batch batch = {.job_dir = job_dir, .id = getenv("SLURM_JOB_ID")};
    if (!batch.id) {
        return error_set(err, ERROR_INVALID, "this is not a Slurm job");
    }
    if (!loop_new(&batch.loop, err)) {
        return false;
    }
    loop_on_signal(batch.loop, SIGTERM, on_terminate, &batch);
    loop_on_signal(batch.loop, SIGUSR1, interrupt, &batch);
    loop_on_signal(batch.loop, SIGCHLD, on_child, &batch);
    batch.warning = loop_timer(batch.loop, on_warning, &batch);
    if (!slurm_job_read(job_dir, &batch.job, err)) {
        return false;
    }
    if (!str_eq(batch.job.token, token)) {
        return error_set(err, ERROR_CANCELLED, "the job has ended, or has another Slurm job");
    }
    return spec_read(job_dir, &batch.spec, err) &&
           slurm_job_confirm(job_dir, &batch.job, batch.id, err) && claim_attempt(&batch, err) &&
           (batch.attempt == 0 || run_attempt(&batch, err));
}
