#include "cli/job_flags.h"

#include <errno.h>
#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "cli/launch.h"
#include "cli/target.h"
#include "contract/config.h"
#include "observe/metrics/metric_regex.h"
#include "observe/rules/rule_config.h"
#include "spec/request.h"

enum { GPUS_MAX = 1024, PROCS_MAX = 4096 };

void job_flags_done(struct job_flags *flags)
{
    strv_done(&flags->inputs);
    strv_done(&flags->metrics);
    strv_done(&flags->rules);
}

bool job_flags_set_source_dir(json_t *settings, const char *dir, struct error *err)
{
    SCOPED(freep) char *real = realpath(dir, NULL);
    if (!real || !fs_is_dir(real)) {
        return error_errno(err, real ? ENOTDIR : errno, "--source-dir %s", dir);
    }
    json_set_str(settings, SETTING_SOURCE_DIR, real);
    return launch_check_text((char *[]){real, NULL}, err);
}

static bool check_uri(const char *flag, const char *text, struct error *err)
{
    SCOPED(uri_done) struct uri uri = {0};
    return uri_parse(text, &uri, err) || error_wrap(err, "--%s", flag);
}

static bool set_uri(json_t *request, const char *field, const char *flag, const char *text,
                    struct error *err)
{
    if (text) {
        request_set(request, field, json_string(text));
    }
    return !text || check_uri(flag, text, err);
}

/* The channel names the model's own URI, so `rm` knows that this job uses it. */
static bool add_model(json_t *channels, json_t *settings, const char *name, const char *job,
                      struct error *err)
{
    SCOPED(freep) char *uri = NULL;
    bool is_archive;
    if (!target_find_model(job, &uri, &is_archive, err)) {
        return false;
    }
    json_t *channel = request_channel(name, uri);
    json_set_str(channel, "InputMode", "File");
    json_array_append_new(channels, channel);
    if (is_archive) {
        json_object_set_new(json_ensure_object(settings, SETTING_ARCHIVES), name, json_true());
    }
    return true;
}

/* In "data/day=1" and "s3://b/day=1" the equals sign is part of the URI. A flag replaces the
 * request's channel of the same name; those are the first `earlier`. */
static bool add_input(json_t *channels, size_t *earlier, json_t *settings, const char *text,
                      struct error *err)
{
    size_t len = strcspn(text, "=/:");
    bool named = text[len] == '=';
    SCOPED(freep) char *name = named ? xstrndup(text, len) : xstrdup("training");
    const char *uri = named ? text + len + 1 : text;
    for (size_t i = 0; i < *earlier; i++) {
        if (str_eq(json_get_str(json_array_get(channels, i), "ChannelName"), name)) {
            json_array_remove(channels, i);
            --*earlier;
        }
    }
    json_object_del(json_object_get(settings, SETTING_ARCHIVES), name);
    const char *job = fs_exists(uri) ? NULL : str_after(uri, "job:");
    if (job) {
        return add_model(channels, settings, name, job, err) || error_wrap(err, "--input %s", text);
    }
    json_array_append_new(channels, request_channel(name, uri));
    return check_uri("input", uri, err);
}

/* A channel that names a mode of its own keeps it. */
static bool set_input_mode(json_t *request, const char *mode, struct error *err)
{
    if (!str_eq(mode, "File") && !str_eq(mode, "FastFile") && !str_eq(mode, "Pipe")) {
        return error_set(err, ERROR_INVALID, "--input-mode takes File, FastFile or Pipe, not '%s'",
                         mode);
    }
    request_set(request, "AlgorithmSpecification.TrainingInputMode", json_string(mode));
    return true;
}

static bool set_data(json_t *request, json_t *settings, const struct job_flags *flags,
                     struct error *err)
{
    if (flags->inputs.len > 0 && !json_object_get(request, "InputDataConfig")) {
        request_set(request, "InputDataConfig", json_array());
    }
    json_t *channels = json_object_get(request, "InputDataConfig");
    size_t earlier = json_array_size(channels);
    VEC_EACH(input, &flags->inputs) {
        if (!add_input(channels, &earlier, settings, *input, err)) {
            return false;
        }
    }
    /* A place that the user names is not Spotter's to remove. */
    const char *const owned[][2] = {{flags->output, SETTING_OWNS_OUTPUT},
                                    {flags->checkpoints, SETTING_OWNS_CHECKPOINTS},
                                    {flags->tensorboard, SETTING_OWNS_TENSORBOARD}};
    for (size_t i = 0; i < ARRAY_LEN(owned); i++) {
        if (owned[i][0]) {
            json_object_del(settings, owned[i][1]);
        }
    }
    return set_uri(request, "OutputDataConfig.S3OutputPath", "output", flags->output, err) &&
           set_uri(request, "CheckpointConfig.S3Uri", "checkpoints", flags->checkpoints, err) &&
           set_uri(request, "TensorBoardOutputConfig.S3OutputPath", "tensorboard",
                   flags->tensorboard, err);
}

