/* Starts the steps that are due, and follows their jobs. */
#include <string.h>

#include "base/str.h"
#include "job/record/job.h"
#include "job/status/describe.h"
#include "observe/failure/diagnoser.h"
#include "pipeline/expression.h"
#include "pipeline/policy.h"
#include "server/pipelines/execution.h"
#include "server/sagemaker/jobs.h"
#include "server/sagemaker/models.h"
#include "server/sagemaker/packages.h"
#include "spec/request.h"

static bool has_status(const json_t *state, const char *status)
{
    return str_eq(json_get_str(state, STEP_STATUS), status);
}

static bool is_stopping(const struct execution *execution)
{
    return str_eq(json_get_str(execution->record, EXECUTION_STATUS), "Stopping");
}

static void end_step(json_t *state, const char *status, const char *reason)
{
    json_set_str(state, STEP_STATUS, status);
    json_set_str(state, "FailureReason", reason);
    json_object_set_new(state, "EndTime", describe_time(clock_wall_ms()));
}

static void set_metadata(json_t *state, const struct step *step, const char *key, const char *text)
{
    json_set_str(json_ensure_object(json_ensure_object(state, "Metadata"), step->label), key, text);
}

/* `exception` is NULL for a failure that no policy covers. */
static void fail_or_retry(json_t *state, const struct step *step, const char *exception,
                          const char *reason)
{
    int64_t now_ms = clock_wall_ms();
    int64_t attempts = json_get_int(state, "AttemptCount", 1);
    int64_t pause_ms = exception ? policy_retry_ms(step->json, exception, attempts,
                                                   now_ms - json_get_ms(state, "StartTime"))
                                 : NEVER_MS;
    if (pause_ms == NEVER_MS) {
        end_step(state, "Failed", reason);
        return;
    }
    json_set_str(state, STEP_STATUS, "Starting");
    json_set_str(state, "FailureReason", reason);
    json_set_int(state, "AttemptCount", attempts + 1);
    request_set(state, STEP_RETRY_AT, json_integer(now_ms + pause_ms));
}

static bool is_reusable(const struct execution *execution, const struct step *step,
                        const json_t *earlier, const char *key)
{
    SCOPED(job_done) struct job job = {0};
    struct error removed;
    return has_status(earlier, "Succeeded") &&
           str_eq(request_get_str(earlier, STEP_CACHE_KEY), key) &&
           clock_wall_ms() - json_get_ms(earlier, "EndTime") < policy_cache_ms(step->json) &&
           job_find(&job, execution->db, request_get_str(earlier, STEP_MADE) ?: "", &removed) &&
           job.spec->kind == step->kind;
}

/* A step that was itself a hit has no key, so the age is always that of the job. */
static bool take_from_cache(const struct execution *execution, const struct step *step,
                            json_t *state, const char *key)
{
    SCOPED(freep) char *prefix = xstrndup(execution->name, strcspn(execution->name, "/") + 1);
    SCOPED(strv_done) struct strv names = {0};
    struct error a_miss;
    catalog_names(execution->db, resource_execution.stored, prefix, &names, &a_miss);
    VEC_EACH(name, &names) {
        SCOPED_JSON json_t *other = NULL;
        resources_read(execution->db, &resource_execution, *name, &other, &a_miss);
        const json_t *earlier = json_object_get(request_get(other, EXECUTION_STEPS), step->name);
        if (is_reusable(execution, step, earlier, key)) {
            request_carry(state, "Metadata", earlier, "Metadata");
            request_carry(state, STEP_MADE, earlier, STEP_MADE);
            request_carry(state, "CacheHitResult.SourcePipelineExecutionArn", other,
                          "PipelineExecutionArn");
            end_step(state, "Succeeded", NULL);
            return true;
        }
    }
    return false;
}

