#include "spec/spec.h"

#include <string.h>

#include "base/clock.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/debug_hook.h"
#include "spec/layout.h"
#include "spec/request.h"

/* A job has the lowest version whose readers would handle it rightly. */
enum { FIRST_VERSION = 1, REMOTE_VERSION = 2, COMMAND_VERSION = 3, SPEC_VERSION = 3 };

#define SPEC_MAX_BYTES (16 * MIB)

#define DEFAULT_STOP_GRACE_MS (120 * SECOND_MS)
#define DEFAULT_UPLOAD_TIMEOUT_MS (10 * MINUTE_MS)

static void read_channel(struct spec *spec, json_t *config)
{
    const char *name = json_get_str(config, "ChannelName") ?: "";
    const json_t *source = request_get(config, "DataSource.S3DataSource");
    const char *type = json_get_str(source, "S3DataType");
    const struct spec_channel channel = {
        .name = name,
        .path = json_get_str(json_object_get(spec->settings, SETTING_INPUT_PATHS), name),
        .is_archive = json_get_bool(json_object_get(spec->settings, SETTING_ARCHIVES), name),
        .mode = json_get_str(config, "InputMode")
                    ?: request_get_str(spec->request, "AlgorithmSpecification.TrainingInputMode"),
        .uri = json_get_str(source, "S3Uri") ?: "",
        .type = str_eq(type, "ManifestFile")            ? CHANNEL_MANIFEST
                : str_eq(type, "AugmentedManifestFile") ? CHANNEL_AUGMENTED_MANIFEST
                                                        : CHANNEL_PREFIX,
        .is_sharded = str_eq(json_get_str(source, "S3DataDistributionType"), "ShardedByS3Key"),
        .is_gzip = str_eq(json_get_str(config, "CompressionType"), "Gzip"),
        .wraps_records = str_eq(json_get_str(config, "RecordWrapperType"), "RecordIO"),
        .content_type = json_get_str(config, "ContentType"),
        .attributes = json_object_get(source, "AttributeNames"),
        .seed = request_get(config, "ShuffleConfig.Seed"),
        .groups = spec->has_groups ? json_object_get(source, "InstanceGroupNames") : NULL,
    };
    VEC_PUSH(&spec->channels, channel);
}

static char *job_uri(const char *root, const char *name, const char *leaf)
{
    return xasprintf("%s%s%s/%s", root, str_ends(root, "/") ? "" : "/", name, leaf);
}

static const char *text_at(const struct spec *spec, const char *field)
{
    return request_get_str(spec->request, field) ?: "";
}

static void read_outputs(struct spec *spec)
{
    const char *checkpoints = text_at(spec, "CheckpointConfig.S3Uri");
    spec->output_uri =
        job_uri(text_at(spec, "OutputDataConfig.S3OutputPath"), spec->name, "output");
    spec->compress_output = !str_eq(text_at(spec, "OutputDataConfig.CompressionType"), "NONE");
    spec->checkpoints.uri = xstrndup(checkpoints, strlen(checkpoints) - str_ends(checkpoints, "/"));
    spec->checkpoints.path = xstrdup(text_at(spec, "CheckpointConfig.LocalPath"));
    spec->tensorboard.uri = job_uri(text_at(spec, "TensorBoardOutputConfig.S3OutputPath"),
                                    spec->name, "tensorboard-output");
    spec->tensorboard.path = xstrdup(text_at(spec, "TensorBoardOutputConfig.LocalPath"));
    if (debug_hook_is_wanted(spec->request)) {
        const char *root = text_at(spec, debug_hook_output_field(spec->request));
        spec->tensors.uri = job_uri(root, spec->name, DEBUG_HOOK_LEAF);
        spec->tensors.path = debug_hook_local_path(spec->request);
        spec->debug_hook = json_object_get(spec->request, DEBUG_HOOK_CONFIG);
    }
    size_t i;
    const json_t *given;
    json_array_foreach(json_object_get(spec->settings, SETTING_OUTPUTS), i, given) {
        const struct spec_output output = {
            json_get_str(given, "Name") ?: "", json_get_str(given, "Uri") ?: "",
            json_get_str(given, "Path") ?: "", json_get_bool(given, "Continuous")};
        VEC_PUSH(&spec->outputs, output);
    }
}

