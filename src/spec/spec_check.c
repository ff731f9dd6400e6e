/* What is asked of a new job. A stored job is never checked again, so these rules may get stricter
 * from one release to the next. */
#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "spec/debug_hook.h"
#include "spec/request.h"
#include "spec/spec.h"

/* A mirrored folder may not hide, or be part of, what the job needs in order to run. */
static bool local_path_valid(const char *path)
{
    static const char *const needed[] = {
        SPEC_BASE_DIR "/input",
        SPEC_BASE_DIR "/code",
        SPEC_BASE_DIR "/output",
        "/bin",
        "/dev",
        "/etc",
        "/lib",
        "/lib64",
        "/usr/bin",
        "/usr/lib",
    };
    for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
        if (path_below(needed[i], path)) {
            return false;
        }
    }
    return !path_below(path, SPEC_BASE_DIR "/input") && !path_below(path, SPEC_BASE_DIR "/code") &&
           !path_below(path, "/proc") && !path_below(path, "/sys");
}

static bool settle_path(json_t *request, const char *field, const char *otherwise,
                        struct error *err)
{
    const char *given = request_get_str(request, field) ?: otherwise;
    SCOPED(freep) char *path = given[0] == '/' ? path_clean(given) : NULL;
    if (!path || !local_path_valid(path)) {
        return error_set(err, ERROR_INVALID,
                         "%s cannot be '%s'; use the absolute path of a folder of its own, such "
                         "as %s",
                         field, given, otherwise);
    }
    request_set(request, field, json_string(path));
    return true;
}

/* Fills in the defaults, and makes every place absolute. */
static bool settle_request(json_t *request, struct error *err)
{
    if (!request_get(request, "AlgorithmSpecification.TrainingInputMode")) {
        request_set(request, "AlgorithmSpecification.TrainingInputMode", json_string("File"));
    }
    size_t i;
    json_t *channel;
    json_array_foreach(json_object_get(request, "InputDataConfig"), i, channel) {
        if (!request_settle_uri(channel, "DataSource.S3DataSource.S3Uri", err)) {
            return error_wrap(err, "channel %s", json_get_str(channel, "ChannelName"));
        }
    }
    struct error left_to_preflight;
    if (debug_hook_is_wanted(request)) {
        request_settle_uri(request, debug_hook_output_field(request), &left_to_preflight);
    }
    return request_settle_uri(request, "OutputDataConfig.S3OutputPath", err) &&
           request_settle_uri(request, "CheckpointConfig.S3Uri", err) &&
           request_settle_uri(request, "TensorBoardOutputConfig.S3OutputPath", err) &&
           settle_path(request, "CheckpointConfig.LocalPath", SPEC_BASE_DIR "/checkpoints", err) &&
           settle_path(request, "TensorBoardOutputConfig.LocalPath",
                       SPEC_BASE_DIR "/output/tensorboard", err);
}

static bool has_group(const struct spec *spec, size_t among, const char *name)
{
    for (size_t i = 0; i < among; i++) {
        if (str_eq(spec->groups.items[i].name, name)) {
            return true;
        }
    }
    return false;
}

static bool check_channel(const struct spec *spec, const struct spec_channel *channel,
                          struct error *err)
{
    for (const struct spec_channel *other = spec->channels.items; other < channel; other++) {
        if (str_eq(other->name, channel->name)) {
            return error_set(err, ERROR_INVALID,
                             "two inputs are called '%s'; give each its own channel name",
                             channel->name);
        }
    }
    size_t i;
    const json_t *name;
    json_array_foreach(channel->groups, i, name) {
        if (!has_group(spec, spec->groups.len, json_string_value(name))) {
            return error_set(err, ERROR_INVALID,
                             "channel %s is for the group '%s', which "
                             "ResourceConfig.InstanceGroups does not list",
                             channel->name, json_string_value(name));
        }
    }
    return true;
}