/* A relative path is the script's, which runs in its code folder. */
static bool set_checkpoint_dir(json_t *request, json_t *settings, const char *text,
                               struct error *err)
{
    SCOPED(freep)
    char *joined = *text == '/' ? xstrdup(text) : path_join(SPEC_BASE_DIR "/code", text);
    SCOPED(freep) char *path = path_clean(joined);
    const char *place = path_below(path, SPEC_BASE_DIR);
    bool is_input = place && path_below(place, "input") && !path_below(place, "input/data/code");
    if (!*text || path_below(SPEC_BASE_DIR, path) || is_input) {
        return error_set(
            err, ERROR_INVALID,
            "--checkpoint-dir takes the folder that the script saves in, such as outputs");
    }
    if (place && (path_below(place, "code") || path_below(place, "model") ||
                  path_below(place, "output/data") || path_below(place, "input/data/code"))) {
        json_set_str(settings, SETTING_SAVE_PLACE, place);
    } else {
        request_set(request, "CheckpointConfig.LocalPath", json_string(path));
        json_object_del(settings, SETTING_SAVE_PLACE);
    }
    return true;
}

static bool set_machine(json_t *request, json_t *settings, const struct job_flags *flags,
                        struct error *err)
{
    int64_t gpus = SPEC_ALL_GPUS;
    if (flags->gpus && !str_eq(flags->gpus, "all") &&
        !str_to_int(flags->gpus, 0, GPUS_MAX, &gpus)) {
        return error_set(err, ERROR_INVALID, "--gpus takes a count up to %d or 'all', not '%s'",
                         GPUS_MAX, flags->gpus);
    }
    if (flags->gpus) {
        json_set_int(settings, SETTING_GPUS, gpus);
        json_object_del(settings, SETTING_GROUP_GPUS);
        json_object_del(settings, SETTING_NOTICE);
    }
    if (flags->shm_bytes > 0) {
        json_set_int(settings, SETTING_SHM, flags->shm_bytes);
    }
    if (flags->image) {
        request_set(request, "AlgorithmSpecification.TrainingImage", json_string(flags->image));
        json_set_str(settings, SETTING_IMAGE, flags->image);
    }
    return true;
}

/* It takes the place of any that the request asks for. */
static bool set_launcher(json_t *request, const char *name, struct error *err)
{
    static const char *const switches[][2] = {
        {"mpi", "sagemaker_mpi_enabled"},
        {"torchrun", "sagemaker_torch_distributed_enabled"},
        {"tf-ps", "sagemaker_parameter_server_enabled"},
        {"tf-mirrored", "sagemaker_multi_worker_mirrored_strategy_enabled"},
    };
    if (!name) {
        return true;
    }
    json_t *parameters = json_ensure_object(request, "HyperParameters");
    for (const char *const *key = request_launcher_switches; *key; key++) {
        json_object_del(parameters, *key);
    }
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        if (str_eq(name, switches[i][0])) {
            json_set_str(parameters, switches[i][1], "true");
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "--launcher takes " JOB_FLAGS_LAUNCHERS ", not '%s'",
                     name);
}

bool job_flags_has_launcher(const json_t *request)
{
    for (const char *const *key = request_launcher_switches; *key; key++) {
        SCOPED(freep) char *value = request_hyperparameter(request, *key);
        if (config_is_on(value)) {
            return true;
        }
    }
    return false;
}

static bool set_hosts(json_t *request, const struct job_flags *flags, struct error *err)
{
    if (flags->hosts == 0 || flags->hosts > SPEC_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "--hosts must be from 1 to %d", SPEC_MAX_HOSTS);
    }
    if (flags->hosts > 0 &&
        json_array_size(request_get(request, "ResourceConfig.InstanceGroups"))) {
        return error_set(err, ERROR_INVALID,
                         "the job's instance groups say how many hosts it has; leave --hosts out");
    }
    if (flags->hosts > 0) {
        request_set(request, "ResourceConfig.InstanceCount", json_integer(flags->hosts));
    }
    if (flags->procs_per_host < 0) {
        return true;
    }
    if (flags->procs_per_host == 0 || flags->procs_per_host > PROCS_MAX) {
        return error_set(err, ERROR_INVALID, "--procs-per-host must be from 1 to %d", PROCS_MAX);
    }
    if (flags->launcher ? str_starts(flags->launcher, "tf-") : !job_flags_has_launcher(request)) {
        return error_set(err, ERROR_INVALID,
                         "--procs-per-host needs --launcher mpi or --launcher torchrun");
    }
    request_set(request, "HyperParameters.sagemaker_mpi_num_of_processes_per_host",
                json_sprintf("%d", (int)flags->procs_per_host));
    return true;
}

bool job_flags_apply(const struct job_flags *flags, json_t *request, json_t *settings,
                     struct error *err)
{
    VEC_EACH(rule, &flags->rules) {
        if (!rule_config_add_from_flag(request, *rule, err)) {
            return false;
        }
    }
    return (!flags->source_dir || job_flags_set_source_dir(settings, flags->source_dir, err)) &&
           metric_regex_define(request, &flags->metrics, err) &&
           (!flags->checkpoint_dir ||
            set_checkpoint_dir(request, settings, flags->checkpoint_dir, err)) &&
           (!flags->input_mode || set_input_mode(request, flags->input_mode, err)) &&
           set_data(request, settings, flags, err) && set_machine(request, settings, flags, err) &&
           set_launcher(request, flags->launcher, err) && set_hosts(request, flags, err);
}