static bool start_job(const struct execution *execution, const struct step *step, json_t *state,
                      json_t *arguments, struct error *err)
{
    SCOPED(freep) char *key = policy_cache_key(arguments);
    SCOPED(freep) char *name = execution_name_for(execution, step);
    SCOPED(job_done) struct job job = {0};
    SCOPED_JSON json_t *answer = NULL;
    bool is_there = job_find(&job, execution->db, name, err);
    if (!is_there && policy_cache_ms(step->json) > 0 &&
        take_from_cache(execution, step, state, key)) {
        return true;
    }
    json_set_str(arguments, job_kind_word(step->kind, "JobName").text, name);
    if (!is_there && !execution_call(execution, (struct operation){.run = jobs_create, step->kind},
                                     json_incref(arguments), &answer, err)) {
        return false;
    }
    SCOPED(freep) char *arn = job_kind_arn(step->kind, name);
    set_metadata(state, step, "Arn", arn);
    request_set(state, STEP_MADE, json_string(name));
    request_set(state, STEP_CACHE_KEY, json_string(key));
    json_set_str(state, STEP_STATUS, "Executing");
    json_set_str(state, "FailureReason", NULL);
    return true;
}

static bool make_model(const struct execution *execution, const struct step *step, json_t *state,
                       json_t *arguments, struct error *err)
{
    bool is_package = step->type == STEP_REGISTER;
    const struct operation operation = {.run = is_package ? packages_create : models_create,
                                        .type = is_package ? &resource_package : &resource_model};
    SCOPED(freep) char *name = execution_name_for(execution, step);
    SCOPED_JSON json_t *answer = NULL;
    json_set_str(arguments, is_package ? "ClientToken" : "ModelName", name);
    bool is_there =
        !is_package && resources_read(execution->db, &resource_model, name, &answer, err);
    if (!is_there && !execution_call(execution, operation, json_incref(arguments), &answer, err)) {
        return false;
    }
    const char *arn = json_get_str(answer, is_package ? "ModelPackageArn" : "ModelArn");
    set_metadata(state, step, "Arn", arn);
    request_set(state, STEP_MADE, json_string(resources_name_in(arn, operation.type->arn_type)));
    end_step(state, "Succeeded", NULL);
    return true;
}

static bool start_step(const struct execution *execution, const struct step *step, json_t *state,
                       struct error *err)
{
    const char *part = step->type == STEP_CONDITION ? "Arguments.Conditions" : "Arguments";
    SCOPED_JSON json_t *arguments = NULL;
    if (!execution_resolve(execution, step, request_get(step->json, part), &arguments, err)) {
        return false;
    }
    bool outcome;
    SCOPED(freep) char *message = NULL;
    switch (step->type) {
    case STEP_JOB:
        return start_job(execution, step, state, arguments, err);
    case STEP_MODEL:
    case STEP_REGISTER:
        return make_model(execution, step, state, arguments, err);
    case STEP_CONDITION:
        if (!expression_all_hold(arguments, &outcome, err)) {
            return false;
        }
        set_metadata(state, step, "Outcome", outcome ? "True" : "False");
        end_step(state, "Succeeded", NULL);
        break;
    case STEP_FAIL:
        request_default(arguments, "ErrorMessage", json_string(""));
        message = expression_text(json_object_get(arguments, "ErrorMessage"));
        set_metadata(state, step, "ErrorMessage", message);
        end_step(state, "Failed", message);
    }
    return true;
}

static void follow_job(const struct execution *execution, const struct step *step, json_t *state)
{
    SCOPED(job_done) struct job job = {0};
    struct error err;
    if (!job_find(&job, execution->db, request_get_str(state, STEP_MADE), &err)) {
        if (err.kind == ERROR_NOT_FOUND) {
            end_step(state, "Failed", "its job has been removed");
        }
        return;
    }
    const char *reason = job.state.failure_reason ?: "";
    if (job.state.status == JOB_COMPLETED) {
        end_step(state, "Succeeded", NULL);
    } else if (job.state.status == JOB_FAILED) {
        bool is_ours = !str_starts(reason, DIAGNOSER_PREFIX) && !str_starts(reason, "ClientError");
        fail_or_retry(state, step, is_ours ? POLICY_JOB_FAULT : NULL, reason);
    } else if (job.state.status == JOB_STOPPED && is_stopping(execution)) {
        end_step(state, "Stopped", NULL);
    } else if (job.state.status == JOB_STOPPED) {
        error_set(&err, ERROR_CANCELLED, "its job was stopped: %s",
                  state_current(&job.state)->message);
        end_step(state, "Failed", err.text);
    } else if (job.state.status == JOB_IN_PROGRESS && is_stopping(execution)) {
        job_send(&job, COMMAND_STOP, &err); /* else it is sent in the next round */
    }
}

