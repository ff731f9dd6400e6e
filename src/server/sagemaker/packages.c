#include "server/sagemaker/packages.h"

#include <inttypes.h>

#include "base/str.h"
#include "server/sagemaker/resources.h"
#include "spec/request.h"

#define APPROVALS "Approved, Rejected, PendingManualApproval"
#define LAST_VERSION RESOURCE_OWN ".LastVersion"
#define TOKEN RESOURCE_OWN ".Token"

static bool read_group_name(const struct call *call, const char **ret_name, struct error *err)
{
    const char *given;
    if (!call_required(call, resource_package_group.key, &given, err)) {
        return false;
    }
    *ret_name = resources_name_in(given, resource_package_group.arn_type) ?: given;
    return request_name_valid(*ret_name, err);
}

static json_t *new_group(const char *name)
{
    return json_pack("{ss ss s{}}", resource_package_group.key, name, resource_package_group.status,
                     "Completed", "CreatedBy");
}

bool packages_create_group(const struct call *call, struct error *err)
{
    const char *name;
    if (!read_group_name(call, &name, err)) {
        return false;
    }
    SCOPED_JSON json_t *group = new_group(name);
    request_carry(group, "ModelPackageGroupDescription", call->input,
                  "ModelPackageGroupDescription");
    request_carry(group, "Tags", call->input, "Tags");
    return resources_add_named(call, group, err);
}

static bool list_versions(struct db *db, const char *group, struct strv *names, struct error *err)
{
    SCOPED(freep) char *prefix = xasprintf("%s/", group);
    return catalog_names(db, resource_package.stored, prefix, names, err);
}

bool packages_delete_group(const struct call *call, struct error *err)
{
    const char *name;
    SCOPED(strv_done) struct strv versions = {0};
    SCOPED(resources_unlock) int held = resources_lock();
    return read_group_name(call, &name, err) && list_versions(call->db, name, &versions, err) &&
           (versions.len == 0 ||
            error_set(err, ERROR_INVALID,
                      "the group %s still has model packages; delete them first", name)) &&
           resources_delete(call, err);
}

/* A number is never given twice, even if its version has been deleted. */
static bool take_number(struct db *db, const char *name, int64_t *ret_number, struct error *err)
{
    SCOPED_JSON json_t *group = NULL;
    if (!resources_read(db, &resource_package_group, name, &group, err)) {
        group = new_group(name);
        if (err->kind != ERROR_NOT_FOUND ||
            !resources_add(db, &resource_package_group, name, group, err)) {
            return false;
        }
    }
    *ret_number = json_integer_value(request_get(group, LAST_VERSION)) + 1;
    request_set(group, LAST_VERSION, json_integer(*ret_number));
    return resources_write(db, &resource_package_group, name, group, err);
}

static bool answer_if_known(const struct call *call, const struct strv *versions)
{
    const char *token = json_get_str(call->input, "ClientToken");
    for (size_t i = 0; token && i < versions->len; i++) {
        SCOPED_JSON json_t *package = NULL;
        struct error gone;
        if (resources_read(call->db, &resource_package, versions->items[i], &package, &gone) &&
            str_eq(request_get_str(package, TOKEN), token)) {
            resources_answer_arn(call, package);
            return true;
        }
    }
    return false;
}

bool packages_create(const struct call *call, struct error *err)
{
    const char *group;
    const char *approval = "PendingManualApproval";
    int64_t number;
    SCOPED(strv_done) struct strv versions = {0};
    SCOPED(resources_unlock) int held = resources_lock();
    if (!read_group_name(call, &group, err) ||
        !call_choice(call, "ModelApprovalStatus", APPROVALS, &approval, err) ||
        !list_versions(call->db, group, &versions, err)) {
        return false;
    }
    if (answer_if_known(call, &versions)) {
        return true;
    }
    if (!take_number(call->db, group, &number, err)) {
        return false;
    }
    SCOPED_JSON json_t *package = json_pack(
        "{ss sI ss ss s{s[] s[]} s{}}", resource_package_group.key, group, "ModelPackageVersion",
        (json_int_t)number, "ModelApprovalStatus", approval, resource_package.status, "Completed",
        "ModelPackageStatusDetails", "ValidationStatuses", "ImageScanStatuses", RESOURCE_OWN);
    json_object_update_missing(package, (json_t *)call->input);
    request_carry(package, TOKEN, call->input, "ClientToken");
    json_object_del(package, "ClientToken");
    json_object_del(package, CATALOG_BUSY);
    SCOPED(freep) char *name = xasprintf("%s/%" PRId64, group, number);
    if (!resources_add(call->db, call->type, name, package, err)) {
        return false;
    }
    resources_answer_arn(call, package);
    return true;
}

static bool change(json_t *package, const char *field, json_t *value, struct error *err)
{
    json_t *metadata = json_object_get(package, "CustomerMetadataProperties");
    if (str_eq(field, "CustomerMetadataProperties")) {
        json_object_update(json_ensure_object(package, field), value);
    } else if (str_eq(field, "CustomerMetadataPropertiesToRemove")) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            json_object_del(metadata, json_string_value(json_array_get(value, i)));
        }
    } else if (str_eq(field, "ModelApprovalStatus") || str_eq(field, "ApprovalDescription") ||
               str_eq(field, "InferenceSpecification") || str_eq(field, "SourceUri")) {
        json_object_set(package, field, value);
    } else if (!str_eq(field, "ModelPackageArn") && !str_eq(field, "ClientToken")) {
        return error_set(err, ERROR_INVALID, "%s is not supported; remove it", field);
    }
    return true;
}

bool packages_update(const struct call *call, struct error *err)
{
    const char *arn;
    const char *approval = NULL;
    if (!call_required(call, "ModelPackageArn", &arn, err) ||
        !call_choice(call, "ModelApprovalStatus", APPROVALS, &approval, err)) {
        return false;
    }
    const char *name = resources_name_in(arn, resource_package.arn_type) ?: arn;
    SCOPED_JSON json_t *package = NULL;
    SCOPED(resources_unlock) int held = resources_lock();
    if (!resources_read(call->db, call->type, name, &package, err)) {
        return false;
    }
    const char *field;
    json_t *value;
    json_object_foreach((json_t *)call->input, field, value) {
        if (!change(package, field, value, err)) {
            return false;
        }
    }
    resources_answer_arn(call, package);
    return resources_write(call->db, call->type, name, package, err);
}