/* A setting, else the job's variable of that meaning, else `otherwise_ms`. */
static int64_t read_time(const struct spec *spec, const char *setting, const char *variable,
                         int64_t otherwise_ms)
{
    const char *text = json_get_str(json_object_get(spec->request, "Environment"), variable);
    struct error left_to_the_check;
    int64_t ms;
    bool is_given = text && units_parse_time(text, &ms, &left_to_the_check);
    return json_get_int(spec->settings, setting, is_given ? ms : otherwise_ms);
}

static void read_stall_policy(struct spec *spec)
{
    const char *action = json_get_str(spec->settings, SETTING_ON_STALL)
                             ?: request_get_str(spec->request, "Environment.SPOTTER_ON_STALL");
    struct error left_to_the_check;
    spec->stall.after_ms = read_time(spec, SETTING_STALL_AFTER, "SPOTTER_STALL_AFTER", 0);
    if (action) {
        on_stall_parse(action, &spec->stall.action, &left_to_the_check);
    }
}

static int64_t stopping_ms(const struct spec *spec, const char *field)
{
    int64_t seconds = json_get_int(json_object_get(spec->request, "StoppingCondition"), field, 0);
    return seconds ? seconds * SECOND_MS : NEVER_MS;
}

static void read_limits(struct spec *spec)
{
    spec->spot = json_get_bool(spec->request, "EnableManagedSpotTraining");
    spec->max_wait_ms = spec->spot ? stopping_ms(spec, "MaxWaitTimeInSeconds") : NEVER_MS;
    spec->max_run_ms =
        json_get_int(spec->settings, SETTING_MAX_RUN, stopping_ms(spec, "MaxRuntimeInSeconds"));
    spec->retries =
        (int)json_integer_value(request_get(spec->request, "RetryStrategy.MaximumRetryAttempts"));
    /* @remote sends 1 unasked, and on SageMaker a function that raises is not called again. */
    if (spec->retries == 1 && spec_is_remote_function(spec)) {
        spec->retries = 0;
    }
    spec->stop_grace_ms =
        read_time(spec, SETTING_STOP_GRACE, "SPOTTER_STOP_GRACE", DEFAULT_STOP_GRACE_MS);
    spec->upload_timeout_ms = read_time(spec, SETTING_UPLOAD_TIMEOUT, "SPOTTER_UPLOAD_TIMEOUT",
                                        DEFAULT_UPLOAD_TIMEOUT_MS);
    spec->start_timeout_ms =
        read_time(spec, SETTING_START_TIMEOUT, "SPOTTER_START_TIMEOUT", SPEC_START_TIMEOUT_MS);
    spec->host_timeout_ms = read_time(spec, "", "SPOTTER_HOST_TIMEOUT", SPEC_HOST_TIMEOUT_MS);
}

static void read_save_policy(struct spec *spec)
{
    const char *keep = request_get_str(spec->request, "Environment.SPOTTER_KEEP");
    struct error left_to_the_check;
    if (keep) {
        save_policy_parse_keep(keep, &spec->saves.keep, &left_to_the_check);
    }
    spec->saves.keep = json_get_int(spec->settings, SETTING_KEEP, spec->saves.keep);
    spec->saves.gap_ms = read_time(spec, SETTING_SAVE_GAP, "SPOTTER_SAVE_GAP", 0);
    spec->saves.save = json_get_int(spec->settings, SETTING_SAVE, 0);
    spec->saves.from = json_get_str(spec->settings, SETTING_FROM);
}

