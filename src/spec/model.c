#include "spec/model.h"

#include <string.h>

#include "base/str.h"
#include "formats/jsonpath.h"
#include "spec/request.h"
#include "spec/spec.h"

#define CODE_VARIABLE "SAGEMAKER_SUBMIT_DIRECTORY"
#define NAME TEXT(0, INT32_MAX), .check = request_name_valid

/* A model that nobody calls is quiet, so its supervisor watches it in place of the watchdog. */
#define NO_STALL_MS (3650 * DAY_MS)
#define STOP_GRACE_MS (30 * SECOND_MS)

static const struct field s3_model[] = {
    {"S3Uri", URI, REQUIRED},
    {"S3DataType", ONE_OF("S3Prefix S3Object")},
    {"CompressionType", ONE_OF("None Gzip")},
    {"ModelAccessConfig", ECHOED},
    {0},
};

static const struct field model_source[] = {{"S3DataSource", OBJECT(s3_model), REQUIRED}, {0}};

/* The variables are checked with the plan. */
static const struct field container[] = {
    {"ContainerHostname", TEXT(0, 63)},
    {"Image", TEXT(1, 255)},
    {"ImageConfig", ECHOED},
    {"Mode", ONE_OF("SingleModel")},
    {"ModelDataUrl", URI},
    {"ModelDataSource", OBJECT(model_source)},
    {"Environment", ECHOED},
    {"ModelPackageName", TEXT(1, 256)},
    {"AdditionalModelDataSources", REFUSED},
    {"MultiModelConfig", REFUSED},
    {0},
};

const struct field model_fields[] = {
    {"ModelName", NAME, REQUIRED},
    {"PrimaryContainer", OBJECT(container)},
    {"Containers", LIST(15, OBJECT(container))},
    {"InferenceExecutionConfig", ECHOED},
    {"ExecutionRoleArn", TEXT(0, 2048)},
    {"EnableNetworkIsolation", BOOL},
    {"VpcConfig", ECHOED},
    {"Tags", LIST(50, ECHOED)},
    {0},
};

static const struct field variant[] = {
    {"VariantName", NAME, REQUIRED},
    {"ModelName", NAME, REQUIRED},
    {"InitialInstanceCount", INT(1, INT32_MAX)},
    {"InstanceType", TEXT(1, 64)},
    {"InitialVariantWeight", NUMBER},
    {"VolumeSizeInGB", INT(1, INT32_MAX)},
    {"ModelDataDownloadTimeoutInSeconds", INT(1, 3600)},
    {"ContainerStartupHealthCheckTimeoutInSeconds", INT(1, 3600)},
    {"InferenceAmiVersion", TEXT(0, 256)},
    {"EnableSSMAccess", BOOL},
    {"ServerlessConfig", ECHOED},
    {"RoutingConfig", ECHOED},
    {"ManagedInstanceScaling", REFUSED},
    {"AcceleratorType", REFUSED},
    {0},
};

const struct field model_config_fields[] = {
    {"EndpointConfigName", NAME, REQUIRED},
    {"ProductionVariants", LIST(1, OBJECT(variant)), .min = 1, REQUIRED},
    {"ExecutionRoleArn", TEXT(0, 2048)},
    {"KmsKeyId", TEXT(0, 2048)},
    {"VpcConfig", ECHOED},
    {"EnableNetworkIsolation", BOOL},
    {"Tags", LIST(50, ECHOED)},
    {"AsyncInferenceConfig", REFUSED},
    {"DataCaptureConfig", REFUSED},
    {"ExplainerConfig", REFUSED},
    {"ShadowProductionVariants", REFUSED},
    {0},
};

json_t *model_container(const json_t *model)
{
    return json_object_get(model, "PrimaryContainer")
               ?: json_array_get(json_object_get(model, "Containers"), 0);
}

