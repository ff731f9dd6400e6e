#include "spec/request.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "spec/schema.h"

static bool made_of(const char *text, const char *punctuation)
{
    while (isalnum((unsigned char)*text) || (*text && strchr(punctuation, *text))) {
        text++;
    }
    return !*text;
}

bool request_name_valid(const char *name, struct error *err)
{
    size_t len = strlen(name);
    if (len == 0 || len > REQUEST_NAME_MAX || !made_of(name, "-") || name[0] == '-' ||
        name[len - 1] == '-') {
        return error_set(err, ERROR_INVALID,
                         "'%s' cannot be a job's name; use up to %d letters, digits and inner "
                         "hyphens",
                         name, REQUEST_NAME_MAX);
    }
    return true;
}

char *request_name_numbered(const char *stem, int number)
{
    SCOPED(freep) char *suffix = number > 1 ? xasprintf("-%d", number) : xstrdup("");
    return xasprintf("%.*s%s", REQUEST_NAME_MAX - (int)strlen(suffix), stem, suffix);
}

char *request_name_mend(const char *typed)
{
    const char *start = typed + strspn(typed, "._");
    size_t len = strlen(start);
    while (len > 0 && strchr("._", start[len - 1])) {
        len--;
    }
    char *name = len > 0 && made_of(typed, "._-") ? xstrndup(start, len) : NULL;
    for (char *c = name; c && (c = strpbrk(c, "._"));) {
        *c = '-';
    }
    return name ?: xstrdup(typed);
}

bool request_channel_name_valid(const char *name, struct error *err)
{
    return (made_of(name, "._-") && !str_eq(name, ".") && !str_eq(name, "..")) ||
           error_set(err, ERROR_INVALID,
                     "'%s' cannot be a channel's name; use letters, digits, '.', '_' and '-'",
                     name);
}

static bool variable_name_valid(const char *name, struct error *err)
{
    return (made_of(name, "_") && !isdigit((unsigned char)name[0])) ||
           error_set(err, ERROR_INVALID,
                     "'%s' cannot be a variable's name; use letters, digits and '_'", name);
}

static const struct field s3_source[] = {
    {"S3DataType", ONE_OF("S3Prefix ManifestFile AugmentedManifestFile")},
    {"S3Uri", URI, REQUIRED},
    {"S3DataDistributionType", ONE_OF("FullyReplicated ShardedByS3Key")},
    {"AttributeNames", LIST(16, TEXT(1, 256))},
    {"InstanceGroupNames", LIST(5, TEXT(1, 64))},
    {"ModelAccessConfig", ECHOED},
    {"HubAccessConfig", ECHOED},
    {0},
};

static const struct field data_source[] = {
    {"S3DataSource", OBJECT(s3_source), REQUIRED},
    {"FileSystemDataSource", REFUSED},
    {"DatasetSource", REFUSED},
    {0},
};

static const struct field shuffle[] = {{"Seed", INT(INT64_MIN, INT64_MAX), REQUIRED}, {0}};

static const struct field channel[] = {
    {"ChannelName", TEXT(1, 64), .check = request_channel_name_valid, REQUIRED},
    {"DataSource", OBJECT(data_source), REQUIRED},
    {"ContentType", TEXT(0, 256)},
    {"CompressionType", ONE_OF("None Gzip")},
    {"RecordWrapperType", ONE_OF("None RecordIO")},
    {"InputMode", ONE_OF("File FastFile Pipe")},
    {"ShuffleConfig", OBJECT(shuffle)},
    {0},
};

static const struct field metric[] = {
    {"Name", TEXT(1, 255), REQUIRED},
    {"Regex", TEXT(1, 500), REQUIRED},
    {0},
};

static const struct field algorithm[] = {
    {"TrainingImage", TEXT(0, 255)},
    {"AlgorithmName", REFUSED},
    {"TrainingInputMode", ONE_OF("File FastFile Pipe")},
    {"MetricDefinitions", LIST(40, OBJECT(metric))},
    {"EnableSageMakerMetricsTimeSeries", BOOL},
    {"ContainerEntrypoint", LIST(100, TEXT(0, 256))},
    {"ContainerArguments", LIST(100, TEXT(0, 256))},
    {"TrainingImageConfig", REFUSED},
    {0},
};

static const struct field output[] = {
    {"S3OutputPath", URI},
    {"CompressionType", ONE_OF("GZIP NONE")},
    {"KmsKeyId", TEXT(0, 2048)},
    {0},
};

static const struct field instance_group[] = {
    {"InstanceGroupName", TEXT(1, 64), REQUIRED},
    {"InstanceType", TEXT(1, 64), REQUIRED},
    {"InstanceCount", INT(1, INT32_MAX), REQUIRED},
    {0},
};

static const struct field resources[] = {
    {"InstanceType", TEXT(1, 64)},
    {"InstanceCount", INT(0, INT32_MAX)},
    {"InstanceGroups", LIST(5, OBJECT(instance_group))},
    {"InstancePreferences", REFUSED},
    {"SelectedInstanceType", TEXT(1, 64)},
    {"SelectedInstanceCount", INT(0, INT32_MAX)},
    {"VolumeSizeInGB", INT(0, INT32_MAX)},
    {"VolumeKmsKeyId", TEXT(0, 2048)},
    {"KeepAlivePeriodInSeconds", INT(0, 21600)},
    {"TrainingPlanArn", TEXT(50, 2048)},
    {"InstancePlacementConfig", ECHOED},
    {0},
};

static const struct field stopping[] = {
    {"MaxRuntimeInSeconds", INT(1, INT32_MAX)},
    {"MaxWaitTimeInSeconds", INT(1, INT32_MAX)},
    {"MaxPendingTimeInSeconds", INT(1800, 2419200)},
    {0},
};

