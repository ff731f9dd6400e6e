#include "server/sagemaker/tags.h"

#include <string.h>

#include "base/str.h"
#include "job/record/job.h"
#include "server/sagemaker/resources.h"
#include "spec/request.h"

enum { MAX_TAG_KEYS = 50 };

/* A job, or else a resource. */
struct owner {
    struct job job;
    const struct resource_type *type;
    const char *name;
    json_t *record;
    json_t *tags;
};

static void owner_done(struct owner *owner)
{
    job_done(&owner->job);
    json_decref(owner->record);
    json_decref(owner->tags);
}

static bool load_owner(const struct call *call, struct owner *owner, struct error *err)
{
    const char *arn;
    if (!call_required(call, "ResourceArn", &arn, err)) {
        return false;
    }
    for (const struct job_kind *const *kind = job_kinds; *kind; kind++) {
        const char *name = resources_name_in(arn, (*kind)->arn_type);
        if (name) {
            return job_load_kind(&owner->job, call->db, *kind, name, err) &&
                   db_read_tags(call->db, owner->job.id, &owner->tags, err);
        }
    }
    for (const struct resource_type *const *type = resource_types; *type && !owner->name; type++) {
        owner->type = *type;
        owner->name = resources_name_in(arn, (*type)->arn_type);
    }
    if (!owner->name) {
        return error_set(err, ERROR_INVALID, "ResourceArn names nothing that has tags here");
    }
    if (!resources_read(call->db, owner->type, owner->name, &owner->record, err)) {
        return false;
    }
    request_default(owner->record, "Tags", json_array());
    owner->tags = json_incref(json_object_get(owner->record, "Tags"));
    return true;
}

bool tags_list(const struct call *call, struct error *err)
{
    SCOPED(owner_done) struct owner owner = {0};
    return load_owner(call, &owner, err) && json_object_set(call->output, "Tags", owner.tags) == 0;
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
    SCOPED(owner_done) struct owner owner = {0};
    SCOPED(resources_unlock) int held = resources_lock();
    bool ok = load_owner(call, &owner, err);
    json_t *tags = owner.tags;
    for (size_t i = 0; ok && i < json_array_size(dropped_keys); i++) {
        drop_tag(tags, json_string_value(json_array_get(dropped_keys, i)));
    }
    for (size_t i = 0; ok && i < json_array_size(added); i++) {
        drop_tag(tags, json_get_str(json_array_get(added, i), "Key"));
        json_array_append(tags, json_array_get(added, i));
    }
    return ok && tags_valid(tags, err) &&
           (owner.record ? resources_write(call->db, owner.type, owner.name, owner.record, err)
                         : db_write_tags(call->db, owner.job.id, tags, err));
}

bool tags_add(const struct call *call, struct error *err)
{
    json_t *added = json_object_get(call->input, "Tags");
    json_object_set(call->output, "Tags", added);
    return tags_valid(added, err) && change_tags(call, added, NULL, err);
}

bool tags_delete(const struct call *call, struct error *err)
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
