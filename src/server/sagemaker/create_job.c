#include "server/sagemaker/create_job.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "host/sandbox/container_engine.h"
#include "server/core/access_keys.h"
#include "server/core/service.h"
#include "server/sagemaker/job_environment.h"
#include "server/sagemaker/path_guard.h"
#include "spec/layout.h"
#include "spec/request.h"

#define ACCOUNT_PATTERN "[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]"
#define TYPE_PATTERN "ml.?*.?*"
#define TYPE_EXAMPLE "ml.m5.large"

static int gpus_of(const char *instance_type)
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

static bool check_resources(const json_t *request, struct error *err)
{
    const json_t *groups = request_get(request, "ResourceConfig.InstanceGroups");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        if (!check_pattern(json_array_get(groups, i), "InstanceType", TYPE_PATTERN, TYPE_EXAMPLE,
                           err)) {
            return error_wrap(err, "ResourceConfig.InstanceGroups[%zu]", i);
        }
    }
    if (json_array_size(groups) > 0) {
        return true;
    }
    const json_t *count = request_get(request, "ResourceConfig.InstanceCount");
    if (count && json_integer_value(count) == 0) {
        return error_set(err, ERROR_INVALID, "ResourceConfig.InstanceCount must be at least 1");
    }
    return check_pattern(request, "ResourceConfig.InstanceType", TYPE_PATTERN, TYPE_EXAMPLE, err);
}

/* What the API requires beyond what a job file does. */
static bool check_required(const struct job_kind *kind, const json_t *request, struct error *err)
{
    return check_pattern(request, "RoleArn", "arn:aws*:iam::" ACCOUNT_PATTERN ":role/?*",
                         SERVICE_ROLE, err) &&
           check_pattern(request, "AlgorithmSpecification.TrainingImage", "?*", "name:tag", err) &&
           check_resources(request, err) &&
           (kind->request_file ||
            check_pattern(request, "OutputDataConfig.S3OutputPath", "?*", "s3://bucket/jobs", err));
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
    bool is_sure = config->images == IMAGES_CONTAINER ||
                   backend_settings_chosen(&config->cluster)->provides_image;
    return is_sure || container_has_image(asked) ? asked : NULL;
}

static int gpus_at_hand(const struct server_config *config)
{
    return backend_settings_chosen(&config->cluster)->remote ? INT_MAX : config->gpus;
}

/* Gives each group its GPUs, and returns the instance type that has the most. */
static const char *choose_group_gpus(const struct server_config *config, const json_t *request,
                                     json_t *settings)
{
    const char *largest = NULL;
    size_t i;
    const json_t *group;
    json_array_foreach(request_get(request, "ResourceConfig.InstanceGroups"), i, group) {
        const char *type = json_get_str(group, "InstanceType");
        json_set_int(json_ensure_object(settings, SETTING_GROUP_GPUS),
                     json_get_str(group, "InstanceGroupName"),
                     MIN(gpus_of(type), gpus_at_hand(config)));
        largest = !largest || gpus_of(type) > gpus_of(largest) ? type : largest;
    }
    return largest ?: request_get_str(request, "ResourceConfig.InstanceType");
}

static json_t *choose_settings(const struct server_config *config, const json_t *request)
{
    const char *asked = request_get_str(request, "AlgorithmSpecification.TrainingImage");
    json_t *settings = json_deep_copy(config->settings);
    const char *type = choose_group_gpus(config, request, settings);
    const char *image = choose_image(config, asked);
    int gpus = gpus_of(type);
    SCOPED(strv_done) struct strv notices = {0};
    if (!image) {
        strv_addf(&notices, "running on the server's own Python, not in the image %s", asked);
    }
    if (gpus > 0 && gpus_at_hand(config) == 0) {
        strv_addf(&notices, "running on the CPU, since this machine has no GPU for %s", type);
    } else if (gpus > gpus_at_hand(config)) {
        strv_addf(&notices, "using this machine's %d of the %d GPUs of %s", config->gpus, gpus,
                  type);
    }
    SCOPED(freep) char *notice = notices.len > 0 ? strv_join(&notices, "; ") : NULL;
    json_set_str(settings, SETTING_IMAGE, image);
    json_set_str(settings, SETTING_NOTICE, notice);
    json_set_str(settings, SETTING_EMBEDDED_STORE, config->s3_endpoint ? NULL : config->store_root);
    json_set_int(settings, SETTING_GPUS, MIN(gpus, gpus_at_hand(config)));
    json_set_int(settings, SETTING_MAX_JOBS, config->max_jobs);
    return settings;
}

