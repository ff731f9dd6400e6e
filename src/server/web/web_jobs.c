/* The page's list of jobs, and one job's facts. */
#include "base/clock.h"
#include "base/str.h"
#include "job/status/describe.h"
#include "mirror/remote/save_list.h"
#include "observe/stall/stall_report.h"
#include "server/web/web_api.h"
#include "server/web/web_store.h"

enum { PAGE_JOBS = 50 };

struct listing {
    const char *status; /* "" for any */
    int64_t offset;
    int64_t total;
    json_t *counts;
    struct strv names;
};

bool web_jobs_load(const struct call *call, struct job *job, struct error *err)
{
    const char *name;
    return call_required(call, "Name", &name, err) && job_load(job, call->db, name, err);
}

/* Ages are by our clock, since the browser's may be another. */
static void add_now(json_t *output, int64_t wall_ms)
{
    json_object_set_new(output, "Now", json_real((double)wall_ms / SECOND_MS));
}

static void count_job(const char *name, const char *status, void *arg)
{
    struct listing *listing = arg;
    /* One that is stopping still runs. */
    if (str_eq(status, state_status_name(JOB_STOPPING))) {
        status = state_status_name(JOB_IN_PROGRESS);
    }
    json_set_int(listing->counts, status, json_get_int(listing->counts, status, 0) + 1);
    if ((!*listing->status || str_eq(status, listing->status)) &&
        listing->total++ >= listing->offset && listing->names.len < PAGE_JOBS) {
        strv_add(&listing->names, name);
    }
}

static json_t *row_of(struct db *db, const char *name)
{
    SCOPED(job_done) struct job job = {0};
    struct error err;
    if (!job_load(&job, db, name, &err)) {
        return json_pack("{ss ss so}", "TrainingJobName", name, "TrainingJobStatus", "Unknown",
                         "Message", json_text(err.text));
    }
    describe_hide_secrets(&job);
    const struct state *state = &job.state;
    json_t *row = describe_summary(&job);
    json_set_str(row, "Message", state->failure_reason ?: state_current(state)->message);
    json_object_update_new(row, describe_troubles(state, clock_wall_ms()));
    return row;
}

bool web_jobs_list_saves(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if (!web_jobs_load(call, &job, err)) {
        return false;
    }
    struct progress progress;
    progress_init(&progress, WEB_STORE_TIMEOUT_MS);
    SCOPED_JSON json_t *list = NULL;
    struct error trouble;
    SCOPED(strv_done) struct strv env = {0};
    web_store_environment(call->config, job.spec, &env);
    if (save_list_read_in(&env, job.spec->checkpoints.uri, &progress, &list, &trouble)) {
        json_object_update(call->output, list);
    } else {
        (void)web_store_explain(&env, job.spec->checkpoints.uri, &trouble);
        json_set_str(call->output, "Trouble", trouble.text);
    }
    return true;
}

bool web_jobs_list(const struct call *call, struct error *err)
{
    const char *part = "";
    SCOPED_JSON json_t *counts = json_object();
    struct listing listing = {.status = "", .counts = counts};
    bool ok = call_text(call, "Search", &part, err) &&
              call_text(call, "Status", &listing.status, err) &&
              call_int(call, "Offset", 0, INT32_MAX, &listing.offset, err) &&
              db_statuses(call->db, part, count_job, &listing, err);
    json_t *rows = json_array();
    VEC_EACH(name, &listing.names) {
        json_array_append_new(rows, row_of(call->db, *name));
    }
    strv_done(&listing.names);
    json_object_update_new(call->output,
                           json_pack("{so sO sI si}", "Jobs", rows, "Counts", counts, "Total",
                                     (json_int_t)listing.total, "PageSize", PAGE_JOBS));
    add_now(call->output, clock_wall_ms());
    return ok;
}

bool web_jobs_describe(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if (!web_jobs_load(call, &job, err)) {
        return false;
    }
    describe_hide_secrets(&job);
    int64_t wall_ms = clock_wall_ms();
    json_object_update_new(call->output, describe_job(&job, wall_ms));
    json_object_del(call->output, "Environment"); /* where users put their tokens */
    SCOPED(strv_done) struct strv stacks = {0};
    stall_report_lines(json_object_get(job.state.fields, FIELD_STALL), &stacks);
    json_object_set_new(call->output, "Stacks", json_from_strings(stacks.items));
    SCOPED(freep) char *command = describe_command(job.spec);
    json_set_str(call->output, "Command", command);
    json_set_str(call->output, "Image", job.spec->image);
    json_set_int(call->output, "StopGraceMs", job.spec->stop_grace_ms);
    add_now(call->output, wall_ms);
    return true;
}

bool web_jobs_stop(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    return web_jobs_load(call, &job, err) && job_send(&job, COMMAND_STOP, err);
}
