#include "contract/config.h"

#include <string.h>
#include <strings.h>

#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "spec/request.h"

static const char *const reserved_names[] = {
    "sagemaker_program",
    "sagemaker_submit_directory",
    "sagemaker_container_log_level",
    "sagemaker_job_name",
    "sagemaker_region",
    "sagemaker_s3_output",
    "sagemaker_enable_cloudwatch_metrics",
    "default_user_module_name",
    "_tuning_objective_metric",
};

bool config_is_on(const char *text)
{
    static const char *const off[] = {"", "0", "false", "no", "off", "none"};
    for (size_t i = 0; text && i < ARRAY_LEN(off); i++) {
        if (strcasecmp(text, off[i]) == 0) {
            return false;
        }
    }
    return text != NULL;
}

static bool parse_file(const char *name, const char *text, struct pyvalue **ret_dict,
                       struct error *err)
{
    if (!utf8_valid(text, strlen(text))) {
        return error_set(err, ERROR_INVALID, "%s is not UTF-8; save it as that", name);
    }
    SCOPED(pyvalue_freep) struct pyvalue *dict = NULL;
    if (!pyvalue_parse(str_skip_bom(text), &dict, err)) {
        return error_wrap(err, "%s", name);
    }
    if (dict->kind != PY_DICT) {
        return error_set(err, ERROR_INVALID, "%s must hold a JSON object", name);
    }
    *ret_dict = TAKE(dict);
    return true;
}

static struct pyvalue *home_of(struct config *config, const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(reserved_names); i++) {
        if (str_eq(name, reserved_names[i])) {
            return config->reserved;
        }
    }
    return str_starts(name, "sagemaker_") ? config->framework_params : config->hyperparameters;
}

static bool parse_hyperparameters(struct config *config, const char *text, struct error *err)
{
    SCOPED(pyvalue_freep) struct pyvalue *file = NULL;
    if (!parse_file(CONFIG_HYPERPARAMETERS, text, &file, err)) {
        return false;
    }
    config->hyperparameters = pyvalue_new(PY_DICT);
    config->reserved = pyvalue_new(PY_DICT);
    config->framework_params = pyvalue_new(PY_DICT);
    VEC_EACH(item, &file->items) {
        struct pyvalue *value = NULL;
        struct error not_json;
        if ((*item)->kind != PY_STR || !pyvalue_parse((*item)->text, &value, &not_json)) {
            value = pyvalue_copy(*item);
        }
        pyvalue_set(home_of(config, (*item)->key), (*item)->key, value);
    }
    return true;
}

/* A reserved hyperparameter as text, whatever it was decoded to. */
static char *reserved_text(const struct config *config, const char *name, const char *otherwise)
{
    const struct pyvalue *value = pyvalue_get(config->reserved, name);
    return value && value->kind != PY_NONE ? pyvalue_to_str(value) : xstrdup(otherwise);
}

static bool read_log_level(struct config *config, struct error *err)
{
    static const struct {
        const char *name;
        int level;
    } levels[] = {{"notset", 0},   {"debug", 10}, {"info", 20},     {"warn", 30},
                  {"warning", 30}, {"error", 40}, {"critical", 50}, {"fatal", 50}};
    SCOPED(freep) char *text = reserved_text(config, "sagemaker_container_log_level", "info");
    for (size_t i = 0; i < ARRAY_LEN(levels); i++) {
        if (strcasecmp(text, levels[i].name) == 0) {
            config->log_level = levels[i].level;
            return true;
        }
    }
    return str_to_int(text, INT32_MIN, INT32_MAX, &config->log_level) ||
           error_set(err, ERROR_INVALID,
                     "sagemaker_container_log_level is '%s'; use a number such as 20, or a name "
                     "such as INFO",
                     text);
}

static enum config_framework framework_of(const char *module)
{
    if (str_empty(module) || str_starts(module, "sagemaker_sklearn_container.")) {
        return FRAMEWORK_NONE;
    }
    if (str_starts(module, "sagemaker_pytorch_container.")) {
        return FRAMEWORK_PYTORCH;
    }
    return str_starts(module, "sagemaker_tensorflow_container.") ? FRAMEWORK_TENSORFLOW
                                                                 : FRAMEWORK_UNKNOWN;
}

const char *config_module_of_image(const char *image)
{
    if (image && strstr(image, "pytorch-training")) {
        return "sagemaker_pytorch_container.training:main";
    }
    return image && strstr(image, "tensorflow-training")
               ? "sagemaker_tensorflow_container.training:main"
               : NULL;
}

/* The jobs of one tuning run share their hyperparameters, and would overwrite each other's model.
 */
static void separate_tuning_models(struct config *config, const char *job)
{
    const char *model_dir = pyvalue_get_str(config->hyperparameters, "model_dir");
    if (config->framework == FRAMEWORK_TENSORFLOW && job && model_dir &&
        pyvalue_get(config->reserved, "_tuning_objective_metric") &&
        !str_starts(model_dir, "/opt/ml")) {
        SCOPED(freep) char *own = xasprintf("%s/%s/model", model_dir, job);
        pyvalue_set(config->hyperparameters, "model_dir", pyvalue_str(own));
    }
}

