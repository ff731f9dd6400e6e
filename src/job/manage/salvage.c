#include "job/manage/salvage.h"

#include "backend/backends.h"
#include "backend/local/local.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/attempt/attempt.h"
#include "job/keeper/policy.h"
#include "job/manage/preflight.h"
#include "job/status/event_reader.h"
#include "mirror/remote/history.h"
#include "mirror/remote/prefix.h"
#include "spec/layout.h"
#include "store/store.h"

/* Watches the last attempt's events, as the job's keeper would have. */
struct vigil {
    const struct job *job;
    struct policy policy;
    struct event_reader events;
    struct loop *loop;
    struct loop_source *ticker;
    bool gave_up;
};

static void on_tick(void *arg)
{
    struct vigil *vigil = arg;
    event_reader_read(&vigil->events);
    if (TAKE_AND_SET(vigil->events.heard, false)) {
        policy_heard(&vigil->policy, clock_now_ms());
    }
    vigil->gave_up = policy_tick(&vigil->policy, clock_now_ms()) == POLICY_DESTROY_AGENT;
    if (vigil->gave_up || !job_has_agent(vigil->job)) {
        loop_quit(vigil->loop);
    } else {
        loop_timer_set(vigil->ticker, event_reader_tick_ms(&vigil->events));
    }
}

static bool wait_for_agents(struct vigil *vigil, struct error *err)
{
    const struct job *job = vigil->job;
    policy_init(&vigil->policy, job->spec, clock_now_ms());
    policy_stop(&vigil->policy, STOP_REQUESTED, clock_now_ms());
    loop_timer_set(vigil->ticker, 0);
    loop_run(vigil->loop);
    event_reader_read(&vigil->events);
    return !vigil->gave_up ||
           error_set(err, ERROR_TRANSIENT,
                     "an agent of %s does not end; kill the processes that hold %s/%s",
                     job->spec->name, job->dir, LAYOUT_AGENT_LOCK);
}

static void on_gone(size_t host, const char *how, void *arg)
{
    event_reader_gone(&((struct vigil *)arg)->events, host, how);
}

static void on_end(enum backend_end end, const char *why, void *arg)
{
    (void)end;
    (void)why;
    loop_timer_set(((struct vigil *)arg)->ticker, 0);
}

static bool salvage(struct vigil *vigil, struct error *err)
{
    const struct job *job = vigil->job;
    log_info("%s left files that are not stored; storing them first", job->spec->name);
    SCOPED(freep) bool *hosts = xcalloc(job->spec->hosts.len, sizeof(*hosts));
    for (size_t i = 0; i < job->spec->hosts.len; i++) {
        hosts[i] = job_host_has_unstored(job, i);
        outcome_done(&vigil->events.merged.hosts[i].outcome); /* of an earlier agent */
    }
    const struct backend_options options = {job->spec,          job->dir,
                                            job->state.attempt, .on_gone = on_gone,
                                            .on_end = on_end,   .arg = vigil};
    const struct backend_part part = {hosts, AGENT_SALVAGE, job->dir};
    struct backend_run *run = NULL;
    bool ok = backend_local_start_part(vigil->loop, &options, &part, &run, err) &&
              wait_for_agents(vigil, err);
    backend_local.free(run);
    if (!ok || !job_has_unstored(job)) {
        return ok;
    }
    SCOPED(outcome_done) struct outcome outcome = {0};
    SCOPED_JSON json_t *diagnosis = NULL;
    merge_hosts_outcome(&vigil->events.merged, &outcome, &diagnosis);
    log_error("%s", outcome.store_failure ?: "the agent died while storing them");
    return error_set(err, ERROR_SYSTEM,
                     "%s is not resumed; try again once that is put right, or pass "
                     "'--checkpoints %s' to 'spotter run' to go on from the last commit",
                     job->spec->name, uri_display(job->spec->checkpoints.uri));
}

static void note_time(const struct stat *st, int64_t *newest_ns)
{
    *newest_ns = MAX(*newest_ns, st->st_mtim.tv_sec * 1000000000 + st->st_mtim.tv_nsec);
}

static bool note_entry(struct tree_entry *entry, void *newest_ns, struct error *err)
{
    (void)err;
    note_time(&entry->st, newest_ns);
    return true;
}