static void read_script(struct spec *spec)
{
    spec->program = xstrdup(request_get_str(spec->request, "Environment.SAGEMAKER_PROGRAM"))
                        ?: request_hyperparameter(spec->request, "sagemaker_program");
    spec->source_dir = json_get_str(spec->settings, SETTING_SOURCE_DIR);
    json_to_strings(json_object_get(spec->settings, SETTING_COMMAND), &spec->command);
    spec->is_own_command = spec->command.len > 0;
    json_to_strings(json_object_get(spec->settings, SETTING_ARGUMENTS),
                    spec->is_own_command ? &spec->command : &spec->arguments);
    json_to_strings(request_get(spec->request, "AlgorithmSpecification.ContainerEntrypoint"),
                    &spec->command);
    json_to_strings(request_get(spec->request, "AlgorithmSpecification.ContainerArguments"),
                    spec->command.len > 0 ? &spec->command : &spec->arguments);
    spec->has_image_arguments =
        json_array_size(request_get(spec->request, "AlgorithmSpecification.ContainerArguments")) >
        0;
    spec->code_uri = spec_hyperparameter(spec, "sagemaker_submit_directory");
    spec->hyperparameters = json_object_get(spec->request, "HyperParameters");
    spec->environment = json_object_get(spec->request, "Environment");
    spec->metric_definitions =
        request_get(spec->request, "AlgorithmSpecification.MetricDefinitions");
    spec->asked_image = request_get_str(spec->request, "AlgorithmSpecification.TrainingImage");
    spec->image = json_get_str(spec->settings, SETTING_IMAGE);
    spec->shm_bytes = json_get_int(spec->settings, SETTING_SHM, 0);
    spec->backend = json_get_str(spec->settings, SETTING_BACKEND);
    spec->is_in_place = json_get_bool(spec->settings, SETTING_IN_PLACE);
    spec->needs_engine = spec->image && !spec->is_in_place;
    /* An image's server listens on every address that it has. */
    spec->isolated = json_get_bool(spec->request, "EnableNetworkIsolation") ||
                     (spec->kind->runs_model && spec->image);
}

/* `config` is an instance group, or the whole ResourceConfig. Hosts are named up to one beyond the
 * limit, which is enough for the check to refuse them. */
static void add_group(struct spec *spec, const json_t *config)
{
    struct spec_group group = {
        .name = json_get_str(config, "InstanceGroupName") ?: "homogeneousCluster",
        .instance_type = json_get_str(config, "InstanceType") ?: "local",
        .first = spec->hosts.len,
        .count = (size_t)MAX(json_get_int(config, "InstanceCount", 1), 1),
    };
    group.gpus = (int)json_get_int(json_object_get(spec->settings, SETTING_GROUP_GPUS), group.name,
                                   spec->gpus);
    while (spec->hosts.len < MIN(group.first + group.count, SPEC_MAX_HOSTS + 1)) {
        strv_addf(&spec->hosts, "algo-%zu", spec->hosts.len + 1);
    }
    VEC_PUSH(&spec->groups, group);
}

static void read_hosts(struct spec *spec)
{
    const json_t *resources = json_object_get(spec->request, "ResourceConfig");
    const json_t *groups = json_object_get(resources, "InstanceGroups");
    spec->gpus = (int)json_get_int(spec->settings, SETTING_GPUS, -1);
    spec->has_groups = json_array_size(groups) > 0;
    for (size_t i = 0; i < MAX(json_array_size(groups), 1); i++) {
        add_group(spec, spec->has_groups ? json_array_get(groups, i) : resources);
    }
}

