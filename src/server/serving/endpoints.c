#include "server/serving/endpoints.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "server/sagemaker/create_job.h"
#include "server/sagemaker/models.h"
#include "server/sagemaker/resources.h"
#include "server/serving/routes.h"
#include "spec/request.h"

#define STATUS "EndpointStatus"
#define JOB RESOURCE_OWN ".Job"
#define NEXT RESOURCE_OWN ".Next"
#define RETIRED RESOURCE_OWN ".Retired"
#define RESTARTS RESOURCE_OWN ".Restarts" /* the times of the recent ones */

#define RESTART_SPAN_MS (10 * MINUTE_MS)

enum { RESTARTS_MAX = 5 };

struct endpoint {
    const struct server_config *config;
    struct db *db;
    const char *name;
    json_t *record;
};

static bool has_status(const json_t *record, const char *status)
{
    return str_eq(json_get_str(record, STATUS), status);
}

/* The endpoint's own name if no job has it, else that with a number. */
static char *name_for_job(struct db *db, const char *endpoint)
{
    for (int number = 1;; number++) {
        SCOPED(freep) char *name = request_name_numbered(endpoint, number);
        SCOPED(spec_freep) struct spec *taken = NULL;
        struct error absent;
        if (!db_find(db, name, &(int64_t){0}, &taken, &absent)) {
            return TAKE(name);
        }
    }
}

/* A job that has been removed is not found, even if another has taken its name. */
static bool find_job(const struct endpoint *endpoint, const char *name, struct job *job,
                     struct error *err)
{
    return job_find(job, endpoint->db, name, err) &&
           (str_eq(json_get_str(job->spec->own_request, "EndpointName"), endpoint->name) ||
            error_set(err, ERROR_NOT_FOUND, "the job has been removed"));
}

static void retire(json_t *record, const char *field)
{
    request_default(record, RETIRED, json_array());
    json_array_append(request_get(record, RETIRED), request_get(record, field));
    request_set(record, field, NULL);
}

static void set_status(json_t *record, const char *status, const char *reason)
{
    json_set_str(record, STATUS, status);
    json_set_str(record, "FailureReason", reason);
}

static bool is_ready(const struct job *job)
{
    SCOPED(freep) char *door = routes_door_of(job);
    return job->state.status == JOB_IN_PROGRESS && fs_exists(door);
}

static void promote(json_t *record, const struct job *next)
{
    const json_t *request = next->spec->own_request;
    retire(record, JOB);
    request_set(record, JOB, json_string(next->spec->name));
    request_set(record, NEXT, NULL);
    request_carry(record, "EndpointConfigName", request, "EndpointConfigName");
    json_object_set_new(record, "ProductionVariants",
                        json_pack("[{sO? si si sf sf}]", "VariantName",
                                  request_get(request, "Variant.VariantName"),
                                  "CurrentInstanceCount", 1, "DesiredInstanceCount", 1,
                                  "CurrentWeight", 1.0, "DesiredWeight", 1.0));
    set_status(record, "InService", NULL);
}

