#include "job/resume.h"

#include <string.h>

#include "backend/backend.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/attempt.h"
#include "job/policy.h"
#include "job/preflight.h"
#include "job/trail.h"
#include "mirror/pool.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "store/store.h"

#define NAME_SUFFIX "-resumed"

/* Watches the last attempt's events, as the job's keeper would have. */
struct watch {
    const struct job *job;
    struct policy policy;
    struct trail trail;
    struct loop *loop;
    struct loop_source *ticker;
    bool gave_up;
};

static void on_tick(void *arg)
{
    struct watch *watch = arg;
    trail_read(&watch->trail);
    if (TAKE_AND_SET(watch->trail.heard, false)) {
        policy_heard(&watch->policy, clock_now_ms());
    }
    watch->gave_up = policy_tick(&watch->policy, clock_now_ms()) == POLICY_DESTROY_AGENT;
    if (watch->gave_up || !job_has_agent(watch->job)) {
        loop_quit(watch->loop);
    } else {
        loop_timer_set(watch->ticker, trail_tick_ms(&watch->trail));
    }
}

static bool wait_for_agents(struct watch *watch, struct error *err)
{
    const struct job *job = watch->job;
    policy_init(&watch->policy, job->spec, clock_now_ms());
    policy_stop(&watch->policy, STOP_REQUESTED, clock_now_ms());
    loop_timer_set(watch->ticker, 0);
    loop_run(watch->loop);
    trail_read(&watch->trail);
    return !watch->gave_up ||
           error_set(err, ERROR_TRANSIENT,
                     "an agent of %s does not end; kill the processes that hold %s/%s",
                     job->spec->name, job->dir, LAYOUT_AGENT_LOCK);
}

static void on_gone(size_t host, const char *how, void *arg)
{
    trail_gone(&((struct watch *)arg)->trail, host, how);
}

static void on_end(enum backend_end end, const char *why, void *arg)
{
    (void)end;
    (void)why;
    loop_timer_set(((struct watch *)arg)->ticker, 0);
}

static bool salvage(struct watch *watch, struct error *err)
{
    const struct job *job = watch->job;
    log_info("%s left files that are not stored; storing them first", job->spec->name);
    SCOPED(freep) bool *hosts = xcalloc(job->spec->hosts.len, sizeof(*hosts));
    for (size_t i = 0; i < job->spec->hosts.len; i++) {
        hosts[i] = job_host_has_unstored(job, i);
        outcome_done(&watch->trail.tally.hosts[i].outcome); /* of an earlier agent */
    }
    const struct backend_options options = {job->spec,          job->dir,
                                            job->state.attempt, .on_gone = on_gone,
                                            .on_end = on_end,   .arg = watch};
    const struct backend_part part = {hosts, AGENT_SALVAGE, job->dir};
    struct backend_run *run = NULL;
    bool ok = backend_local_start_part(watch->loop, &options, &part, &run, err) &&
              wait_for_agents(watch, err);
    backend_local.free(run);
    if (!ok || !job_has_unstored(job)) {
        return ok;
    }
    SCOPED(outcome_done) struct outcome outcome = {0};
    SCOPED_JSON json_t *diagnosis = NULL;
    tally_outcome(&watch->trail.tally, &outcome, &diagnosis);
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
    SCOPED(store_freep) struct store *store = NULL;
    SCOPED(records_done) struct records records = {0};
    struct progress progress;
    progress_init(&progress, PREFLIGHT_PATIENCE_MS);
    if (!store_open(attempt->spec->checkpoints.uri, &store, err) ||
        !records_load(store, &progress, &records, err)) {
        return error_wrap(err, "checkpoints");
    }
    /* Other hosts' files may well be newer, but no one else writes without ending their run. */
    if (attempt->spec->hosts.len > 1) {
        SCOPED(freep) char *job = attempt_job_id(attempt);
        SCOPED(pool_done) struct pool pool = {0};
        bool ok = pool_parse(&pool, records.head.pool, err);
        *ret_found = records.exist && (!str_eq(pool.job, job) || pool.attempt != attempt->number);
        return ok;
    }
    int64_t ours_ns = last_change_ns(attempt);
    *ret_found = false;
    MAP_EACH(item, &records.manifest.entries) {
        const struct entry *entry = item->value;
        *ret_found |= records.exist && entry->type == ENTRY_FILE && entry->mtime_ns > ours_ns;
    }
    return true;
}

