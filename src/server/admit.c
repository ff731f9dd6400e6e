#include "server/admit.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "job/submit.h"
#include "server/keys.h"
#include "server/service.h"
#include "spec/request.h"
#include "store/store.h"

int admit_gpus_of(const char *instance_type)
{
    static const struct {
        const char *pattern;
        int count;
    } types[] = {
        {"ml.p2.xlarge", 1},        {"ml.p2.16xlarge", 16},     {"ml.p3.2xlarge", 1},
        {"ml.p3.8xlarge", 4},       {"ml.p5.4xlarge", 1},       {"ml.p6e-gb200.*", 4},
        {"ml.p[0-9]*", 8},          {"ml.g7e.12xlarge", 2},     {"ml.g[0-9]*.12xlarge", 4},
        {"ml.g[0-9]*.24xlarge", 4}, {"ml.g[0-9]*.48xlarge", 8}, {"ml.g[0-9]*", 1},
    };
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (fnmatch(types[i].pattern, instance_type, 0) == 0) {
            return types[i].count;
        }
    }
    return 0;
}

static bool check_pattern(const json_t *request, const char *field, const char *pattern,
                          const char *example, struct error *err)
{
    const char *text = request_get_str(request, field);
    if (!text) {
        return error_set(err, ERROR_INVALID, "%s is required", field);
    }
    return fnmatch(pattern, text, 0) == 0 ||
           error_set(err, ERROR_INVALID, "%s must be like %s, not '%s'", field, example, text);
}

/* What the API requires beyond what a job file does. */
static bool check_required(const json_t *request, struct error *err)
{
    const json_t *count = request_get(request, "ResourceConfig.InstanceCount");
    if (count && json_integer_value(count) == 0) {
        return error_set(err, ERROR_INVALID, "ResourceConfig.InstanceCount must be at least 1");
    }
    return check_pattern(request, "TrainingJobName", "*", "", err) &&
           check_pattern(request, "RoleArn", "arn:aws*:iam::????????????:role/?*", SERVICE_ROLE,
                         err) &&
           check_pattern(request, "AlgorithmSpecification.TrainingImage", "?*", "name:tag", err) &&
           check_pattern(request, "ResourceConfig.InstanceType", "ml.?*.?*", "ml.m5.large", err) &&
           check_pattern(request, "OutputDataConfig.S3OutputPath", "?*", "s3://bucket/jobs", err);
}

/* The path without links, as far as it exists. */
static char *resolve(const char *path)
{
    char *real = realpath(path, NULL);
    if (real) {
        return real;
    }
    SCOPED(freep) char *parent = path_dir(path);
    SCOPED(freep) char *real_parent = resolve(parent);
    return path_join(real_parent, path_base(path));
}

static bool check_place(const struct server_config *config, const char *field, const char *text,
                        struct error *err)
{
    SCOPED(uri_done) struct uri uri = {0};
    if (!text || !uri_parse(text, &uri, err) || uri.kind == URI_S3) {
        return !text || uri.path || error_wrap(err, "%s", field);
    }
    SCOPED(freep) char *real = resolve(uri.path);
    VEC_EACH(folder, &config->allowed) {
        const char *inside = path_below(real, *folder);
        if (inside && (!*inside || path_is_confined(inside))) {
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "%s names %s on the server's machine; use s3://, or have the operator allow "
                     "that folder with 'spotter serve --allow-path'",
                     field, uri.path);
}

static bool check_parameter(const struct server_config *config, const json_t *request,
                            const char *name, struct error *err)
{
    SCOPED(freep) char *text = request_hyperparameter(request, name);
    SCOPED(freep) char *path = text && text[0] == '/' ? path_clean(text) : NULL;
    return (path && path_below(path, SPEC_BASE_DIR)) || check_place(config, name, text, err);
}

static bool check_places(const struct server_config *config, const json_t *request, bool on_host,
                         struct error *err)
{
    static const char *const fields[] = {"OutputDataConfig.S3OutputPath", "CheckpointConfig.S3Uri",
                                         "TensorBoardOutputConfig.S3OutputPath"};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (!check_place(config, fields[i], request_get_str(request, fields[i]), err)) {
            return false;
        }
    }
    size_t i;
    const json_t *channel;
    json_array_foreach(json_object_get(request, "InputDataConfig"), i, channel) {
        SCOPED(freep) char *field = xasprintf("InputDataConfig[%zu]", i);
        const char *uri = request_get_str(channel, "DataSource.S3DataSource.S3Uri");
        const char *type = request_get_str(channel, "DataSource.S3DataSource.S3DataType");
        if (!check_place(config, field, uri, err)) {
            return false;
        }
        if (type && !str_eq(type, "S3Prefix") && !str_starts(uri, "s3://")) {
            return error_set(err, ERROR_INVALID, "%s: a manifest must be on S3", field);
        }
    }
    /* In an image these are the image's own paths. */
    return !on_host || (check_parameter(config, request, "sagemaker_submit_directory", err) &&
                        check_parameter(config, request, "sagemaker_s3_output", err));
}

