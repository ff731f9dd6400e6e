/* SageMaker's jobs of every kind, and their tags. */
#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "job/manage/remove.h"
#include "job/status/describe_kind.h"
#include "server/core/json_protocol.h"
#include "server/sagemaker/create_job.h"
#include "server/sagemaker/list_jobs.h"
#include "server/sagemaker/list_trials.h"
#include "spec/request.h"

enum { MAX_TAG_KEYS = 50 };

/* Only the server changes tags, and a home has one server. */
static pthread_mutex_t tags_lock = PTHREAD_MUTEX_INITIALIZER;

static bool create_job(const struct call *call, struct error *err)
{
    SCOPED(freep) char *arn = NULL;
    if (!create_job_submit(call->config, call->db, call->kind, call->input, &arn, err)) {
        return false;
    }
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

static bool describe(const struct call *call, struct error *err)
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

static bool stop(const struct call *call, struct error *err)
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

static bool delete_job(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED(place_users_done) struct place_users users = {0};
    return load_named(call, &job, err) && remove_job(&job, false, &users, err);
}

static bool load_tags(const struct call *call, struct job *job, json_t **ret_tags,
                      struct error *err)
{
    const char *arn;
    if (!call_required(call, "ResourceArn", &arn, err)) {
        return false;
    }
    for (const struct job_kind *const *kind = job_kinds; *kind; kind++) {
        SCOPED(freep) char *marker = xasprintf(":%s/", (*kind)->arn_type);
        const char *found = strstr(arn, marker);
        if (found) {
            return job_load_kind(job, call->db, *kind, found + strlen(marker), err) &&
                   db_read_tags(call->db, job->id, ret_tags, err);
        }
    }
    return error_set(err, ERROR_INVALID, "ResourceArn must be that of a job");
}

static bool list_tags(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    json_t *tags;
    if (!load_tags(call, &job, &tags, err)) {
        return false;
    }
    json_object_set_new(call->output, "Tags", tags);
    return true;
}

static void drop_tag(json_t *tags, const char *key)
{
    for (size_t i = json_array_size(tags); i-- > 0;) {
        if (str_eq(json_get_str(json_array_get(tags, i), "Key"), key)) {
            json_array_remove(tags, i);
        }
    }
}

static bool tags_valid(json_t *tags, struct error *err)
{
    SCOPED_JSON json_t *request = json_pack("{sO?}", "Tags", tags);
    return request_validate(request, err);
}

static bool change_tags(const struct call *call, const json_t *added, const json_t *dropped_keys,
                        struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED_JSON json_t *tags = NULL;
    pthread_mutex_lock(&tags_lock);
    bool ok = load_tags(call, &job, &tags, err);
    for (size_t i = 0; ok && i < json_array_size(dropped_keys); i++) {
        drop_tag(tags, json_string_value(json_array_get(dropped_keys, i)));
    }
    for (size_t i = 0; ok && i < json_array_size(added); i++) {
        drop_tag(tags, json_get_str(json_array_get(added, i), "Key"));
        json_array_append(tags, json_array_get(added, i));
    }
    ok = ok && tags_valid(tags, err) && db_write_tags(call->db, job.id, tags, err);
    pthread_mutex_unlock(&tags_lock);
    return ok;
}

static bool add_tags(const struct call *call, struct error *err)
{
    json_t *added = json_object_get(call->input, "Tags");
    json_object_set(call->output, "Tags", added);
    return tags_valid(added, err) && change_tags(call, added, NULL, err);
}

static bool delete_tags(const struct call *call, struct error *err)
{
    const json_t *keys = json_object_get(call->input, "TagKeys");
    bool valid = json_array_size(keys) >= 1 && json_array_size(keys) <= MAX_TAG_KEYS;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        valid &= json_is_string(json_array_get(keys, i));
    }
    return (valid || error_set(err, ERROR_INVALID, "TagKeys must be a list of 1 to %d strings",
                               MAX_TAG_KEYS)) &&
           change_tags(call, NULL, keys, err);
}

static void answer(struct exchange *exchange)
{
    static const struct operation operations[] = {
        {"CreateTrainingJob", create_job, &job_kind_training},
        {"DescribeTrainingJob", describe, &job_kind_training},
        {"ListTrainingJobs", list_jobs, &job_kind_training},
        {"StopTrainingJob", stop, &job_kind_training},
        {"DeleteTrainingJob", delete_job, &job_kind_training},
        {"CreateProcessingJob", create_job, &job_kind_processing},
        {"DescribeProcessingJob", describe, &job_kind_processing},
        {"ListProcessingJobs", list_jobs, &job_kind_processing},
        {"StopProcessingJob", stop, &job_kind_processing},
        {"DeleteProcessingJob", delete_job, &job_kind_processing},
        {"CreateHyperParameterTuningJob", create_job, &job_kind_tuning},
        {"DescribeHyperParameterTuningJob", describe, &job_kind_tuning},
        {"ListHyperParameterTuningJobs", list_jobs, &job_kind_tuning},
        {"StopHyperParameterTuningJob", stop, &job_kind_tuning},
        {"DeleteHyperParameterTuningJob", delete_job, &job_kind_tuning},
        {"ListTrainingJobsForHyperParameterTuningJob", .run = list_trials},
        {"ListTags", .run = list_tags},
        {"AddTags", .run = add_tags},
        {"DeleteTags", .run = delete_tags},
        {0},
    };
    /* The AWS CLI's waiter gives up on a missing job only if that is a ValidationException. */
    static const struct json_api api = {
        &service_sagemaker,    "SageMaker.",          operations,
        "ValidationException", "ValidationException", "ResourceInUse"};
    json_protocol_answer(exchange, &api);
}

const struct service service_sagemaker = {"sagemaker", .answer = answer,
                                          .refuse = json_protocol_refuse};
