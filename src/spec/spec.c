#include "spec/spec.h"

#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "spec/debug_hook.h"
#include "spec/layout.h"
#include "spec/request.h"

/* A job has the lowest version whose readers would handle it rightly. */
enum { FIRST_VERSION = 1, SLURM_VERSION = 2, SPEC_VERSION = 2 };

#define SPEC_MAX_BYTES (16 * MIB)

#define DEFAULT_STOP_GRACE_MS (120 * SECOND_MS)
#define DEFAULT_UPLOAD_TIMEOUT_MS (10 * MINUTE_MS)

/* Rewrites the URI at `path` in the form that does not depend on the working directory. */
static bool settle_uri(json_t *object, const char *path, const char **ret_uri, struct error *err)
{
    SCOPED(uri_done) struct uri uri = {0};
    if (!uri_parse(request_get_str(object, path) ?: "", &uri, err)) {
        return error_wrap(err, "%s", path);
    }
    SCOPED(freep) char *text = uri_format(&uri);
    if (!utf8_valid(text, strlen(text))) {
        return error_set(err, ERROR_INVALID, "%s is not UTF-8; rename it", uri_display(text));
    }
    request_set(object, path, json_string(text));
    *ret_uri = request_get_str(object, path);
    return true;
}

static bool read_channel(struct spec *spec, json_t *config, struct error *err)
{
    struct spec_channel channel = {
        .name = json_get_str(config, "ChannelName"),
        .mode = json_get_str(config, "InputMode")
                    ?: request_get_str(spec->request, "AlgorithmSpecification.TrainingInputMode"),
        .config = config,
    };
    VEC_EACH(other, &spec->channels) {
        if (str_eq(other->name, channel.name)) {
            return error_set(err, ERROR_INVALID,
                             "two inputs are called '%s'; give each its own channel name",
                             channel.name);
        }
    }

    if (!settle_uri(config, "DataSource.S3DataSource.S3Uri", &channel.uri, err)) {
        return error_wrap(err, "channel %s", channel.name);
    }
    VEC_PUSH(&spec->channels, channel);
    return true;
}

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

static bool read_local_path(struct spec *spec, const char *field, const char *otherwise,
                            char **ret_path, struct error *err)
{
    const char *given = request_get_str(spec->request, field) ?: otherwise;
    SCOPED(freep) char *path = given[0] == '/' ? path_clean(given) : NULL;
    if (!path || !local_path_valid(path)) {
        return error_set(err, ERROR_INVALID,
                         "%s cannot be '%s'; use the absolute path of a folder of its own, such "
                         "as %s",
                         field, given, otherwise);
    }
    request_set(spec->request, field, json_string(path));
    *ret_path = TAKE(path);
    return true;
}

static char *job_uri(const char *root, const char *name, const char *leaf)
{
    return xasprintf("%s%s%s/%s", root, str_ends(root, "/") ? "" : "/", name, leaf);
}

/* Jobs were stored with any DebugHookConfig, so a bad one is refused only at submission. */
static void read_tensors(struct spec *spec)
{
    const char *root;
    struct error left_to_preflight;
    if (debug_hook_is_wanted(spec->request) &&
        settle_uri(spec->request, debug_hook_output_field(spec->request), &root,
                   &left_to_preflight)) {
        spec->tensors.uri = job_uri(root, spec->name, DEBUG_HOOK_LEAF);
        spec->tensors.path = debug_hook_local_path(spec->request);
    }
}

static bool read_outputs(struct spec *spec, struct error *err)
{
    const char *output;
    const char *checkpoints;
    const char *tensorboard;
    if (!settle_uri(spec->request, "OutputDataConfig.S3OutputPath", &output, err) ||
        !settle_uri(spec->request, "CheckpointConfig.S3Uri", &checkpoints, err) ||
        !settle_uri(spec->request, "TensorBoardOutputConfig.S3OutputPath", &tensorboard, err)) {
        return false;
    }
    spec->output_uri = job_uri(output, spec->name, "output");
    spec->compress_output =
        !str_eq(request_get_str(spec->request, "OutputDataConfig.CompressionType"), "NONE");
    spec->checkpoints.uri = xstrndup(checkpoints, strlen(checkpoints) - str_ends(checkpoints, "/"));
    spec->tensorboard.uri = job_uri(tensorboard, spec->name, "tensorboard-output");
    read_tensors(spec);
    if (path_below(spec->output_uri, spec->checkpoints.uri) ||
        path_below(spec->tensorboard.uri, spec->checkpoints.uri)) {
        return error_set(err, ERROR_INVALID,
                         "the job's output would land among its checkpoints; give those a prefix "
                         "of their own, such as %s/checkpoints",
                         uri_display(spec->checkpoints.uri));
    }
    return read_local_path(spec, "CheckpointConfig.LocalPath", SPEC_BASE_DIR "/checkpoints",
                           &spec->checkpoints.path, err) &&
           read_local_path(spec, "TensorBoardOutputConfig.LocalPath",
                           SPEC_BASE_DIR "/output/tensorboard", &spec->tensorboard.path, err);
}