static bool look_at_next(const struct endpoint *endpoint, struct error *err)
{
    json_t *record = endpoint->record;
    const char *name = request_get_str(record, NEXT);
    SCOPED(job_done) struct job next = {0};
    if (!name) {
        return true;
    }
    bool is_there = find_job(endpoint, name, &next, err);
    if (!is_there && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    if (is_there && is_ready(&next)) {
        promote(record, &next);
    } else if (!is_there || state_has_ended(&next.state)) {
        /* After an update that has failed, the model that was there goes on answering. */
        set_status(record, request_get(record, JOB) ? "InService" : "Failed",
                   next.state.failure_reason ?: "the endpoint's job was stopped as it started");
        request_set(record, NEXT, NULL);
    }
    return true;
}

static bool may_restart(json_t *record)
{
    int64_t now_ms = clock_wall_ms();
    request_default(record, RESTARTS, json_array());
    json_t *times = request_get(record, RESTARTS);
    while (json_array_size(times) > 0 &&
           json_integer_value(json_array_get(times, 0)) < now_ms - RESTART_SPAN_MS) {
        json_array_remove(times, 0);
    }
    json_array_append_new(times, json_integer(now_ms));
    return json_array_size(times) <= RESTARTS_MAX;
}

static void restart(const struct endpoint *endpoint, const struct job *failed)
{
    const char *cause = failed->state.failure_reason ?: "";
    SCOPED(freep) char *name = name_for_job(endpoint->db, endpoint->name);
    struct error err;
    if (!may_restart(endpoint->record)) {
        error_set(&err, ERROR_SYSTEM, "%s; it has been restarted %d times within minutes", cause,
                  RESTARTS_MAX);
    } else if (create_job_again(endpoint->config, failed, name, &err)) {
        log_warning("restarting the endpoint %s as %s, after: %s", endpoint->name, name, cause);
        request_set(endpoint->record, NEXT, json_string(name));
        set_status(endpoint->record, "SystemUpdating", NULL);
        return;
    } else {
        error_wrap(&err, "%s; then the restart failed", cause);
    }
    set_status(endpoint->record, "Failed", err.text);
}

static bool look_at_job(const struct endpoint *endpoint, struct error *err)
{
    json_t *record = endpoint->record;
    const char *name = request_get_str(record, JOB);
    SCOPED(job_done) struct job job = {0};
    bool is_there = name && find_job(endpoint, name, &job, err);
    if (name && !is_there && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    bool runs = is_there && !state_has_ended(&job.state);
    routes_set(endpoint->name, runs ? &job : NULL);
    if (!name || runs || request_get(record, NEXT)) {
        return true;
    }
    request_set(record, JOB, NULL);
    if (is_there && job.state.status == JOB_FAILED) {
        restart(endpoint, &job);
    } else {
        set_status(record, "OutOfService", "the endpoint's job has been stopped");
    }
    return true;
}

static bool stop_retired(const struct endpoint *endpoint, struct error *err)
{
    json_t *retired = request_get(endpoint->record, RETIRED);
    for (size_t i = json_array_size(retired); i-- > 0;) {
        const char *name = json_string_value(json_array_get(retired, i));
        SCOPED(job_done) struct job job = {0};
        if (!routes_is_idle(name)) {
            continue;
        }
        if (!(find_job(endpoint, name, &job, err) ? job_send(&job, COMMAND_STOP, err)
                                                  : err->kind == ERROR_NOT_FOUND)) {
            return false;
        }
        json_array_remove(retired, i);
    }
    return true;
}

/* The record is saved before a job is stopped, so that a new server never goes back to that one. */
static bool save(const struct endpoint *endpoint, json_t **saved, struct error *err)
{
    json_t *record = endpoint->record;
    bool is_busy = request_get(record, JOB) || request_get(record, NEXT) ||
                   json_array_size(request_get(record, RETIRED)) > 0;
    json_object_set_new(record, CATALOG_BUSY, json_boolean(is_busy));
    if (!is_busy && has_status(record, "Deleting")) {
        return catalog_delete(endpoint->db, resource_endpoint.stored, endpoint->name, err);
    }
    if (json_equal(record, *saved)) {
        return true;
    }
    bool ok = resources_write(endpoint->db, &resource_endpoint, endpoint->name, record, err);
    json_decref(TAKE_AND_SET(*saved, json_deep_copy(record)));
    return ok;
}

/* `saved` is the record as the database has it, or NULL. */
static bool settle(const struct endpoint *endpoint, const json_t *saved, struct error *err)
{
    SCOPED_JSON json_t *last = json_deep_copy(saved);
    return look_at_next(endpoint, err) && look_at_job(endpoint, err) &&
           save(endpoint, &last, err) && stop_retired(endpoint, err) && save(endpoint, &last, err);
}

bool endpoints_settle(const struct server_config *config, struct db *db, const char *name,
                      json_t **ret_record, struct error *err)
{
    SCOPED(resources_unlock) int held = resources_lock();
    return resources_read(db, &resource_endpoint, name, ret_record, err) &&
           settle(&(struct endpoint){config, db, name, *ret_record}, *ret_record, err);
}

void endpoints_tend(const struct server_config *config, struct db *db)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error told_to_the_next_caller;
    catalog_busy(db, resource_endpoint.stored, &names, &told_to_the_next_caller);
    VEC_EACH(name, &names) {
        SCOPED_JSON json_t *record = NULL;
        endpoints_settle(config, db, *name, &record, &told_to_the_next_caller);
    }
}

static bool load(const struct call *call, const char **ret_name, json_t **ret_record,
                 struct error *err)
{
    return call_required(call, resource_endpoint.key, ret_name, err) &&
           endpoints_settle(call->config, call->db, *ret_name, ret_record, err);
}

/* The job has its own copies of the configuration and the model, which clients delete first. */
static bool start_next(const struct call *call, const char *name, json_t *record, struct error *err)
{
    const char *config_name;
    SCOPED_JSON json_t *config = NULL;
    if (!call_required(call, resource_endpoint_config.key, &config_name, err) ||
        !resources_read(call->db, &resource_endpoint_config, config_name, &config, err)) {
        return false;
    }
    json_t *variant = json_array_get(json_object_get(config, "ProductionVariants"), 0);
    SCOPED(freep) char *job_name = name_for_job(call->db, name);
    SCOPED_JSON json_t *request =
        json_pack("{ss ss ss sO}", "EndpointJobName", job_name, "EndpointName", name,
                  "EndpointConfigName", config_name, "Variant", variant);
    request_set(record, NEXT, json_string(job_name));
    return models_attach(call->db, variant, request, err) &&
           create_job_submit(call->config, call->db, &job_kind_endpoint, request, err);
}

static json_t *new_record(const char *name, const char *config_name)
{
    return json_pack("{ss ss* ss sb}", "EndpointName", name, "EndpointConfigName", config_name,
                     STATUS, "Creating", CATALOG_BUSY, true);
}

bool endpoints_create(const struct call *call, struct error *err)
{
    const char *name;
    if (!call_required(call, resource_endpoint.key, &name, err) || !request_name_valid(name, err)) {
        return false;
    }
    SCOPED_JSON json_t *record = new_record(name, json_get_str(call->input, "EndpointConfigName"));
    request_carry(record, "Tags", call->input, "Tags");
    /* Should the server die before the job is there, the record says that it never started. */
    SCOPED(resources_unlock) int held = resources_lock();
    SCOPED(freep) char *job_name = name_for_job(call->db, name);
    request_set(record, NEXT, json_string(job_name));
    if (!resources_add_named(call, record, err)) {
        return false;
    }
    if (!start_next(call, name, record, err)) {
        catalog_delete(call->db, resource_endpoint.stored, name, &(struct error){0});
        return false;
    }
    return resources_write(call->db, call->type, name, record, err);
}

bool endpoints_describe(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    return load(call, &name, &record, err) && resources_describe(call, err);
}

bool endpoints_update(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    SCOPED(resources_unlock) int held = resources_lock();
    if (!load(call, &name, &record, err)) {
        return false;
    }
    if (request_get(record, NEXT) || has_status(record, "Deleting")) {
        return error_set(err, ERROR_INVALID, "Cannot update in-progress endpoint \"%s\": it is %s",
                         name, json_get_str(record, STATUS));
    }
    set_status(record, "Updating", NULL);
    request_set(record, RESTARTS, NULL);
    resources_answer_arn(call, record);
    return start_next(call, name, record, err) &&
           settle(&(struct endpoint){call->config, call->db, name, record}, NULL, err);
}

bool endpoints_delete(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    SCOPED(resources_unlock) int held = resources_lock();
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    retire(record, JOB);
    retire(record, NEXT);
    set_status(record, "Deleting", NULL);
    return settle(&(struct endpoint){call->config, call->db, name, record}, NULL, err);
}

/* The server leaves a record alone once none of its jobs runs, so this needs no lock. */
bool endpoints_reserve(struct db *db, const char *name, char **ret_job_name, struct error *err)
{
    SCOPED_JSON json_t *record = NULL;
    if (!request_name_valid(name, err) ||
        (!resources_read(db, &resource_endpoint, name, &record, err) &&
         err->kind != ERROR_NOT_FOUND)) {
        return false;
    }
    const char *in_use = request_get_str(record, NEXT) ?: request_get_str(record, JOB);
    SCOPED(job_done) struct job job = {0};
    if (in_use && find_job(&(struct endpoint){NULL, db, name, record}, in_use, &job, err) &&
        !state_has_ended(&job.state)) {
        return error_set(err, ERROR_INVALID,
                         "the endpoint %s is in use; choose another --name, or end it with "
                         "'spotter stop %s'",
                         name, in_use);
    }
    *ret_job_name = name_for_job(db, name);
    return catalog_delete(db, resource_endpoint.stored, name, err);
}

bool endpoints_adopt(const struct job *job, struct error *err)
{
    const char *name = json_get_str(job->spec->own_request, "EndpointName");
    SCOPED_JSON json_t *record = new_record(name, name);
    request_set(record, NEXT, json_string(job->spec->name));
    return resources_add(job->db, &resource_endpoint, name, record, err);
}