bool model_check(const json_t *model, struct error *err)
{
    size_t count = json_array_size(json_object_get(model, "Containers")) +
                   (json_object_get(model, "PrimaryContainer") != NULL);
    if (count != 1) {
        return error_set(err, ERROR_INVALID, "a model must have one container, and this has %zu",
                         count);
    }
    const json_t *own = model_container(model);
    SCOPED_JSON json_t *variables =
        json_pack("{sO*}", "Environment", json_object_get(own, "Environment"));
    return request_validate(variables, err) &&
           (json_get_str(own, "Image") ||
            error_set(err, ERROR_INVALID, "the model's container needs an Image"));
}

static void add_model_data(json_t *plan, const json_t *own)
{
    const json_t *source = request_get(own, "ModelDataSource.S3DataSource");
    const char *uri = json_get_str(own, "ModelDataUrl") ?: json_get_str(source, "S3Uri");
    if (!uri) {
        return;
    }
    json_array_append_new(request_get(plan, "Request.InputDataConfig"),
                          request_channel(MODEL_CHANNEL, uri));
    request_set(plan, "Settings." SETTING_INPUT_PATHS "." MODEL_CHANNEL, json_string(MODEL_DIR));
    if (!source || str_eq(json_get_str(source, "CompressionType"), "Gzip")) {
        request_set(plan, "Settings." SETTING_ARCHIVES "." MODEL_CHANNEL, json_true());
    }
}

/* The agent fetches code from S3, since the model's container has no network. */
static void add_code(json_t *request)
{
    const char *uri = request_get_str(request, "Environment." CODE_VARIABLE);
    if (uri && str_starts(uri, "s3://")) {
        request_set_hyperparameter(request, "sagemaker_submit_directory", uri);
        request_set(request, "Environment." CODE_VARIABLE, json_string(SPEC_BASE_DIR "/code"));
    }
}

/* Takes the reference to `variables`, which are added to the model's. */
static json_t *add_plan(json_t *plans, const json_t *model, const char *instance_type,
                        json_t *variables)
{
    const json_t *own = model_container(model);
    json_object_update_missing(variables, json_object_get(own, "Environment"));
    json_t *plan =
        json_pack("{s{s[] so s{ss}} s{sI sI}}", "Request", "InputDataConfig", "Environment",
                  variables, "ResourceConfig", "InstanceType", instance_type ?: "ml.m5.large",
                  "Settings", SETTING_STALL_AFTER, (json_int_t)NO_STALL_MS, SETTING_STOP_GRACE,
                  (json_int_t)STOP_GRACE_MS);
    json_t *request = json_object_get(plan, "Request");
    request_carry(request, "AlgorithmSpecification.TrainingImage", own, "Image");
    request_carry(request, "RoleArn", model, "ExecutionRoleArn");
    request_carry(request, "EnableNetworkIsolation", model, "EnableNetworkIsolation");
    add_model_data(plan, own);
    add_code(request);
    json_array_append_new(plans, plan);
    return plan;
}

bool model_compile_endpoint(json_t *request, json_t *plans, struct error *err)
{
    const json_t *model = json_object_get(request, "Model");
    if (!model_container(model)) {
        return error_set(err, ERROR_INVALID, "the request has no model");
    }
    add_plan(plans, model, request_get_str(request, "Variant.InstanceType"), json_object());
    json_object_del(request, "Model");
    return true;
}

static bool path_valid(const char *text, struct error *err)
{
    SCOPED(jsonpath_freep) struct jsonpath *path = NULL;
    return jsonpath_parse(text, &path, err);
}

static const struct field s3_input[] = {
    {"S3Uri", URI, REQUIRED},
    {"S3DataType", ONE_OF("S3Prefix ManifestFile")},
    {0},
};

static const struct field input_source[] = {{"S3DataSource", OBJECT(s3_input), REQUIRED}, {0}};

static const struct field transform_input[] = {
    {"DataSource", OBJECT(input_source), REQUIRED},
    {"ContentType", TEXT(0, 256)},
    {"CompressionType", ONE_OF("None Gzip")},
    {"SplitType", ONE_OF("None Line RecordIO TFRecord")},
    {0},
};

static const struct field transform_output[] = {
    {"S3OutputPath", URI, REQUIRED},
    {"Accept", TEXT(0, 256)},
    {"AssembleWith", ONE_OF("None Line")},
    {"KmsKeyId", TEXT(0, 2048)},
    {0},
};

