#include "server/sagemaker/jobs.h"

#include "base/clock.h"
#include "job/manage/remove.h"
#include "job/status/describe_kind.h"
#include "server/sagemaker/create_job.h"
#include "server/sagemaker/models.h"
#include "spec/request.h"

bool jobs_create(const struct call *call, struct error *err)
{
    SCOPED_JSON json_t *request = json_copy((json_t *)call->input);
    if ((call->kind->runs_model && !models_attach(call->db, call->input, request, err)) ||
        !create_job_submit(call->config, call->db, call->kind, request, err)) {
        return false;
    }
    SCOPED(freep)
    char *arn =
        job_kind_arn(call->kind, json_get_str(request, job_kind_word(call->kind, "JobName").text));
    json_set_str(call->output, job_kind_word(call->kind, "JobArn").text, arn);
    return true;
}

static bool load_named(const struct call *call, struct job *job, struct error *err)
{
    const char *name;
    return call_required(call, job_kind_word(call->kind, "JobName").text, &name, err) &&
           job_load_kind(job, call->db, call->kind, name, err);
}

/* SDK v2's attach() raises without any of these, also for a job that `spotter run` started. */
static void add_what_clients_need(json_t *answer, const struct spec *spec)
{
    request_default(answer, "RoleArn", json_string(SERVICE_ROLE));
    request_default(answer, "AlgorithmSpecification.TrainingImage", json_string("local"));
    request_default(answer, "ResourceConfig.InstanceType", json_string("local"));
    request_default(answer, "ResourceConfig.VolumeSizeInGB", json_integer(0));
    request_default(answer, "StoppingCondition.MaxRuntimeInSeconds", json_integer(INT32_MAX));
    request_default(answer, "OutputDataConfig.KmsKeyId", json_string(""));
    /* Clients would send these back, and a path on this machine is of no use to them. */
    if (json_get_bool(spec->settings, SETTING_OWNS_CHECKPOINTS)) {
        json_object_del(answer, "CheckpointConfig");
    }
    if (json_get_bool(spec->settings, SETTING_OWNS_TENSORBOARD)) {
        json_object_del(answer, "TensorBoardOutputConfig");
    }
}

bool jobs_describe(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if (!load_named(call, &job, err)) {
        return false;
    }
    json_object_update_new(call->output, describe_kind(&job, clock_wall_ms()));
    json_t *definition = json_object_get(call->output, "TrainingJobDefinition");
    if (definition) {
        add_what_clients_need(definition, job.spec);
    } else if (call->kind == &job_kind_training) {
        add_what_clients_need(call->output, job.spec);
        json_set_int(call->output, "BillableTimeInSeconds",
                     json_get_int(call->output, "TrainingTimeInSeconds", 1));
    }
    return true;
}

bool jobs_stop(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if (!load_named(call, &job, err)) {
        return false;
    }
    if (state_has_ended(&job.state)) {
        return error_set(err, ERROR_INVALID, "the job cannot be stopped: it is in status %s",
                         state_status_name(job.state.status));
    }
    return job_send(&job, COMMAND_STOP, err);
}

bool jobs_delete(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED(place_users_done) struct place_users users = {0};
    return load_named(call, &job, err) && remove_job(&job, false, &users, err);
}
