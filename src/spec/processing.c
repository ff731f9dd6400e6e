#include "spec/processing.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "spec/request.h"
#include "spec/schema.h"
#include "spec/spec.h"

#define LOCAL_ROOT SPEC_BASE_DIR "/processing"

enum { CHANNEL_NAME_MAX = 64 };

static bool local_path_valid(const char *path, struct error *err)
{
    SCOPED(freep) char *clean = *path == '/' ? path_clean(path) : NULL;
    return (clean && path_below(clean, LOCAL_ROOT)) ||
           error_set(err, ERROR_INVALID, "'%s' must be a folder in " LOCAL_ROOT "/", path);
}

static const struct field s3_input[] = {
    {"S3Uri", URI, REQUIRED},
    {"LocalPath", TEXT(1, 256), .check = local_path_valid, REQUIRED},
    {"S3DataType", ONE_OF("S3Prefix ManifestFile")},
    {"S3InputMode", ONE_OF("File Pipe")},
    {"S3DataDistributionType", ONE_OF("FullyReplicated ShardedByS3Key")},
    {"S3CompressionType", ONE_OF("None Gzip")},
    {0},
};

static const struct field input[] = {
    {"InputName", TEXT(1, 256), REQUIRED},
    {"AppManaged", BOOL},
    {"DatasetDefinition", REFUSED},
    {"S3Input", OBJECT(s3_input), REQUIRED},
    {0},
};

static const struct field s3_output[] = {
    {"S3Uri", URI, REQUIRED},
    {"LocalPath", TEXT(1, 256), .check = local_path_valid, REQUIRED},
    {"S3UploadMode", ONE_OF("Continuous EndOfJob")},
    {0},
};

static const struct field output[] = {
    {"OutputName", TEXT(1, 256), REQUIRED},
    {"AppManaged", BOOL},
    {"FeatureStoreOutput", REFUSED},
    {"S3Output", OBJECT(s3_output), REQUIRED},
    {0},
};

static const struct field outputs[] = {
    {"Outputs", LIST(10, OBJECT(output))},
    {"KmsKeyId", TEXT(0, 2048)},
    {0},
};

static const struct field cluster[] = {
    {"InstanceCount", INT(1, SPEC_MAX_HOSTS)},
    {"InstanceType", TEXT(1, 64)},
    {"VolumeSizeInGB", INT(0, INT32_MAX)},
    {"VolumeKmsKeyId", TEXT(0, 2048)},
    {0},
};

static const struct field resources[] = {{"ClusterConfig", OBJECT(cluster), REQUIRED}, {0}};
static const struct field stopping[] = {{"MaxRuntimeInSeconds", INT(1, INT32_MAX)}, {0}};

static const struct field application[] = {
    {"ImageUri", TEXT(0, 255)},
    {"ContainerEntrypoint", LIST(100, TEXT(0, 256))},
    {"ContainerArguments", LIST(100, TEXT(0, 256))},
    {0},
};

static const struct field network[] = {
    {"EnableInterContainerTrafficEncryption", BOOL},
    {"EnableNetworkIsolation", BOOL},
    {"VpcConfig", ECHOED},
    {0},
};

/* The variables and the tags are checked with the plan. */
static const struct field job[] = {
    {"ProcessingJobName", TEXT(0, INT32_MAX), .check = request_name_valid},
    {"ProcessingInputs", LIST(10, OBJECT(input))},
    {"ProcessingOutputConfig", OBJECT(outputs)},
    {"ProcessingResources", OBJECT(resources)},
    {"StoppingCondition", OBJECT(stopping)},
    {"AppSpecification", OBJECT(application), REQUIRED},
    {"Environment", ECHOED},
    {"NetworkConfig", OBJECT(network)},
    {"RoleArn", TEXT(0, 2048)},
    {"Tags", LIST(50, ECHOED)},
    {"ExperimentConfig", ECHOED},
    {0},
};

static bool check_unmanaged(const json_t *entry, struct error *err)
{
    return !json_get_bool(entry, "AppManaged") ||
           error_set(err, ERROR_INVALID, "AppManaged is not supported; remove it");
}

/* An input's name may be any text, but a channel's is that of a folder. */
static char *channel_name_of(const json_t *entry, size_t index)
{
    const char *name = json_get_str(entry, "InputName");
    struct error unfit;
    return strlen(name) <= CHANNEL_NAME_MAX && request_channel_name_valid(name, &unfit)
               ? xstrdup(name)
               : xasprintf("input-number-%zu", index + 1);
}