struct spec *spec_load(const json_t *request, const json_t *settings)
{
    struct spec *spec = xcalloc(1, sizeof(*spec));
    spec->request = json_deep_copy(request);
    spec->settings = json_deep_copy(settings) ?: json_object();
    spec->name = text_at(spec, "TrainingJobName");
    spec->kind = job_kind_find(json_get_str(spec->settings, SETTING_KIND)) ?: &job_kind_training;
    spec->own_request = json_object_get(spec->settings, SETTING_OWN_REQUEST) ?: spec->request;
    spec->parent = request_get_str(spec->settings, SETTING_PARENT ".Name");
    spec->parent_row = json_integer_value(request_get(spec->settings, SETTING_PARENT ".Row"));
    read_hosts(spec);
    size_t i;
    json_t *channel;
    json_array_foreach(json_object_get(spec->request, "InputDataConfig"), i, channel) {
        read_channel(spec, channel);
    }
    read_script(spec);
    read_outputs(spec);
    read_limits(spec);
    read_stall_policy(spec);
    read_save_policy(spec);
    return spec;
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
    free(spec->code_uri);
    free(spec->outputs.items);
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

static int lowest_version(const struct spec *spec)
{
    if (spec->is_own_command || spec->is_in_place || spec->kind != &job_kind_training ||
        json_object_size(json_object_get(spec->settings, SETTING_ARCHIVES))) {
        return COMMAND_VERSION;
    }
    return spec->backend ? REMOTE_VERSION : FIRST_VERSION;
}

json_t *spec_to_json(const struct spec *spec)
{
    return json_pack("{si sO sO}", "Version", lowest_version(spec), "Request", spec->request,
                     "Settings", spec->settings);
}

bool spec_from_json(const json_t *json, struct spec **ret_spec, struct error *err)
{
    if (json_get_int(json, "Version", 0) > SPEC_VERSION ||
        !job_kind_find(request_get_str(json, "Settings." SETTING_KIND))) {
        return error_set(err, ERROR_INVALID,
                         "the job was made by a newer Spotter; upgrade this one");
    }
    const json_t *request = json_object_get(json, "Request");
    if (!json_get_str(request, "TrainingJobName")) {
        return error_set(err, ERROR_CORRUPT, "the job's stored request is damaged");
    }
    *ret_spec = spec_load(request, json_object_get(json, "Settings"));
    return true;
}

const struct spec_group *spec_group_of(const struct spec *spec, size_t host)
{
    const struct spec_group *group = &spec->groups.items[spec->groups.len - 1];
    while (group->first > host) {
        group--;
    }
    return group;
}

void spec_destinations(const struct spec *spec, struct spec_destinations *out)
{
    VEC_EACH(output, &spec->outputs) {
        VEC_PUSH(&out->all, (struct spec_destination){output->name, output->uri});
    }
    VEC_PUSH(&out->all, (struct spec_destination){"output", spec->output_uri});
    VEC_PUSH(&out->all, (struct spec_destination){"checkpoints", spec->checkpoints.uri});
    VEC_PUSH(&out->all, (struct spec_destination){"tensorboard", spec->tensorboard.uri});
    if (spec->tensors.uri) {
        VEC_PUSH(&out->all, (struct spec_destination){"debug output", spec->tensors.uri});
    }
}

void spec_destinations_done(struct spec_destinations *destinations)
{
    free(destinations->all.items);
}

static const struct spec_channel *find_channel(const struct spec *spec, const char *name)
{
    VEC_EACH(channel, &spec->channels) {
        if (str_eq(channel->name, name)) {
            return channel;
        }
    }
    return NULL;
}

const struct spec_channel *spec_sdk_drivers(const struct spec *spec)
{
    return find_channel(spec, "sm_drivers");
}

bool spec_is_remote_function(const struct spec *spec)
{
    return find_channel(spec, "sagemaker_remote_function_bootstrap") != NULL;
}

struct spec_share spec_channel_share(const struct spec *spec, const struct spec_channel *channel,
                                     size_t host)
{
    SCOPED(strv_done) struct strv names = {0};
    json_to_strings(channel->groups, &names);
    const struct spec_group *own = spec_group_of(spec, host);
    if (names.len > 0 && !strv_has(&names, own->name)) {
        return (struct spec_share){0, 0};
    }
    if (!channel->is_sharded) {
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

void spec_learn_own_secrets(const struct spec *spec)
{
    own_secrets_learn_json(spec->request);
    own_secrets_learn_json(spec->settings);
}

bool spec_brings_code(const struct spec *spec)
{
    return spec->source_dir || str_starts(spec->code_uri ?: "", "s3://");
}

void spec_restore_python(const struct spec *spec, struct strv *env)
{
    const char *name;
    const json_t *value;
    if (json_get_str(spec->settings, SETTING_RESUMES)) {
        json_object_foreach(json_object_get(spec->settings, SETTING_PYTHON_VARIABLES), name,
                            value) {
            strv_setenv(env, name, json_string_value(value));
        }
    }
}

char *spec_model_uri(const struct spec *spec)
{
    return path_join(spec->output_uri, spec->compress_output ? "model.tar.gz" : "model");
}

char *spec_arn(const struct spec *spec)
{
    return job_kind_arn(spec->kind, spec->name);
}

json_t *spec_echo(const struct spec *spec)
{
    json_t *echo = json_deep_copy(spec->own_request);
    SCOPED(freep) char *arn = spec_arn(spec);
    json_set_str(echo, job_kind_word(spec->kind, "JobName").text, spec->name);
    json_set_str(echo, job_kind_word(spec->kind, "JobArn").text, arn);
    json_object_del(echo, "Tags");
    return echo;
}

char *spec_hyperparameter(const struct spec *spec, const char *name)
{
    return request_hyperparameter(spec->request, name);
}
