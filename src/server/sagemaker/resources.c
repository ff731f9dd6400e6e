#include "server/sagemaker/resources.h"

#include <pthread.h>
#include <string.h>

#include "base/str.h"
#include "job/status/describe.h"
#include "spec/request.h"

enum { DEFAULT_RESULTS = 10, MAX_RESULTS = 100 };

const struct resource_type resource_model = {
    "Model", "model", "model", "model", "ModelName", .list = "Models", .summary = "",
};

const struct resource_type resource_endpoint_config = {
    "EndpointConfig",     "endpoint configuration",  "endpoint-config", "endpoint-config",
    "EndpointConfigName", .list = "EndpointConfigs", .summary = "",
};

const struct resource_type resource_endpoint = {
    "Endpoint",     "endpoint",          "endpoint",    "endpoint",
    "EndpointName", .list = "Endpoints", .summary = "", .status = "EndpointStatus",
};

const struct resource_type resource_package_group = {
    "ModelPackageGroup",
    "model package group",
    "package-group",
    "model-package-group",
    "ModelPackageGroupName",
    .list = "ModelPackageGroupSummaryList",
    .summary = "ModelPackageGroupDescription",
    .status = "ModelPackageGroupStatus",
};

const struct resource_type resource_package = {
    "ModelPackage",
    "model package",
    "package",
    "model-package",
    "ModelPackageName",
    .parent = "ModelPackageGroupName",
    .list = "ModelPackageSummaryList",
    .summary = "ModelPackageGroupName ModelPackageVersion ModelPackageDescription "
               "ModelApprovalStatus",
    .status = "ModelPackageStatus",
};

const struct resource_type resource_pipeline = {
    "Pipeline",
    "pipeline",
    "pipeline",
    "pipeline",
    "PipelineName",
    .list = "PipelineSummaries",
    .summary = "PipelineDisplayName PipelineDescription RoleArn",
};

const struct resource_type resource_execution = {
    "PipelineExecution",
    "pipeline execution",
    "execution",
    "pipeline",
    "PipelineExecutionArn",
    .parent = "PipelineName",
    .list = "PipelineExecutionSummaries",
    .summary = "StartTime PipelineExecutionDisplayName PipelineExecutionDescription",
    .status = "PipelineExecutionStatus",
};

