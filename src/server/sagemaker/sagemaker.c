/* SageMaker's training jobs and their tags. */
#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "job/manage/remove.h"
#include "job/status/describe.h"
#include "server/core/json_protocol.h"
#include "server/sagemaker/create_job.h"
#include "server/sagemaker/list_jobs.h"
#include "spec/request.h"

enum { MAX_TAG_KEYS = 50 };

/* Only the server changes tags, and a home has one server. */
static pthread_mutex_t tags_lock = PTHREAD_MUTEX_INITIALIZER;

static bool create_job(const struct call *call, struct error *err)
{
    SCOPED(freep) char *arn = NULL;
    if (!create_job_submit(call->config, call->db, call->input, &arn, err)) {
        return false;
    }
    json_set_str(call->output, "TrainingJobArn", arn);
    return true;
}

static bool load_named(const struct call *call, struct job *job, struct error *err)
{
    const char *name;
    return call_required(call, "TrainingJobName", &name, err) && job_load(job, call->db, name, err);
}

static void default_to(json_t *answer, const char *path, json_t *value)
{
    if (request_get(answer, path)) {
        json_decref(value);
    } else {
        request_set(answer, path, value);
    }
}

/* SDK v2's attach() raises without any of these, also for a job that `spotter run` started. */
static void add_what_clients_need(json_t *answer, const struct spec *spec)
{
    default_to(answer, "RoleArn", json_string(SERVICE_ROLE));
    default_to(answer, "AlgorithmSpecification.TrainingImage", json_string("local"));
    default_to(answer, "ResourceConfig.InstanceType", json_string("local"));
    default_to(answer, "ResourceConfig.VolumeSizeInGB", json_integer(0));
    default_to(answer, "StoppingCondition.MaxRuntimeInSeconds", json_integer(INT32_MAX));
    default_to(answer, "OutputDataConfig.KmsKeyId", json_string(""));
    default_to(answer, "BillableTimeInSeconds",
               json_integer(json_get_int(answer, "TrainingTimeInSeconds", 1)));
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
    json_object_update_new(call->output, describe_job(&job, clock_wall_ms()));
    add_what_clients_need(call->output, job.spec);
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
    static const char marker[] = ":training-job/";
    const char *arn;
    if (!call_required(call, "ResourceArn", &arn, err)) {
        return false;
    }
    const char *found = strstr(arn, marker);
    if (!found) {
        return error_set(err, ERROR_INVALID, "ResourceArn must be that of a training job");
    }
    return job_load(job, call->db, found + strlen(marker), err) &&
           db_read_tags(call->db, job->id, ret_tags, err);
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
        {"CreateTrainingJob", create_job},
        {"DescribeTrainingJob", describe},
        {"ListTrainingJobs", list_jobs},
        {"StopTrainingJob", stop},
        {"DeleteTrainingJob", delete_job},
        {"ListTags", list_tags},
        {"AddTags", add_tags},
        {"DeleteTags", delete_tags},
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