/* Ours, less whatever holds the server's secret or starts with `dropped`, which may be NULL. */
static void inherit(struct strv *env, const struct aws_credentials *own, const char *dropped)
{
    for (char **item = environ; *item; item++) {
        if (!strstr(*item, own->secret_key) && !(dropped && str_starts(*item, dropped))) {
            strv_add(env, *item);
        }
    }
}

static void set_endpoints(struct strv *env, const char *endpoint, const char *s3_endpoint)
{
    strv_setenv(env, "AWS_ENDPOINT_URL", endpoint);
    strv_setenv(env, "AWS_ENDPOINT_URL_S3", s3_endpoint);
    /* TensorFlow's S3 file system reads the first, and PyTorch's the second. */
    strv_setenv(env, "S3_ENDPOINT", s3_endpoint ?: endpoint);
    strv_setenv(env, "S3_ENDPOINT_URL", s3_endpoint ?: endpoint);
}

/* The job gets none of our AWS settings, and a key of its own for the embedded store. */
static void give_key(struct submission *submission, const struct aws_credentials *own,
                     const char *endpoint)
{
    struct strv *env = &submission->env;
    SCOPED(aws_credentials_done) struct aws_credentials key = {0};
    access_keys_make_for_job(own, submission->spec->name, &key);
    inherit(env, own, "AWS_");
    set_endpoints(env, endpoint, NULL);
    strv_setenv(env, "AWS_ACCESS_KEY_ID", key.access_key);
    strv_setenv(env, "AWS_SECRET_ACCESS_KEY", key.secret_key);
    strv_setenv(env, "AWS_REGION", SERVICE_REGION);
    strv_setenv(env, "AWS_DEFAULT_REGION", SERVICE_REGION);
    strv_setenv(env, "AWS_EC2_METADATA_DISABLED", getenv("AWS_EC2_METADATA_DISABLED"));
    json_set_str(submission->spec->settings, ACCESS_KEYS_SETTING, key.access_key);
    json_set_str(submission->spec->settings, SETTING_ENDPOINT, endpoint);
}

static bool check_name(const struct job_kind *kind, const json_t *request, struct error *err)
{
    struct job_kind_word field = job_kind_word(kind, "JobName");
    return check_pattern(request, field.text, "*", "", err) &&
           (!kind->is_controller ||
            strlen(json_get_str(request, field.text)) <= REQUEST_TUNING_NAME_MAX ||
            error_set(err, ERROR_INVALID, "%s may have at most %d characters", field.text,
                      REQUEST_TUNING_NAME_MAX));
}

/* Checks a plan, and adds the operator's terms to its settings. */
static bool admit(const struct server_config *config, const struct job_kind *kind, json_t *plan,
                  struct error *err)
{
    const json_t *request = json_object_get(plan, "Request");
    json_t *settings = json_object_get(plan, "Settings");
    if (!request_validate(request, err) || !check_required(kind, request, err) ||
        !path_guard_check_image(request_get_str(request, "AlgorithmSpecification.TrainingImage"),
                                err)) {
        return false;
    }
    /* A model runs on this machine, where its port can be kept from the network. */
    struct server_config terms = *config;
    if (kind->runs_model) {
        terms.cluster = (struct backend_settings){0};
    }
    /* An endpoint never ends by itself, so it takes no turn. */
    terms.max_jobs = kind == &job_kind_endpoint ? 0 : terms.max_jobs;
    json_object_update_new(settings, choose_settings(&terms, request));
    return (kind->runs_model ||
            backend_settings_apply(&config->cluster, request, settings, true, err)) &&
           path_guard_check(config, request, settings, err);
}