const struct resource_type *const resource_types[] = {
    &resource_model,
    &resource_endpoint_config,
    &resource_endpoint,
    &resource_package_group,
    &resource_package,
    &resource_pipeline,
    NULL,
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int resources_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void resources_unlock(const int *held)
{
    (void)held;
    pthread_mutex_unlock(&lock);
}

static struct job_kind_word word(const struct resource_type *type, const char *ending)
{
    return job_kind_word(&(struct job_kind){.noun = type->noun}, ending);
}

char *resources_arn(const struct resource_type *type, const char *name)
{
    return job_kind_arn(&(struct job_kind){.arn_type = type->arn_type}, name);
}

const char *resources_name_in(const char *arn, const char *arn_type)
{
    const char *colon = strrchr(arn, ':');
    return str_after((colon ? str_after(colon + 1, arn_type) : NULL) ?: "", "/");
}

bool resources_add(struct db *db, const struct resource_type *type, const char *name,
                   json_t *record, struct error *err)
{
    SCOPED(freep) char *arn = resources_arn(type, name);
    SCOPED_JSON json_t *tags = json_pack("{sO*}", "Tags", json_object_get(record, "Tags"));
    json_set_str(record, word(type, "Arn").text, arn);
    json_object_set_new(record, "CreationTime", describe_time(clock_wall_ms()));
    request_carry(record, "LastModifiedTime", record, "CreationTime");
    /* The SDKs look for either phrase, in a ValidationException. */
    return request_validate(tags, err) &&
           (catalog_add(db, type->stored, name, record, err) ||
            (err->kind == ERROR_CONFLICT &&
             error_set(err, ERROR_INVALID,
                       "Cannot create already existing %s \"%s\": one of that name already exists",
                       type->words, name)));
}

bool resources_read(struct db *db, const struct resource_type *type, const char *name,
                    json_t **ret_record, struct error *err)
{
    return catalog_read(db, type->stored, name, ret_record, err) ||
           (err->kind == ERROR_NOT_FOUND &&
            error_set(err, ERROR_NOT_FOUND, "Could not find %s \"%s\".", type->words, name));
}

bool resources_write(struct db *db, const struct resource_type *type, const char *name,
                     json_t *record, struct error *err)
{
    json_object_set_new(record, "LastModifiedTime", describe_time(clock_wall_ms()));
    return catalog_write(db, type->stored, name, record, err);
}

bool resources_load(const struct call *call, const char **ret_name, json_t **ret_record,
                    struct error *err)
{
    const char *given;
    if (!call_required(call, call->type->key, &given, err)) {
        return false;
    }
    *ret_name = resources_name_in(given, call->type->arn_type) ?: given;
    return resources_read(call->db, call->type, *ret_name, ret_record, err);
}

void resources_answer_arn(const struct call *call, const json_t *record)
{
    struct job_kind_word field = word(call->type, "Arn");
    request_carry(call->output, field.text, record, field.text);
}

bool resources_add_named(const struct call *call, json_t *record, struct error *err)
{
    if (!resources_add(call->db, call->type, json_get_str(record, call->type->key), record, err)) {
        return false;
    }
    resources_answer_arn(call, record);
    return true;
}

bool resources_describe(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    json_object_del(record, "Tags");
    json_object_del(record, RESOURCE_OWN);
    json_object_del(record, CATALOG_BUSY);
    json_object_update(call->output, record);
    return true;
}

bool resources_delete(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED_JSON json_t *record = NULL;
    if (!resources_load(call, &name, &record, err)) {
        return false;
    }
    resources_answer_arn(call, record);
    return catalog_delete(call->db, call->type->stored, name, err);
}

static bool matches(const struct call *call, const char *name, const json_t *record)
{
    static const char *const bounds[][3] = {
        {"CreationTime", "CreationTimeAfter", "CreationTimeBefore"},
        {"CreationTime", "CreatedAfter", "CreatedBefore"},
        {"LastModifiedTime", "LastModifiedTimeAfter", "LastModifiedTimeBefore"},
    };
    for (size_t i = 0; i < ARRAY_LEN(bounds); i++) {
        double time = json_number_value(json_object_get(record, bounds[i][0]));
        const json_t *low = json_object_get(call->input, bounds[i][1]);
        const json_t *high = json_object_get(call->input, bounds[i][2]);
        if ((low && time <= json_number_value(low)) || (high && time >= json_number_value(high))) {
            return false;
        }
    }
    const char *status = json_get_str(call->input, "StatusEquals");
    const char *approval = json_get_str(call->input, "ModelApprovalStatus");
    return strstr(name, json_get_str(call->input, "NameContains") ?: "") &&
           (!status || str_eq(status, json_get_str(record, call->type->status ?: ""))) &&
           (!approval || str_eq(approval, json_get_str(record, "ModelApprovalStatus")));
}

static json_t *summarise(const struct resource_type *type, const json_t *record)
{
    SCOPED(strv_done) struct strv fields = {0};
    strv_split(&fields, type->summary, " ");
    strv_split(&fields, "CreationTime LastModifiedTime", " ");
    strv_add(&fields, word(type, "Name").text);
    strv_add(&fields, word(type, "Arn").text);
    strv_add(&fields, type->status ?: type->key);
    json_t *summary = json_object();
    VEC_EACH(field, &fields) {
        request_carry(summary, *field, record, *field);
    }
    return summary;
}

/* In the order that the call asks for. */
static bool find_names(const struct call *call, struct strv *names, struct error *err)
{
    const char *parent = call->type->parent ? json_get_str(call->input, call->type->parent) : NULL;
    const char *slash = parent ? strrchr(parent, '/') : NULL; /* of an ARN */
    SCOPED(freep)
    char *prefix = parent ? xasprintf("%s/", slash ? slash + 1 : parent)
                          : xstrdup(json_get_str(call->input, "PipelineNamePrefix") ?: "");
    const char *order = "Descending";
    if (!call_choice(call, "SortOrder", "Ascending, Descending", &order, err) ||
        !catalog_names(call->db, call->type->stored, prefix, names, err)) {
        return false;
    }
    bool by_name = str_eq(json_get_str(call->input, "SortBy"), "Name");
    if (by_name) {
        strv_sort(names);
    }
    for (size_t i = 0; by_name != str_eq(order, "Ascending") && i < names->len / 2; i++) {
        names->items[i] = TAKE_AND_SET(names->items[names->len - 1 - i], names->items[i]);
    }
    return true;
}

/* The token is the name that comes next, so that deleting what has been listed skips nothing. */
bool resources_list(const struct call *call, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    int64_t limit = DEFAULT_RESULTS;
    const char *token = "";
    if (!call_int(call, "MaxResults", 1, MAX_RESULTS, &limit, err) ||
        !call_text(call, "NextToken", &token, err) || !find_names(call, &names, err)) {
        return false;
    }
    if (*token && !strv_has(&names, token)) {
        return error_set(err, ERROR_INVALID, "NextToken is out of date; list from the start");
    }
    json_t *page = json_array();
    json_object_set_new(call->output, call->type->list, page);
    bool has_begun = !*token;
    VEC_EACH(name, &names) {
        SCOPED_JSON json_t *record = NULL;
        struct error gone;
        has_begun |= str_eq(*name, token);
        if (!has_begun || !resources_read(call->db, call->type, *name, &record, &gone) ||
            !matches(call, *name, record)) {
            continue;
        }
        if (json_array_size(page) == (size_t)limit) {
            json_set_str(call->output, "NextToken", *name);
            break;
        }
        json_array_append_new(page, summarise(call->type, record));
    }
    return true;
}