static bool store_leftovers(struct watch *watch, struct error *err)
{
    const struct job *job = watch->job;
    SCOPED(attempt_done) struct attempt attempt = {0};
    bool superseded;
    if (!preflight_checkpoints_free(job->db, job->spec, err) ||
        !attempt_init(&attempt, job->dir, LAYOUT_FIRST_HOST, job->state.attempt, err)) {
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
    return superseded || salvage(watch, err);
}

static void watch_done(struct watch *watch)
{
    trail_done(&watch->trail);
    loop_free(watch->loop);
}

/* Nothing here can reach a node's disk. */
static void warn_of_files_on_nodes(struct job *job)
{
    SCOPED(trail_done) struct trail trail;
    trail_init(&trail, job);
    trail_read(&trail);
    for (size_t i = 0; i < job->spec->hosts.len; i++) {
        SCOPED_JSON json_t *place =
            attempt_place(job->dir, job->state.attempt, job->spec->hosts.items[i]);
        if (place && trail.tally.hosts[i].outcome.store_failure) {
            log_warning(
                "what %s could not store is in %s on node %s; going on from the last commit",
                job->spec->name, json_get_str(place, "Dir"), json_get_str(place, "Node"));
        }
    }
}

bool resume_settle(struct job *job, struct error *err)
{
    const char *name = job->spec->name;
    const char *embedded = json_get_str(job->spec->settings, SETTING_EMBEDDED_STORE);
    if (embedded) {
        setenv(STORE_EMBEDDED_VARIABLE, embedded, 1);
    }
    if (!state_has_ended(&job->state)) {
        return error_set(err, ERROR_INVALID, "%s is still running; 'spotter logs -f %s' follows it",
                         name, name);
    }
    if (job->state.status == JOB_COMPLETED) {
        return error_set(err, ERROR_INVALID,
                         "%s has completed; to train on from its checkpoints, pass "
                         "'--checkpoints %s' to 'spotter run'",
                         name, uri_display(job->spec->checkpoints.uri));
    }
    if (job->spec->on_slurm) {
        warn_of_files_on_nodes(job);
    }
    if (!job_has_agent(job) && !job_has_unstored(job)) {
        return true;
    }
    SCOPED(watch_done) struct watch watch = {.job = job};
    if (!loop_new(&watch.loop, err)) {
        return false;
    }
    trail_init(&watch.trail, job);
    watch.ticker = loop_timer(watch.loop, on_tick, &watch);
    if (job_has_agent(job)) {
        log_info("waiting for %s to store its last files", name);
    }
    return wait_for_agents(&watch, err) && (!job_has_unstored(job) || store_leftovers(&watch, err));
}

static char *name_stem(const char *name)
{
    const char *earlier = strstr(name, NAME_SUFFIX);
    size_t room = REQUEST_NAME_MAX - strlen(NAME_SUFFIX "-999");
    size_t len = earlier ? (size_t)(earlier - name) : strlen(name);
    return xasprintf("%.*s" NAME_SUFFIX, (int)MIN(len, room), name);
}

void resume_derive(const struct job *job, json_t **ret_request, json_t **ret_settings,
                   char **ret_name_stem)
{
    const struct spec *spec = job->spec;
    json_t *request = json_deep_copy(spec->request);
    json_t *settings = json_deep_copy(spec->settings);
    json_object_del(request, "TrainingJobName");
    json_set_str(settings, SETTING_RESUMES, spec->name);
    /* The code is read afresh, since a failed job is usually resumed after a fix. */
    SCOPED(freep)
    char *program = spec->source_dir ? path_join(spec->source_dir, spec->program ?: "") : NULL;
    if (program && !fs_exists(program)) {
        SCOPED(freep) char *copy = path_join(job->dir, LAYOUT_SOURCE);
        log_info("%s is gone; using the code that %s ran", program, spec->name);
        json_set_str(settings, SETTING_SOURCE_DIR, copy);
    }
    *ret_request = request;
    *ret_settings = settings;
    *ret_name_stem = name_stem(spec->name);
}