static bool read_settings(struct config *config, const struct config_source *source,
                          struct error *err)
{
    const struct strv *env = source->env;
    const char *program = strv_getenv(env, "SAGEMAKER_PROGRAM");
    config->entry_point =
        str_empty(program) ? reserved_text(config, "sagemaker_program", NULL) : xstrdup(program);
    config->submit_dir = reserved_text(config, "sagemaker_submit_directory", config->code_dir);
    config->job_name = reserved_text(config, "sagemaker_job_name", "");
    config->region = reserved_text(config, "sagemaker_region", source->default_region ?: "");
    config->framework = framework_of(strv_getenv(env, "SAGEMAKER_TRAINING_MODULE"));

    const char *job = strv_getenv(env, "TRAINING_JOB_NAME");
    SCOPED(freep) char *output = reserved_text(config, "sagemaker_s3_output", NULL);
    if (!str_empty(output)) {
        SCOPED(freep) char *job_output = path_join(output, job ?: "");
        config->intermediate_uri = path_join(job_output, "output/intermediate");
    }
    separate_tuning_models(config, job);
    return read_log_level(config, err);
}

static bool is_name_list(const struct pyvalue *list)
{
    if (!list || list->kind != PY_LIST) {
        return false;
    }
    VEC_EACH(item, &list->items) {
        if ((*item)->kind != PY_STR) {
            return false;
        }
    }
    return true;
}

static bool read_resources(struct config *config, struct error *err)
{
    const struct pyvalue *file = config->resources;
    config->hosts = pyvalue_get(file, "hosts");
    config->current_host = pyvalue_get_str(file, "current_host");
    config->current_group = pyvalue_get_str(file, "current_group_name") ?: "homogeneousCluster";
    config->instance_type = pyvalue_get_str(file, "current_instance_type") ?: "local";
    config->interface = pyvalue_get_str(file, "network_interface_name") ?: "eth0";
    if (!config->current_host || !is_name_list(config->hosts) || config->hosts->items.len == 0) {
        return error_set(err, ERROR_INVALID,
                         CONFIG_RESOURCES " must have a name in current_host and a list of names "
                                          "in hosts");
    }
    const struct pyvalue *groups = pyvalue_get(file, "instance_groups");
    if (!pyvalue_is_true(groups)) {
        return true;
    }
    bool valid = groups->kind == PY_LIST;
    VEC_EACH(group, &groups->items) {
        valid = valid && pyvalue_get_str(*group, "instance_group_name") &&
                is_name_list(pyvalue_get(*group, "hosts"));
    }
    config->groups = groups;
    return valid || error_set(err, ERROR_INVALID,
                              "instance_groups in " CONFIG_RESOURCES " must be a list of objects "
                              "with instance_group_name and hosts");
}

static const char *find_switch(const struct config *config)
{
    for (const char *const *name = request_launcher_switches; *name; name++) {
        const struct pyvalue *value = pyvalue_get(config->framework_params, *name);
        if (pyvalue_is_true(value) && (value->kind != PY_STR || config_is_on(value->text))) {
            return *name;
        }
    }
    return NULL;
}

static bool is_distributed(const struct config *config, const char *group)
{
    const struct pyvalue *names = config->distribution_groups;
    return names->kind == PY_STR ? str_eq(names->text, group) : pyvalue_has_str(names, group);
}

static void plan_distribution(struct config *config)
{
    const char *launcher = find_switch(config);
    const struct pyvalue *named =
        pyvalue_get(config->framework_params, "sagemaker_distribution_instance_groups");
    config->distribution_groups = named ? pyvalue_copy(named) : pyvalue_new(PY_LIST);
    if (!named && launcher) {
        pyvalue_append(config->distribution_groups, pyvalue_str(config->current_group));
    }
    config->launcher = is_distributed(config, config->current_group) ? launcher : NULL;

    struct pyvalue *hosts = config->groups ? pyvalue_new(PY_LIST) : pyvalue_copy(config->hosts);
    for (size_t i = 0; config->groups && i < config->groups->items.len; i++) {
        const struct pyvalue *group = config->groups->items.items[i];
        if (is_distributed(config, pyvalue_get_str(group, "instance_group_name"))) {
            VEC_EACH(host, &pyvalue_get(group, "hosts")->items) {
                pyvalue_append(hosts, pyvalue_copy(*host));
            }
        }
    }
    config->distribution_hosts = hosts;
    config->master = (hosts->items.len > 0 ? hosts : config->hosts)->items.items[0]->text;
}

bool config_parse(const struct config_source *source, struct config *config, struct error *err)
{
    *config = (struct config){
        .base = xstrdup(source->base),
        .code_dir = path_join(source->base, "code"),
    };
    if (!parse_hyperparameters(config, source->hyperparameters, err) ||
        !parse_file(CONFIG_CHANNELS, source->channels, &config->channels, err) ||
        !parse_file(CONFIG_RESOURCES, source->resources, &config->resources, err) ||
        !read_settings(config, source, err) || !read_resources(config, err)) {
        return false;
    }
    plan_distribution(config);
    return true;
}

void config_done(struct config *config)
{
    free(config->base);
    free(config->code_dir);
    pyvalue_free(config->hyperparameters);
    pyvalue_free(config->reserved);
    pyvalue_free(config->framework_params);
    pyvalue_free(config->channels);
    pyvalue_free(config->resources);
    free(config->entry_point);
    free(config->submit_dir);
    free(config->job_name);
    free(config->region);
    free(config->intermediate_uri);
    pyvalue_free(config->distribution_groups);
    pyvalue_free(config->distribution_hosts);
    *config = (struct config){0};
}