static const struct field transform_resources[] = {
    {"InstanceType", TEXT(1, 64), REQUIRED},
    {"InstanceCount", INT(1, SPEC_MAX_HOSTS), REQUIRED},
    {"VolumeKmsKeyId", TEXT(0, 2048)},
    {"TransformAmiVersion", TEXT(0, 256)},
    {0},
};

static const struct field client[] = {
    {"InvocationsTimeoutInSeconds", INT(1, 3600)},
    {"InvocationsMaxRetries", INT(0, 3)},
    {0},
};

static const struct field data_processing[] = {
    {"InputFilter", TEXT(0, 256), .check = path_valid},
    {"OutputFilter", TEXT(0, 256), .check = path_valid},
    {"JoinSource", ONE_OF("Input None")},
    {0},
};

static const struct field transform[] = {
    {"TransformJobName", NAME},
    {"ModelName", NAME, REQUIRED},
    {"Model", ECHOED, REQUIRED},
    {"MaxConcurrentTransforms", INT(0, TRANSFORM_MAX_CALLS)},
    {"MaxPayloadInMB", INT(0, TRANSFORM_MAX_MIB)},
    {"BatchStrategy", ONE_OF("MultiRecord SingleRecord")},
    {"ModelClientConfig", OBJECT(client)},
    {"Environment", ECHOED},
    {"TransformInput", OBJECT(transform_input), REQUIRED},
    {"TransformOutput", OBJECT(transform_output), REQUIRED},
    {"TransformResources", OBJECT(transform_resources), REQUIRED},
    {"DataProcessing", OBJECT(data_processing)},
    {"DataCaptureConfig", REFUSED},
    {"ExperimentConfig", ECHOED},
    {"Tags", LIST(50, ECHOED)},
    {0},
};

static void tell_number(json_t *variables, const char *name, const json_t *number)
{
    if (number) {
        json_object_set_new(variables, name, json_sprintf("%lld", json_integer_value(number)));
    }
}

static json_t *transform_variables(const json_t *request)
{
    json_t *variables = json_deep_copy(json_object_get(request, "Environment")) ?: json_object();
    const char *strategy = json_get_str(request, "BatchStrategy");
    json_set_str(variables, "SAGEMAKER_BATCH", "true");
    tell_number(variables, "SAGEMAKER_MAX_PAYLOAD_IN_MB",
                json_object_get(request, "MaxPayloadInMB"));
    tell_number(variables, "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS",
                json_object_get(request, "MaxConcurrentTransforms"));
    if (strategy) {
        json_set_str(variables, "SAGEMAKER_BATCH_STRATEGY",
                     str_eq(strategy, "MultiRecord") ? "MULTI_RECORD" : "SINGLE_RECORD");
    }
    return variables;
}

bool model_compile_transform(json_t *request, json_t *plans, struct error *err)
{
    if (!schema_check(&(struct field){OBJECT(transform)}, request, "", err) ||
        !request_settle_uri(request, "TransformOutput.S3OutputPath", err)) {
        return false;
    }
    /* One machine does all the work, and clients wait for a log from each instance. */
    request_set(request, "TransformResources.InstanceCount", json_integer(1));
    json_t *plan = add_plan(plans, json_object_get(request, "Model"),
                            request_get_str(request, "TransformResources.InstanceType"),
                            transform_variables(request));
    const json_t *source = request_get(request, "TransformInput.DataSource.S3DataSource");
    json_t *channel = request_channel(TRANSFORM_CHANNEL, json_get_str(source, "S3Uri"));
    request_carry(channel, "DataSource.S3DataSource.S3DataType", source, "S3DataType");
    json_array_append_new(request_get(plan, "Request.InputDataConfig"), channel);
    const char *uri = request_get_str(request, "TransformOutput.S3OutputPath");
    request_set(plan, "Settings." SETTING_OUTPUTS,
                json_pack("[{ss ss% ss}]", "Name", "answers", "Uri", uri,
                          strlen(uri) - str_ends(uri, "/"), "Path", TRANSFORM_OUTPUT_DIR));
    json_object_del(request, "Model");
    return true;
}