static bool prepare(const struct server_config *config, struct db *db, const struct job_kind *kind,
                    const json_t *request, struct submission *submission, struct error *err)
{
    SCOPED_JSON json_t *plans = NULL;
    if (!job_kind_compile(kind, request, &plans, err) || !check_name(kind, request, err)) {
        return false;
    }
    SCOPED_JSON json_t *own = json_incref(json_array_get(plans, 0));
    size_t i;
    json_t *plan;
    json_array_foreach(plans, i, plan) {
        request_carry(plan, "Request.TrainingJobName", own, "Request.TrainingJobName");
        if (!admit(config, kind, plan, err)) {
            return false;
        }
    }
    json_array_remove(plans, 0);
    if (json_array_size(plans) > 0) {
        request_set(own, "Settings." SETTING_OTHER_PLANS, json_incref(plans));
    }
    return submission_prepare(submission, db, json_object_get(own, "Request"),
                              json_object_get(own, "Settings"), NULL, err);
}

static bool start(const struct server_config *config, struct submission *submission,
                  struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if (config->s3_endpoint) {
        /* That store knows no key of the job's own, so it has the operator's credentials. */
        inherit(&submission->env, &config->key, NULL);
        set_endpoints(&submission->env, config->endpoint, config->s3_endpoint);
    } else {
        give_key(submission, &config->key, config->endpoint);
    }
    job_environment_withhold(config, &submission->env);
    if (!submission_start(submission, &job, err)) {
        return false;
    }
    log_info("accepted %s", job.spec->name);
    return true;
}

bool create_job_submit(const struct server_config *config, struct db *db,
                       const struct job_kind *kind, const json_t *request, struct error *err)
{
    SCOPED(submission_done) struct submission submission = SUBMISSION_INIT;
    return prepare(config, db, kind, request, &submission, err) && start(config, &submission, err);
}

bool create_job_again(const struct server_config *config, const struct job *job, const char *name,
                      struct error *err)
{
    SCOPED_JSON json_t *request = json_deep_copy(job->spec->request);
    SCOPED_JSON json_t *settings = json_deep_copy(job->spec->settings);
    SCOPED(freep) char *source = path_join(job->dir, LAYOUT_SOURCE);
    json_set_str(request, "TrainingJobName", name);
    json_object_del(request, "CheckpointConfig");
    json_set_str(settings, SETTING_RESUMES, job->spec->name);
    json_set_str(settings, SETTING_SOURCE_DIR, job->spec->source_dir ? source : NULL);
    SCOPED(submission_done) struct submission submission = SUBMISSION_INIT;
    return submission_prepare(&submission, job->db, request, settings, NULL, err) &&
           start(config, &submission, err);
}

bool create_job_from_shell(struct submission *submission, struct error *err)
{
    const char *access_key = getenv("AWS_ACCESS_KEY_ID") ?: "";
    const char *ours = access_keys_look_like_own(access_key) && !getenv("AWS_ENDPOINT_URL_S3")
                           ? getenv("AWS_ENDPOINT_URL")
                           : NULL;
    const char *earlier = json_get_str(submission->spec->settings, SETTING_ENDPOINT);
    SCOPED(aws_credentials_done) struct aws_credentials own = {0};
    if (!ours && !earlier) {
        return true;
    }
    if (!access_keys_load(&own, err)) {
        return false;
    }
    /* Any other key is that of another home's server, which would not know this job. */
    const char *endpoint = ours && str_eq(access_key, own.access_key) ? ours : earlier;
    if (endpoint) {
        give_key(submission, &own, endpoint);
    }
    return true;
}