static bool check_hosts(const struct spec *spec, struct error *err)
{
    for (size_t i = 0; i < spec->groups.len; i++) {
        const char *name = spec->groups.items[i].name;
        if (has_group(spec, i, name)) {
            return error_set(err, ERROR_INVALID,
                             "two instance groups are called '%s'; give each its own name", name);
        }
    }
    if (spec->hosts.len > SPEC_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "a job can have at most %d hosts", SPEC_MAX_HOSTS);
    }
    size_t count =
        (size_t)json_integer_value(request_get(spec->request, "ResourceConfig.InstanceCount"));
    if (count > 1 && count != spec->hosts.len) {
        return error_set(err, ERROR_INVALID,
                         "the job asks for %zu hosts, but its instance groups have %zu; leave the "
                         "count to the groups",
                         count, spec->hosts.len);
    }
    return (spec->start_timeout_ms > 0 && spec->host_timeout_ms > 0) ||
           error_set(err, ERROR_INVALID, "the start and host timeouts must be more than 0");
}

static bool check_variables(const struct spec *spec, struct error *err)
{
    static const char *const times[] = {"SPOTTER_SAVE_GAP",       "SPOTTER_STOP_GRACE",
                                        "SPOTTER_UPLOAD_TIMEOUT", "SPOTTER_STALL_AFTER",
                                        "SPOTTER_START_TIMEOUT",  "SPOTTER_HOST_TIMEOUT"};
    const json_t *env = json_object_get(spec->request, "Environment");
    for (size_t i = 0; i < ARRAY_LEN(times); i++) {
        const char *text = json_get_str(env, times[i]);
        if (text && !units_parse_time(text, &(int64_t){0}, err)) {
            return error_wrap(err, "%s", times[i]);
        }
    }
    const char *keep = json_get_str(env, "SPOTTER_KEEP");
    if (keep && !save_policy_parse_keep(keep, &(int64_t){0}, err)) {
        return error_wrap(err, "SPOTTER_KEEP");
    }
    const char *action =
        json_get_str(spec->settings, SETTING_ON_STALL) ?: json_get_str(env, "SPOTTER_ON_STALL");
    return (!action || on_stall_parse(action, &(enum on_stall){0}, err)) &&
           (spec->upload_timeout_ms > 0 ||
            error_set(err, ERROR_INVALID, "the upload timeout must be more than 0"));
}

static bool check(const struct spec *spec, struct error *err)
{
    VEC_EACH(channel, &spec->channels) {
        if (!check_channel(spec, channel, err)) {
            return false;
        }
    }
    if (!spec->program && spec->command.len == 0 && !spec->image && !spec->kind->runs_model) {
        error_set(err, ERROR_INVALID, "the request names nothing to run");
        return error_hint(err,
                          spec->kind->request_file
                              ? "set its ContainerEntrypoint, or run it in its image"
                              : "set the hyperparameter "
                                "sagemaker_program, or AlgorithmSpecification.ContainerEntrypoint");
    }
    if (path_below(spec->output_uri, spec->checkpoints.uri) ||
        path_below(spec->tensorboard.uri, spec->checkpoints.uri)) {
        return error_set(err, ERROR_INVALID,
                         "the job's output would land among its checkpoints; give those a prefix "
                         "of their own, such as %s/checkpoints",
                         uri_display(spec->checkpoints.uri));
    }
    return check_hosts(spec, err) && check_variables(spec, err);
}

bool spec_new(const json_t *request, const json_t *settings, struct spec **ret_spec,
              struct error *err)
{
    SCOPED_JSON json_t *settled = json_deep_copy(request);
    if (!request_validate_local(request, err) ||
        !request_name_valid(json_get_str(request, "TrainingJobName") ?: "", err) ||
        !settle_request(settled, err)) {
        return false;
    }
    SCOPED(spec_freep) struct spec *spec = spec_load(settled, settings);
    if (!check(spec, err)) {
        return false;
    }
    *ret_spec = TAKE(spec);
    return true;
}
