/* One job on the page: its facts and its saves, and its stop. */
#include "backend/backends.h"
#include "base/clock.h"
#include "job/status/describe.h"
#include "mirror/remote/save_list.h"
#include "observe/stall/stall_report.h"
#include "server/web/web_api.h"
#include "server/web/web_facts.h"
#include "server/web/web_store.h"

bool web_jobs_load(const struct call *call, struct job *job, struct error *err)
{
    const char *name;
    return call_required(call, "Name", &name, err) && job_load(job, call->db, name, err);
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

bool web_jobs_describe(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if (!web_jobs_load(call, &job, err)) {
        return false;
    }
    SCOPED_JSON json_t *facts = web_facts_take(&job);
    int64_t wall_ms = clock_wall_ms();
    json_object_update_new(call->output, describe_job(&job, wall_ms));
    json_object_update(call->output, facts);
    web_facts_add_goals(call->output, facts);
    json_object_del(call->output, "Environment"); /* where users put their tokens */
    SCOPED(strv_done) struct strv stacks = {0};
    stall_report_lines(json_object_get(job.state.fields, FIELD_STALL), &stacks);
    json_object_set_new(call->output, "Stacks", json_from_strings(stacks.items));
    SCOPED(freep) char *command = describe_command(job.spec);
    json_set_str(call->output, "Command", command);
    json_object_set(call->output, "Outputs", json_object_get(job.spec->settings, SETTING_OUTPUTS));
    json_set_str(call->output, "Image", job.spec->image);
    SCOPED(freep) char *id = describe_cluster_id(&job);
    json_set_str(call->output, "ClusterId", id);
    json_set_str(call->output, "ClusterLabel", backend_of(job.spec)->id_label);
    json_set_int(call->output, "StopGraceMs", job.spec->stop_grace_ms);
    web_facts_add_now(call->output, wall_ms);
    return true;
}

bool web_jobs_stop(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    return web_jobs_load(call, &job, err) && job_send(&job, COMMAND_STOP, err);
}