/* NULL runs the job on the host. */
static const char *choose_image(const struct server_config *config, const char *asked)
{
    if (config->images == IMAGES_HOST) {
        return NULL;
    }
    VEC_EACH(rule, &config->image_map) {
        size_t len = strcspn(*rule, "=");
        SCOPED(freep) char *pattern = xstrndup(*rule, len);
        if (fnmatch(pattern, asked, 0) == 0) {
            return *rule + len + 1;
        }
    }
    return config->images == IMAGES_CONTAINER ? asked : NULL;
}

static json_t *choose_settings(const struct server_config *config, const json_t *request)
{
    const char *asked = request_get_str(request, "AlgorithmSpecification.TrainingImage");
    const char *type = request_get_str(request, "ResourceConfig.InstanceType");
    const char *image = choose_image(config, asked);
    int gpus = admit_gpus_of(type);
    SCOPED(strv_done) struct strv notices = {0};
    if (!image) {
        strv_addf(&notices, "running on the server's own Python, not in the image %s", asked);
    }
    if (gpus > 0 && config->gpus == 0) {
        strv_addf(&notices, "running on the CPU, since this machine has no GPU for %s", type);
    } else if (gpus > config->gpus) {
        strv_addf(&notices, "using this machine's %d of the %d GPUs of %s", config->gpus, gpus,
                  type);
    }
    SCOPED(freep) char *notice = notices.len > 0 ? strv_join(&notices, "; ") : NULL;
    json_t *settings = json_object();
    json_set_str(settings, SETTING_IMAGE, image);
    json_set_str(settings, SETTING_NOTICE, notice);
    json_set_str(settings, SETTING_EMBEDDED_STORE, config->s3_endpoint ? NULL : config->store_root);
    json_set_int(settings, SETTING_GPUS, MIN(gpus, config->gpus));
    json_set_int(settings, SETTING_MAX_JOBS, config->max_jobs);
    return settings;
}

/* With an external store a job has the server's own credentials for that. Otherwise it has none of
 * the operator's AWS settings, and a key of its own. */
static void build_environment(const struct server_config *config, const json_t *request,
                              json_t *settings, struct strv *env)
{
    for (char **item = environ; *item; item++) {
        if (!strstr(*item, config->key.secret_key) &&
            (config->s3_endpoint || !str_starts(*item, "AWS_"))) {
            strv_add(env, *item);
        }
    }
    strv_setenv(env, "AWS_ENDPOINT_URL", config->endpoint);
    strv_setenv(env, "AWS_ENDPOINT_URL_S3", config->s3_endpoint);
    strv_setenv(env, "S3_ENDPOINT_URL", config->s3_endpoint ?: config->endpoint);
    if (config->s3_endpoint) {
        return;
    }
    SCOPED(aws_credentials_done) struct aws_credentials key = {0};
    keys_make_for_job(&config->key, json_get_str(request, "TrainingJobName"), &key);
    json_set_str(settings, KEYS_SETTING, key.access_key);
    strv_setenv(env, "AWS_ACCESS_KEY_ID", key.access_key);
    strv_setenv(env, "AWS_SECRET_ACCESS_KEY", key.secret_key);
    strv_setenv(env, "AWS_REGION", SERVICE_REGION);
    strv_setenv(env, "AWS_DEFAULT_REGION", SERVICE_REGION);
    strv_setenv(env, "AWS_EC2_METADATA_DISABLED", getenv("AWS_EC2_METADATA_DISABLED"));
}

bool admit_job(const struct server_config *config, struct db *db, const json_t *request,
               char **ret_arn, struct error *err)
{
    if (!request_validate(request, err) || !check_required(request, err)) {
        return false;
    }
    SCOPED_JSON json_t *settings = choose_settings(config, request);
    SCOPED(submission_done) struct submission submission = SUBMISSION_INIT;
    SCOPED(job_done) struct job job = {0};
    build_environment(config, request, settings, &submission.env);
    if (!check_places(config, request, !json_get_str(settings, SETTING_IMAGE), err) ||
        !submission_prepare(&submission, db, request, settings, NULL, err) ||
        !submission_start(&submission, &job, err)) {
        return false;
    }
    log_info("accepted %s", job.spec->name);
    *ret_arn = spec_arn(job.spec);
    return true;
}