static bool add_input(json_t *plan, json_t *entry, size_t index, struct error *err)
{
    static const char *const carried[][2] = {
        {"DataSource.S3DataSource.S3DataType", "S3Input.S3DataType"},
        {"DataSource.S3DataSource.S3DataDistributionType", "S3Input.S3DataDistributionType"},
        {"InputMode", "S3Input.S3InputMode"},
        {"CompressionType", "S3Input.S3CompressionType"},
    };
    request_default(entry, "S3Input.S3DataType", json_string("S3Prefix"));
    SCOPED(freep) char *name = channel_name_of(entry, index);
    SCOPED(freep) char *path = path_clean(request_get_str(entry, "S3Input.LocalPath"));
    json_t *paths = request_get(plan, "Settings." SETTING_INPUT_PATHS);
    const char *other;
    const json_t *taken;
    json_object_foreach(paths, other, taken) {
        if (str_eq(json_string_value(taken), path)) {
            return error_set(err, ERROR_INVALID,
                             "the input %s goes to %s too; give each a LocalPath of its own", other,
                             path);
        }
    }
    json_set_str(paths, name, path);
    json_t *channel = request_channel(name, request_get_str(entry, "S3Input.S3Uri"));
    for (size_t i = 0; i < ARRAY_LEN(carried); i++) {
        request_carry(channel, carried[i][0], entry, carried[i][1]);
    }
    json_array_append_new(request_get(plan, "Request.InputDataConfig"), channel);
    return check_unmanaged(entry, err);
}

static bool add_output(json_t *plan, json_t *entry, struct error *err)
{
    request_default(entry, "S3Output.S3UploadMode", json_string("EndOfJob"));
    if (!check_unmanaged(entry, err) || !request_settle_uri(entry, "S3Output.S3Uri", err)) {
        return false;
    }
    const char *uri = request_get_str(entry, "S3Output.S3Uri");
    SCOPED(freep) char *path = path_clean(request_get_str(entry, "S3Output.LocalPath"));
    json_array_append_new(
        request_get(plan, "Settings." SETTING_OUTPUTS),
        json_pack("{ss ss% ss sb}", "Name", json_get_str(entry, "OutputName"), "Uri", uri,
                  strlen(uri) - str_ends(uri, "/"), "Path", path, "Continuous",
                  str_eq(request_get_str(entry, "S3Output.S3UploadMode"), "Continuous")));
    return true;
}

bool processing_compile(json_t *request, json_t *plans, struct error *err)
{
    static const char *const carried[][2] = {
        {"AlgorithmSpecification.TrainingImage", "AppSpecification.ImageUri"},
        {"AlgorithmSpecification.ContainerEntrypoint", "AppSpecification.ContainerEntrypoint"},
        {"AlgorithmSpecification.ContainerArguments", "AppSpecification.ContainerArguments"},
        {"ResourceConfig", "ProcessingResources.ClusterConfig"},
        {"StoppingCondition", "StoppingCondition"},
        {"EnableNetworkIsolation", "NetworkConfig.EnableNetworkIsolation"},
        {"Environment", "Environment"},
        {"RoleArn", "RoleArn"},
    };
    if (!schema_check(&(struct field){OBJECT(job)}, request, "", err)) {
        return false;
    }
    request_default(request, "ProcessingResources.ClusterConfig.InstanceCount", json_integer(1));
    json_t *plan = json_pack("{s{s[]} s{s{} s[]}}", "Request", "InputDataConfig", "Settings",
                             SETTING_INPUT_PATHS, SETTING_OUTPUTS);
    json_array_append_new(plans, plan);
    for (size_t i = 0; i < ARRAY_LEN(carried); i++) {
        request_carry(json_object_get(plan, "Request"), carried[i][0], request, carried[i][1]);
    }
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(request, "ProcessingInputs"), i, entry) {
        if (!add_input(plan, entry, i, err)) {
            return error_wrap(err, "ProcessingInputs[%zu]", i);
        }
    }
    json_array_foreach(request_get(request, "ProcessingOutputConfig.Outputs"), i, entry) {
        if (!add_output(plan, entry, err)) {
            return error_wrap(err, "ProcessingOutputConfig.Outputs[%zu]", i);
        }
    }
    return true;
}
