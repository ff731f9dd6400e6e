#include "server/pipelines/pipelines.h"

#include <string.h>

#include "base/str.h"
#include "base/uri.h"
#include "pipeline/definition.h"
#include "server/sagemaker/resources.h"
#include "spec/request.h"
#include "store/store.h"

#define DEFINITION "PipelineDefinition"
#define STORE_TIMEOUT_MS (15 * SECOND_MS)

static bool name_valid(const char *name, struct error *err)
{
    return !name[strspn(name, DEFINITION_NAME_CHARACTERS)] ||
           error_set(err, ERROR_INVALID, "'%s' may have only letters, digits, - and _", name);
}

static const struct field location[] = {
    {"Bucket", TEXT(1, 63), REQUIRED},
    {"ObjectKey", TEXT(1, 1024), REQUIRED},
    {"VersionId", REFUSED},
    {0},
};

const struct field pipelines_parallelism[] = {{"MaxParallelExecutionSteps", INT(1, INT32_MAX)},
                                              {0}};

static const struct field pipeline[] = {
    {"PipelineName", TEXT(1, 256), .check = name_valid, REQUIRED},
    {"PipelineDisplayName", TEXT(0, 256)},
    {"PipelineDescription", TEXT(0, 3072)},
    {DEFINITION, TEXT(1, DEFINITION_MAX_BYTES)},
    {DEFINITION "S3Location", OBJECT(location)},
    {"ParallelismConfiguration", OBJECT(pipelines_parallelism)},
    {"ClientRequestToken", TEXT(0, 128)},
    {"RoleArn", TEXT(0, 2048)},
    {"Tags", LIST(50, ECHOED)},
    {0},
};

bool pipelines_read_object(const char *uri, size_t limit, struct buf *out, struct error *err)
{
    SCOPED(uri_done) struct uri parts = {0};
    if (!str_starts(uri, "s3://")) {
        return error_set(err, ERROR_INVALID, "a pipeline reads only what starts with s3://");
    }
    if (!uri_parse(uri, &parts, err)) {
        return false;
    }
    SCOPED(freep) char *bucket = xasprintf("s3://%s", parts.bucket);
    SCOPED(store_freep) struct store *store = NULL;
    struct progress progress;
    progress_init(&progress, STORE_TIMEOUT_MS);
    return store_open(bucket, &store, err) &&
           store_read(store, parts.path, limit, out, &progress, NULL, err);
}

/* Gives what a Create or an Update call says of the pipeline, with the definition as text. */
static bool read_fields(const struct call *call, json_t **ret_fields, struct error *err)
{
    if (!schema_check(&(struct field){OBJECT(pipeline)}, call->input, "", err)) {
        return false;
    }
    SCOPED_JSON json_t *fields = json_deep_copy(call->input);
    const json_t *place = json_object_get(fields, DEFINITION "S3Location");
    if (place) {
        SCOPED(buf_done) struct buf text = {0};
        SCOPED(freep)
        char *uri = xasprintf("s3://%s/%s", json_get_str(place, "Bucket"),
                              json_get_str(place, "ObjectKey"));
        if (!pipelines_read_object(uri, DEFINITION_MAX_BYTES, &text, err)) {
            return false;
        }
        json_set_str(fields, DEFINITION, buf_str(&text));
    }
    json_object_del(fields, DEFINITION "S3Location");
    json_object_del(fields, "ClientRequestToken");
    const char *text = json_get_str(fields, DEFINITION);
    SCOPED(definition_done) struct definition definition = {0};
    if (text && !definition_read(&definition, text, err)) {
        return false;
    }
    *ret_fields = TAKE(fields);
    return true;
}

bool pipelines_create(const struct call *call, struct error *err)
{
    SCOPED_JSON json_t *record = NULL;
    if (!read_fields(call, &record, err)) {
        return false;
    }
    json_set_str(record, "PipelineStatus", "Active");
    return (json_get_str(record, DEFINITION) ||
            error_set(err, ERROR_INVALID, DEFINITION " is required")) &&
           resources_add_named(call, record, err);
}

bool pipelines_update(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *fields = NULL;
    SCOPED_JSON json_t *record = NULL;
    if (!read_fields(call, &fields, err)) {
        return false;
    }
    SCOPED(resources_unlock) int held = resources_lock();
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    json_object_del(fields, "Tags");
    json_object_update(record, fields);
    resources_answer_arn(call, record);
    return resources_write(call->db, call->type, name, record, err);
}

bool pipelines_delete(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    SCOPED(strv_done) struct strv running = {0};
    SCOPED(strv_done) struct strv executions = {0};
    SCOPED(resources_unlock) int held = resources_lock();
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    SCOPED(freep) char *prefix = xasprintf("%s/", name);
    bool ok = catalog_busy(call->db, resource_execution.stored, &running, err) &&
              catalog_names(call->db, resource_execution.stored, prefix, &executions, err);
    VEC_EACH(execution, &running) {
        ok =
            ok && (!str_starts(*execution, prefix) ||
                   error_set(err, ERROR_INVALID, "%s is still running; stop it first", *execution));
    }
    VEC_EACH(execution, &executions) {
        ok = ok && catalog_delete(call->db, resource_execution.stored, *execution, err);
    }
    return ok && resources_delete(call, err);
}