/* A setting, else the job's variable of that meaning, else what *ms holds. */
static bool read_time(const struct spec *spec, const char *setting, const char *variable,
                      int64_t *ms, struct error *err)
{
    const char *text = json_get_str(json_object_get(spec->request, "Environment"), variable);
    if (text && !units_parse_time(text, ms, err)) {
        return error_wrap(err, "%s", variable);
    }
    *ms = json_get_int(spec->settings, setting, *ms);
    return true;
}

static bool read_stall_policy(struct spec *spec, struct error *err)
{
    const char *action = json_get_str(spec->settings, SETTING_ON_STALL)
                             ?: request_get_str(spec->request, "Environment.SPOTTER_ON_STALL");
    return read_time(spec, SETTING_STALL_AFTER, "SPOTTER_STALL_AFTER", &spec->stall.after_ms,
                     err) &&
           (!action || on_stall_parse(action, &spec->stall.action, err));
}

static int64_t stopping_ms(const struct spec *spec, const char *field)
{
    int64_t seconds = json_get_int(json_object_get(spec->request, "StoppingCondition"), field, 0);
    return seconds ? seconds * SECOND_MS : NEVER_MS;
}

static bool read_limits(struct spec *spec, struct error *err)
{
    spec->spot = json_get_bool(spec->request, "EnableManagedSpotTraining");
    spec->max_wait_ms = spec->spot ? stopping_ms(spec, "MaxWaitTimeInSeconds") : NEVER_MS;
    spec->max_run_ms =
        json_get_int(spec->settings, SETTING_MAX_RUN, stopping_ms(spec, "MaxRuntimeInSeconds"));
    spec->retries =
        (int)json_integer_value(request_get(spec->request, "RetryStrategy.MaximumRetryAttempts"));
    spec->stop_grace_ms = DEFAULT_STOP_GRACE_MS;
    spec->upload_timeout_ms = DEFAULT_UPLOAD_TIMEOUT_MS;
    return read_time(spec, SETTING_STOP_GRACE, "SPOTTER_STOP_GRACE", &spec->stop_grace_ms, err) &&
           read_time(spec, SETTING_UPLOAD_TIMEOUT, "SPOTTER_UPLOAD_TIMEOUT",
                     &spec->upload_timeout_ms, err) &&
           (spec->upload_timeout_ms > 0 ||
            error_set(err, ERROR_INVALID, "the upload timeout must be more than 0"));
}

static bool read_script(struct spec *spec, struct error *err)
{
    spec->program = xstrdup(request_get_str(spec->request, "Environment.SAGEMAKER_PROGRAM"))
                        ?: request_hyperparameter(spec->request, "sagemaker_program");
    spec->source_dir = json_get_str(spec->settings, SETTING_SOURCE_DIR);
    json_to_strings(json_object_get(spec->settings, SETTING_ARGUMENTS), &spec->arguments);
    json_to_strings(request_get(spec->request, "AlgorithmSpecification.ContainerEntrypoint"),
                    &spec->command);
    json_to_strings(request_get(spec->request, "AlgorithmSpecification.ContainerArguments"),
                    spec->command.len > 0 ? &spec->command : &spec->arguments);
    spec->image = json_get_str(spec->settings, SETTING_IMAGE);
    spec->gpus = (int)json_get_int(spec->settings, SETTING_GPUS, -1);
    spec->shm_bytes = json_get_int(spec->settings, SETTING_SHM, 0);
    spec->on_slurm = str_eq(json_get_str(spec->settings, SETTING_BACKEND), "slurm");
    json_to_strings(json_object_get(spec->settings, SETTING_SLURM_OPTIONS), &spec->slurm_options);
    spec->isolated = json_get_bool(spec->request, "EnableNetworkIsolation");
    if (!spec->program && spec->command.len == 0 && !spec->image) {
        return error_set(err, ERROR_INVALID,
                         "the request names nothing to run; set the hyperparameter "
                         "sagemaker_program, or AlgorithmSpecification.ContainerEntrypoint");
    }
    return true;
}