/* When the attempt last changed its checkpoints. Without its folder, it can replace nothing. */
static int64_t last_change_ns(const struct attempt *attempt)
{
    SCOPED(freep) char *mark = path_join(attempt->dir, LAYOUT_UNSTORED);
    struct stat started;
    struct stat folder;
    if (stat(mark, &started) < 0 || stat(attempt->checkpoints.dir, &folder) < 0) {
        return INT64_MAX;
    }
    int64_t newest_ns = 0;
    note_time(&started, &newest_ns);
    note_time(&folder, &newest_ns);
    struct error left_to_the_salvage;
    return tree_walk(attempt->checkpoints.dir, note_entry, NULL, &newest_ns, &left_to_the_salvage)
               ? newest_ns
               : INT64_MAX;
}

/* Whether someone has saved to the job's checkpoints since, so that a salvage would put old files
 * over new. The store is asked, since that job may have been removed, or have run elsewhere. */
static bool find_newer_work(const struct attempt *attempt, bool *ret_found, struct error *err)
{
    struct store *store = NULL;
    struct progress progress;
    progress_init(&progress, PREFLIGHT_TIMEOUT_MS);
    if (!store_open(attempt->spec->checkpoints.uri, &store, err)) {
        return error_wrap(err, "checkpoints");
    }
    SCOPED(prefix_done) struct prefix prefix;
    prefix_init(&prefix, store);
    if (!prefix_load(&prefix, &progress, err)) {
        return error_wrap(err, "checkpoints");
    }
    SCOPED(freep) char *job = attempt_job_id(attempt);
    const struct run *run = &prefix.head.run;
    const struct save *safe = history_safe(&prefix.head);
    /* No one else writes without ending the attempt's run. Hosts' parts count only in that run. */
    bool has_run_ended =
        prefix.exists && (!str_eq(run->job, job) || run->attempt != attempt->number);
    *ret_found = has_run_ended && (attempt->spec->hosts.len > 1 ||
                                   (safe && !str_eq(safe->job, job) &&
                                    safe->time_ms > last_change_ns(attempt) / MILLISECOND_NS));
    return true;
}

static bool salvage_unless_superseded(struct vigil *vigil, struct error *err)
{
    const struct job *job = vigil->job;
    SCOPED(attempt_done) struct attempt attempt = {0};
    bool superseded;
    if (!preflight_checkpoints_free(job->db, job->spec, err) ||
        !attempt_init(&attempt, job->dir, LAYOUT_FIRST_HOST,
                      job_unstored_attempt(job, 0) ?: job->state.attempt, err)) {
        return false;
    }
    attempt_mend_folders(&attempt);
    if (!find_newer_work(&attempt, &superseded, err)) {
        return false;
    }
    if (superseded) {
        log_warning("newer checkpoints have been stored since %s ended, so what it had not stored "
                    "stays in %s",
                    job->spec->name, attempt.dir);
    }
    return superseded || salvage(vigil, err);
}

static void vigil_done(struct vigil *vigil)
{
    event_reader_done(&vigil->events);
    loop_free(vigil->loop);
}

/* Nothing here can reach a node's disk. */
static void warn_of_files_on_nodes(struct job *job)
{
    SCOPED(event_reader_done) struct event_reader events;
    event_reader_init(&events, job);
    event_reader_read(&events);
    for (size_t i = 0; i < job->spec->hosts.len; i++) {
        SCOPED_JSON json_t *place =
            attempt_place(job->dir, job->state.attempt, job->spec->hosts.items[i]);
        if (place && events.merged.hosts[i].outcome.store_failure) {
            log_warning(
                "what %s could not store is in %s on node %s; going on from the last commit",
                job->spec->name, json_get_str(place, "Dir"), json_get_str(place, "Node"));
        }
    }
}

bool salvage_store(struct job *job, struct error *err)
{
    if (backend_of(job->spec)->remote && backend_of(job->spec)->shares_files) {
        warn_of_files_on_nodes(job);
    }
    if (!job_has_agent(job) && !job_has_unstored(job)) {
        return true;
    }
    SCOPED(vigil_done) struct vigil vigil = {.job = job};
    if (!loop_new(&vigil.loop, err)) {
        return false;
    }
    event_reader_init(&vigil.events, job);
    vigil.ticker = loop_timer(vigil.loop, on_tick, &vigil);
    if (job_has_agent(job)) {
        log_info("waiting for %s to store its last files", job->spec->name);
    }
    return wait_for_agents(&vigil, err) &&
           (!job_has_unstored(job) || salvage_unless_superseded(&vigil, err));
}