static const struct field checkpoints[] = {{"S3Uri", URI}, {"LocalPath", TEXT(1, 4096)}, {0}};

static const struct field tensorboard[] = {
    {"S3OutputPath", URI},
    {"LocalPath", TEXT(1, 4096)},
    {0},
};

static const struct field retry[] = {{"MaximumRetryAttempts", INT(1, 30), REQUIRED}, {0}};

static const struct field tag[] = {
    {"Key", TEXT(1, 128), REQUIRED},
    {"Value", TEXT(0, 256), REQUIRED},
    {0},
};

static const struct field parameter_name = {TEXT(0, 256)};
static const struct field parameter_value = {TEXT(0, 2500)};
static const struct field variable_name = {TEXT(1, 512), .check = variable_name_valid};
static const struct field variable_value = {TEXT(0, 512)};

static const struct field job[] = {
    {"TrainingJobName", TEXT(0, INT32_MAX), .check = request_name_valid},
    {"HyperParameters", MAP(100, parameter_name, parameter_value)},
    {"Environment", MAP(100, variable_name, variable_value)},
    {"AlgorithmSpecification", OBJECT(algorithm)},
    {"InputDataConfig", LIST(20, OBJECT(channel))},
    {"OutputDataConfig", OBJECT(output)},
    {"ResourceConfig", OBJECT(resources)},
    {"StoppingCondition", OBJECT(stopping)},
    {"CheckpointConfig", OBJECT(checkpoints)},
    {"TensorBoardOutputConfig", OBJECT(tensorboard)},
    {"RetryStrategy", OBJECT(retry)},
    {"Tags", LIST(50, OBJECT(tag))},
    {"EnableNetworkIsolation", BOOL},
    {"EnableManagedSpotTraining", BOOL},
    {"RoleArn", TEXT(0, 2048)},
    {"VpcConfig", ECHOED},
    {"EnableInterContainerTrafficEncryption", BOOL},
    {"DebugHookConfig", ECHOED},
    {"DebugRuleConfigurations", LIST(20, ECHOED)},
    {"ExperimentConfig", ECHOED},
    {"ProfilerConfig", ECHOED},
    {"ProfilerRuleConfigurations", LIST(20, ECHOED)},
    {"RemoteDebugConfig", ECHOED},
    {"InfraCheckConfig", ECHOED},
    {"SessionChainingConfig", ECHOED},
    {"DetailedObservabilityConfig", ECHOED},
    {"ServerlessJobConfig", REFUSED},
    {"MlflowConfig", REFUSED},
    {"ModelPackageConfig", REFUSED},
    {0},
};

bool request_validate(const json_t *request, struct error *err)
{
    return schema_check(&(struct field){OBJECT(job)}, request, "", err);
}

bool request_validate_local(const json_t *request, struct error *err)
{
    static const struct field value = {TEXT(0, 32000)};
    static const struct field variables = {MAP(1000, variable_name, value)};
    const json_t *env = json_object_get(request, "Environment");
    SCOPED_JSON json_t *rest = json_copy((json_t *)request);
    json_object_del(rest, "Environment");
    return request_validate(rest, err) &&
           (!env || schema_check(&variables, env, "Environment", err));
}

json_t *request_get(const json_t *request, const char *path)
{
    size_t len = strcspn(path, ".");
    json_t *value = json_object_getn(request, path, len);
    return path[len] ? request_get(value, path + len + 1) : value;
}

const char *request_get_str(const json_t *request, const char *path)
{
    return json_string_value(request_get(request, path));
}

void request_set(json_t *request, const char *path, json_t *value)
{
    size_t len = strcspn(path, ".");
    SCOPED(freep) char *key = xstrndup(path, len);
    if (path[len]) {
        request_set(json_ensure_object(request, key), path + len + 1, value);
    } else if (value) {
        json_object_set_new(request, key, value);
    } else {
        json_object_del(request, key);
    }
}

bool request_settle_uri(json_t *object, const char *path, struct error *err)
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
    return true;
}

json_t *request_channel(const char *name, const char *uri)
{
    return json_pack("{ss s{s{ss ss ss}}}", "ChannelName", name, "DataSource", "S3DataSource",
                     "S3DataType", "S3Prefix", "S3Uri", uri, "S3DataDistributionType",
                     "FullyReplicated");
}

const char *const request_launcher_switches[] = {
    "sagemaker_mpi_enabled",
    "sagemaker_pytorch_ddp_enabled",
    "sagemaker_torch_distributed_enabled",
    "sagemaker_distributed_dataparallel_enabled",
    "sagemaker_pytorch_xla_multi_worker_enabled",
    "sagemaker_parameter_server_enabled",
    "sagemaker_multi_worker_mirrored_strategy_enabled",
    NULL,
};

char *request_hyperparameter(const json_t *request, const char *name)
{
    const char *text = json_get_str(json_object_get(request, "HyperParameters"), name);
    SCOPED_JSON json_t *decoded = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    return xstrdup(json_string_value(decoded) ?: text);
}

void request_set_hyperparameter(json_t *request, const char *name, const char *value)
{
    SCOPED_JSON json_t *text = json_text(value);
    SCOPED(freep) char *encoded = json_compact(text);
    json_set_str(json_ensure_object(request, "HyperParameters"), name, encoded);
}

void request_carry(json_t *to, const char *to_path, const json_t *from, const char *from_path)
{
    json_t *value = request_get(from, from_path);
    if (value) {
        request_set(to, to_path, json_deep_copy(value));
    }
}

void request_default(json_t *request, const char *path, json_t *value)
{
    if (request_get(request, path)) {
        json_decref(value);
    } else {
        request_set(request, path, value);
    }
}