static const struct spec_group *find_group(const struct spec *spec, const char *name)
{
    VEC_EACH(group, &spec->groups) {
        if (str_eq(group->name, name)) {
            return group;
        }
    }
    return NULL;
}

/* `config` is an instance group, or the whole ResourceConfig. */
static bool add_group(struct spec *spec, const json_t *config, struct error *err)
{
    struct spec_group group = {
        .name = json_get_str(config, "InstanceGroupName") ?: "homogeneousCluster",
        .instance_type = json_get_str(config, "InstanceType") ?: "local",
        .first = spec->hosts.len,
        .count = (size_t)MAX(json_get_int(config, "InstanceCount", 1), 1),
    };
    group.gpus = (int)json_get_int(json_object_get(spec->settings, SETTING_GROUP_GPUS), group.name,
                                   spec->gpus);
    if (find_group(spec, group.name)) {
        return error_set(err, ERROR_INVALID,
                         "two instance groups are called '%s'; give each its own name", group.name);
    }
    if (group.first + group.count > SPEC_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "a job can have at most %d hosts", SPEC_MAX_HOSTS);
    }
    while (spec->hosts.len < group.first + group.count) {
        strv_addf(&spec->hosts, "algo-%zu", spec->hosts.len + 1);
    }
    VEC_PUSH(&spec->groups, group);
    return true;
}

static const json_t *channel_groups(const struct spec *spec, const struct spec_channel *channel)
{
    return spec->has_groups
               ? request_get(channel->config, "DataSource.S3DataSource.InstanceGroupNames")
               : NULL;
}

static bool check_channel_groups(const struct spec *spec, struct error *err)
{
    VEC_EACH(channel, &spec->channels) {
        size_t i;
        const json_t *name;
        json_array_foreach(channel_groups(spec, channel), i, name) {
            if (!find_group(spec, json_string_value(name))) {
                return error_set(err, ERROR_INVALID,
                                 "channel %s is for the group '%s', which "
                                 "ResourceConfig.InstanceGroups does not list",
                                 channel->name, json_string_value(name));
            }
        }
    }
    return true;
}

static bool read_hosts(struct spec *spec, struct error *err)
{
    const json_t *resources = json_object_get(spec->request, "ResourceConfig");
    const json_t *groups = json_object_get(resources, "InstanceGroups");
    spec->has_groups = json_array_size(groups) > 0;
    for (size_t i = 0; i < MAX(json_array_size(groups), 1); i++) {
        if (!add_group(spec, spec->has_groups ? json_array_get(groups, i) : resources, err)) {
            return false;
        }
    }
    size_t count = (size_t)json_get_int(resources, "InstanceCount", 0);
    if (count > 1 && count != spec->hosts.len) {
        return error_set(err, ERROR_INVALID,
                         "the job asks for %zu hosts, but its instance groups have %zu; leave the "
                         "count to the groups",
                         count, spec->hosts.len);
    }
    return check_channel_groups(spec, err);
}

static bool read_host_limits(struct spec *spec, struct error *err)
{
    spec->start_timeout_ms =
        json_get_int(spec->settings, SETTING_START_TIMEOUT, SPEC_START_TIMEOUT_MS);
    spec->host_timeout_ms = SPEC_HOST_TIMEOUT_MS;
    if (spec->hosts.len == 1) {
        return true;
    }
    return read_time(spec, SETTING_START_TIMEOUT, "SPOTTER_START_TIMEOUT", &spec->start_timeout_ms,
                     err) &&
           read_time(spec, "", "SPOTTER_HOST_TIMEOUT", &spec->host_timeout_ms, err) &&
           ((spec->start_timeout_ms > 0 && spec->host_timeout_ms > 0) ||
            error_set(err, ERROR_INVALID, "the start and host timeouts must be more than 0"));
}