static bool is_due(const struct execution *execution, const struct step *step)
{
    const json_t *state = execution_state_of(execution, step->name);
    if (state) {
        return has_status(state, "Starting") &&
               json_integer_value(request_get(state, STEP_RETRY_AT)) <= clock_wall_ms();
    }
    VEC_EACH(need, &step->needs) {
        if (!has_status(execution_state_of(execution, *need), "Succeeded")) {
            return false;
        }
    }
    return !step->condition ||
           str_eq(request_get_str(execution_state_of(execution, step->condition),
                                  "Metadata.Condition.Outcome"),
                  step->branch ? "True" : "False");
}

static size_t count_steps(const struct execution *execution, const char *status)
{
    size_t count = 0;
    VEC_EACH(step, &execution->definition.steps) {
        count += has_status(execution_state_of(execution, step->name), status);
    }
    return count;
}

static bool is_winding_up(const struct execution *execution)
{
    return is_stopping(execution) || count_steps(execution, "Failed") > 0;
}

/* Whether it has taken up a step. */
static bool start_one(const struct execution *execution)
{
    int64_t most = json_get_int(json_object_get(execution->record, "ParallelismConfiguration"),
                                "MaxParallelExecutionSteps", INT32_MAX);
    if (is_winding_up(execution) || (int64_t)count_steps(execution, "Executing") >= most) {
        return false;
    }
    VEC_EACH(step, &execution->definition.steps) {
        if (!is_due(execution, step)) {
            continue;
        }
        json_t *state =
            json_ensure_object(request_get(execution->record, EXECUTION_STEPS), step->name);
        json_set_str(state, "StepName", step->name);
        request_carry(state, "StepDisplayName", step->json, "DisplayName");
        request_carry(state, "StepDescription", step->json, "Description");
        request_default(state, "StartTime", describe_time(clock_wall_ms()));
        request_default(state, "AttemptCount", json_integer(1));
        request_default(state, "Metadata", json_object());
        struct error err;
        if (!start_step(execution, step, state, &err)) {
            bool may_pass = err.kind == ERROR_SYSTEM || err.kind == ERROR_TRANSIENT;
            fail_or_retry(state, step, may_pass ? POLICY_SERVICE_FAULT : NULL, err.text);
        }
        return true;
    }
    return false;
}

static void conclude(const struct execution *execution)
{
    const char *status = is_stopping(execution) ? "Stopped" : "Succeeded";
    const char *name;
    json_t *state;
    json_object_foreach(request_get(execution->record, EXECUTION_STEPS), name, state) {
        if (has_status(state, "Starting")) {
            end_step(state, "Stopped", json_get_str(state, "FailureReason"));
        }
        if (has_status(state, "Failed") && str_eq(status, "Succeeded")) {
            status = "Failed";
            json_object_set_new(
                execution->record, "FailureReason",
                json_sprintf("Step %s failed: %s", name, json_get_str(state, "FailureReason")));
        }
    }
    json_set_str(execution->record, EXECUTION_STATUS, status);
    json_object_del(execution->record, CATALOG_BUSY);
}

bool execution_advance(struct execution *execution)
{
    VEC_EACH(step, &execution->definition.steps) {
        json_t *state = execution_state_of(execution, step->name);
        if (has_status(state, "Executing")) {
            follow_job(execution, step, state);
        }
    }
    if (start_one(execution)) {
        return true;
    }
    if (count_steps(execution, "Executing") == 0 &&
        (is_winding_up(execution) || count_steps(execution, "Starting") == 0)) {
        conclude(execution);
    }
    return false;
}
