#include "server/sagemaker/models.h"

#include "base/str.h"
#include "server/sagemaker/resources.h"
#include "spec/model.h"
#include "spec/request.h"

/* The model keeps a copy of the package's container, with its own variables on top. */
static bool unpack_package(struct db *db, json_t *container, struct error *err)
{
    const char *given = json_get_str(container, "ModelPackageName");
    if (!given) {
        return true;
    }
    const char *name = resources_name_in(given, resource_package.arn_type) ?: given;
    SCOPED_JSON json_t *package = NULL;
    if (!resources_read(db, &resource_package, name, &package, err)) {
        return false;
    }
    const char *approval = json_get_str(package, "ModelApprovalStatus");
    if (!str_eq(approval, "Approved")) {
        return error_set(err, ERROR_INVALID,
                         "the model package %s is %s; set its ModelApprovalStatus to Approved",
                         name, approval);
    }
    const json_t *all = request_get(package, "InferenceSpecification.Containers");
    if (json_array_size(all) != 1) {
        return error_set(err, ERROR_INVALID, "the model package %s has %zu containers, and not one",
                         name, json_array_size(all));
    }
    const json_t *own = json_array_get(all, 0);
    request_carry(container, "Image", own, "Image");
    request_carry(container, "ModelDataUrl", own, "ModelDataUrl");
    request_carry(container, "ModelDataSource", own, "ModelDataSource");
    json_object_update_missing(json_ensure_object(container, "Environment"),
                               json_object_get(own, "Environment"));
    return true;
}

bool models_create(const struct call *call, struct error *err)
{
    const struct field shape = {OBJECT(model_fields)};
    SCOPED_JSON json_t *record = json_deep_copy(call->input);
    request_default(record, "ExecutionRoleArn", json_string(SERVICE_ROLE));
    return schema_check(&shape, record, "", err) &&
           unpack_package(call->db, model_container(record), err) &&
           schema_check(&shape, record, "", err) && model_check(record, err) &&
           resources_add_named(call, record, err);
}

bool models_attach(struct db *db, const json_t *naming, json_t *request, struct error *err)
{
    const char *name = json_get_str(naming, "ModelName");
    json_t *model;
    if (!name) {
        return error_set(err, ERROR_INVALID, "ModelName is required, as a string");
    }
    if (!resources_read(db, &resource_model, name, &model, err)) {
        return false;
    }
    json_object_set_new(request, "Model", model);
    return true;
}

bool models_create_config(const struct call *call, struct error *err)
{
    SCOPED_JSON json_t *record = json_deep_copy(call->input);
    SCOPED_JSON json_t *trial = json_object();
    return schema_check(&(struct field){OBJECT(model_config_fields)}, record, "", err) &&
           models_attach(call->db, json_array_get(json_object_get(record, "ProductionVariants"), 0),
                         trial, err) &&
           resources_add_named(call, record, err);
}