bool spec_new(const json_t *request, const json_t *settings, struct spec **ret_spec,
              struct error *err)
{
    if (!request_validate(request, err)) {
        return false;
    }
    SCOPED(spec_freep) struct spec *spec = xcalloc(1, sizeof(*spec));
    spec->request = json_deep_copy(request);
    spec->settings = json_deep_copy(settings) ?: json_object();
    spec->name = json_get_str(spec->request, "TrainingJobName") ?: "";
    if (!request_get(spec->request, "AlgorithmSpecification.TrainingInputMode")) {
        request_set(spec->request, "AlgorithmSpecification.TrainingInputMode", json_string("File"));
    }
    size_t i;
    json_t *channel;
    json_array_foreach(json_object_get(spec->request, "InputDataConfig"), i, channel) {
        if (!read_channel(spec, channel, err)) {
            return false;
        }
    }
    if (!request_name_valid(spec->name, err) || !read_script(spec, err) || !read_hosts(spec, err) ||
        !read_host_limits(spec, err) || !read_outputs(spec, err) || !read_limits(spec, err) ||
        !read_stall_policy(spec, err)) {
        return false;
    }
    *ret_spec = TAKE(spec);
    return true;
}

void spec_free(struct spec *spec)
{
    if (!spec) {
        return;
    }
    json_decref(spec->request);
    json_decref(spec->settings);
    strv_done(&spec->hosts);
    free(spec->groups.items);
    free(spec->program);
    strv_done(&spec->slurm_options);
    strv_done(&spec->command);
    strv_done(&spec->arguments);
    free(spec->channels.items);
    free(spec->output_uri);
    free(spec->checkpoints.uri);
    free(spec->checkpoints.path);
    free(spec->tensorboard.uri);
    free(spec->tensorboard.path);
    free(spec->tensors.uri);
    free(spec->tensors.path);
    free(spec);
}

json_t *spec_to_json(const struct spec *spec)
{
    return json_pack("{si sO sO}", "Version", spec->on_slurm ? SLURM_VERSION : FIRST_VERSION,
                     "Request", spec->request, "Settings", spec->settings);
}

bool spec_from_json(const json_t *json, struct spec **ret_spec, struct error *err)
{
    if (json_get_int(json, "Version", 0) > SPEC_VERSION) {
        return error_set(err, ERROR_INVALID,
                         "the job was made by a newer Spotter; upgrade this one");
    }
    return spec_new(json_object_get(json, "Request"), json_object_get(json, "Settings"), ret_spec,
                    err);
}

const struct spec_group *spec_group_of(const struct spec *spec, size_t host)
{
    const struct spec_group *group = &spec->groups.items[spec->groups.len - 1];
    while (group->first > host) {
        group--;
    }
    return group;
}

const struct spec_channel *spec_sdk_drivers(const struct spec *spec)
{
    VEC_EACH(channel, &spec->channels) {
        if (str_eq(channel->name, "sm_drivers")) {
            return channel;
        }
    }
    return NULL;
}

struct spec_share spec_channel_share(const struct spec *spec, const struct spec_channel *channel,
                                     size_t host)
{
    SCOPED(strv_done) struct strv names = {0};
    json_to_strings(channel_groups(spec, channel), &names);
    const struct spec_group *own = spec_group_of(spec, host);
    if (names.len > 0 && !strv_has(&names, own->name)) {
        return (struct spec_share){0, 0};
    }
    if (!str_eq(request_get_str(channel->config, "DataSource.S3DataSource.S3DataDistributionType"),
                "ShardedByS3Key")) {
        return (struct spec_share){0, 1};
    }
    struct spec_share share = {host - own->first, 0};
    VEC_EACH(group, &spec->groups) {
        size_t count = names.len == 0 || strv_has(&names, group->name) ? group->count : 0;
        share.index += group < own ? count : 0;
        share.count += count;
    }
    return share;
}

bool spec_read(const char *job_dir, struct spec **ret_spec, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_SPEC);
    SCOPED_JSON json_t *json = NULL;
    return json_read(path, SPEC_MAX_BYTES, &json, err) && spec_from_json(json, ret_spec, err);
}

char *spec_model_uri(const struct spec *spec)
{
    return path_join(spec->output_uri, spec->compress_output ? "model.tar.gz" : "model");
}

char *spec_arn(const struct spec *spec)
{
    return xasprintf("arn:aws:sagemaker:us-east-1:000000000000:training-job/%s", spec->name);
}
