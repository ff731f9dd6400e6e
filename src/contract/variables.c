#include "contract/variables.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "contract/entry.h"
#include "contract/pytext.h"

/* Linux's MAX_ARG_STRLEN, which counts the name and the NUL. */
#define VARIABLE_MAX_BYTES (128 * KIB)

/* The keys of SM_TRAINING_ENV that are also variables of the same name. */
static const char *const exported_keys[] = {
    "current_host",
    "current_instance_group",
    "current_instance_group_hosts",
    "current_instance_type",
    "distribution_instance_groups",
    "framework_module",
    "hosts",
    "input_config_dir",
    "input_data_config",
    "input_dir",
    "instance_groups",
    "instance_groups_dict",
    "is_hetero",
    "log_level",
    "model_dir",
    "module_dir",
    "module_name",
    "network_interface_name",
    "num_cpus",
    "num_gpus",
    "num_neurons",
    "output_data_dir",
    "output_dir",
    "output_intermediate_dir",
    "resource_config",
    "user_entry_point",
};

static void set_path(struct pyvalue *dict, const char *key, const char *dir, const char *name)
{
    SCOPED(freep) char *path = path_join(dir, name);
    pyvalue_set(dict, key, pyvalue_str(path));
}

static void describe_folders(struct pyvalue *job, const struct config *config)
{
    set_path(job, "model_dir", config->base, "model");
    set_path(job, "input_dir", config->base, "input");
    set_path(job, "input_config_dir", config->base, "input/config");
    set_path(job, "output_dir", config->base, "output");
    set_path(job, "output_data_dir", config->base, "output/data");
    set_path(job, "output_intermediate_dir", config->base, "output/intermediate");

    SCOPED(freep) char *data_dir = path_join(config->base, "input/data");
    struct pyvalue *channel_dirs = pyvalue_new(PY_DICT);
    VEC_EACH(channel, &config->channels->items) {
        set_path(channel_dirs, (*channel)->key, data_dir, (*channel)->key);
    }
    pyvalue_set(job, "channel_input_dirs", channel_dirs);
    pyvalue_set(job, "input_data_config", pyvalue_copy(config->channels));
}

static struct pyvalue *copy_or_empty(const struct pyvalue *value)
{
    return value ? pyvalue_copy(value) : pyvalue_new(PY_LIST);
}

static void describe_groups(struct pyvalue *job, const struct config *config)
{
    struct pyvalue *names = pyvalue_new(PY_LIST);
    struct pyvalue *by_name = pyvalue_new(PY_DICT);
    for (size_t i = 0; config->groups && i < config->groups->items.len; i++) {
        const struct pyvalue *group = config->groups->items.items[i];
        const char *name = pyvalue_get_str(group, "instance_group_name");
        pyvalue_append(names, pyvalue_str(name));
        pyvalue_set(by_name, name, pyvalue_copy(group));
    }
    const struct pyvalue *ours = pyvalue_get(by_name, config->current_group);
    pyvalue_set(job, "current_instance_group", pyvalue_str(config->current_group));
    pyvalue_set(job, "current_instance_group_hosts", copy_or_empty(pyvalue_get(ours, "hosts")));
    pyvalue_set(job, "is_hetero", pyvalue_bool(names->items.len > 1));
    pyvalue_set(job, "instance_groups", names);
    pyvalue_set(job, "instance_groups_dict", by_name);
    pyvalue_set(job, "distribution_instance_groups", pyvalue_copy(config->distribution_groups));
    pyvalue_set(job, "distribution_hosts", pyvalue_copy(config->distribution_hosts));
}

static void describe_hosts(struct pyvalue *job, const struct config *config,
                           const struct variables_machine *machine)
{
    pyvalue_set(job, "resource_config", pyvalue_copy(config->resources));
    pyvalue_set(job, "topology", copy_or_empty(pyvalue_get(config->resources, "topology")));
    pyvalue_set(job, "hosts", pyvalue_copy(config->hosts));
    pyvalue_set(job, "current_host", pyvalue_str(config->current_host));
    pyvalue_set(job, "current_instance_type", pyvalue_str(config->instance_type));
    pyvalue_set(job, "network_interface_name", pyvalue_str(config->interface));
    pyvalue_set(job, "master_hostname", pyvalue_str(config->master));
    pyvalue_set(job, "is_master", pyvalue_bool(str_eq(config->master, config->current_host)));
    pyvalue_set(job, "num_cpus", pyvalue_int(machine->cpus));
    pyvalue_set(job, "num_gpus", pyvalue_int(machine->gpus));
    pyvalue_set(job, "num_neurons", pyvalue_int(machine->neurons));
    pyvalue_set(job, "is_smddprun_installed", pyvalue_bool(machine->has_smddprun));
    pyvalue_set(job, "is_smddpmprun_installed", pyvalue_bool(machine->has_smddpmprun));
}

static void describe_program(struct pyvalue *job, const struct config *config,
                             const struct strv *env)
{
    SCOPED(freep) char *module = entry_module(config->entry_point ?: "");
    const char *parallel = strv_getenv(env, "SM_HP_MP_PARAMETERS");
    pyvalue_set(job, "user_entry_point", pyvalue_str(config->entry_point));
    pyvalue_set(job, "module_name", pyvalue_str(module));
    pyvalue_set(job, "module_dir", pyvalue_str(config->submit_dir));
    pyvalue_set(job, "log_level", pyvalue_int(config->log_level));
    pyvalue_set(job, "hyperparameters", pyvalue_copy(config->hyperparameters));
    pyvalue_set(job, "additional_framework_parameters", pyvalue_copy(config->framework_params));
    pyvalue_set(job, "framework_module",
                pyvalue_str(strv_getenv(env, "SAGEMAKER_TRAINING_MODULE")));
    pyvalue_set(job, "job_name", pyvalue_str(strv_getenv(env, "TRAINING_JOB_NAME")));
    pyvalue_set(job, "is_modelparallel_enabled",
                str_empty(parallel) ? pyvalue_str(parallel)
                                    : pyvalue_bool(!str_eq(parallel, "{}")));
}

/* Strings go raw, None as nothing, and the rest as JSON. No variable's name can hold "=". */
static void export_value(struct strv *env, const char *prefix, const char *name,
                         const struct pyvalue *value)
{
    if (strchr(name, '=')) {
        return;
    }
    SCOPED(freep) char *upper = pytext_upper(name);
    SCOPED(freep) char *variable = xasprintf("%s%s", prefix, upper);
    SCOPED(freep) char *json = pyvalue_to_json(value);
    strv_setenv(env, variable, value->kind == PY_NONE ? "" : value->text ?: json);
}

static void export_each(struct strv *env, const char *prefix, const struct pyvalue *dict)
{
    VEC_EACH(item, &dict->items) {
        export_value(env, prefix, (*item)->key, *item);
    }
}

static void export_lists(struct strv *env, const struct config *config,
                         const struct strv *arguments)
{
    SCOPED(pyvalue_freep) struct pyvalue *words = pyvalue_new(PY_LIST);
    VEC_EACH(word, arguments) {
        pyvalue_append(words, pyvalue_str(*word));
    }
    export_value(env, "SM_", "user_args", words);

    SCOPED(pyvalue_freep) struct pyvalue *names = pyvalue_new(PY_LIST);
    SCOPED(freep) const struct pyvalue **channels = pyvalue_sorted(config->channels);
    for (size_t i = 0; channels[i]; i++) {
        pyvalue_append(names, pyvalue_str(channels[i]->key));
    }
    export_value(env, "SM_", "channels", names);
}

static void export_job(struct strv *env, const struct config *config, const struct pyvalue *job)
{
    for (size_t i = 0; i < ARRAY_LEN(exported_keys); i++) {
        export_value(env, "SM_", exported_keys[i], pyvalue_get(job, exported_keys[i]));
    }
    if (pyvalue_is_true(pyvalue_get(job, "topology"))) {
        export_value(env, "SM_", "topology", pyvalue_get(job, "topology"));
    }
    export_value(env, "SM_", "training_env", job);
    export_value(env, "SM_", "hps", config->hyperparameters);
    export_value(env, "SM_", "framework_params", config->framework_params);
    export_each(env, "SM_CHANNEL_", pyvalue_get(job, "channel_input_dirs"));
    export_each(env, "SM_HP_", config->hyperparameters);
    strv_setenv(env, "CURRENT_HOST", config->current_host);
    strv_setenv(env, "SAGEMAKER_JOB_NAME", config->job_name);
    strv_setenv(env, "SAGEMAKER_REGION", config->region);
}

static void export_framework(struct strv *env, const struct config *config,
                             const struct variables_machine *machine)
{
    if (config->framework == FRAMEWORK_PYTORCH) {
        SCOPED(freep) char *port = xasprintf("%d", machine->master_port);
        strv_setenv(env, "MASTER_ADDR", machine->master_address);
        strv_setenv(env, "MASTER_PORT", port);
        variables_set_default(env, "NCCL_DEBUG", "WARN");
        if (machine->is_sagemaker) {
            variables_set_default(env, "NCCL_SOCKET_IFNAME", config->interface);
            variables_set_default(env, "NCCL_IB_DISABLE", "1");
        }
    } else if (config->framework == FRAMEWORK_TENSORFLOW) {
        strv_setenv(env, "S3_REGION", config->region);
        strv_setenv(env, "S3_USE_HTTPS", "1");
        strv_setenv(env, "TF_CPP_MIN_LOG_LEVEL", "1");
    }
}

/* The SDK sends a hook configuration by default. Only one that names something was asked for. */
static bool wants_debugger(const char *hook_text)
{
    SCOPED(pyvalue_freep) struct pyvalue *hook = NULL;
    struct error ignored;
    return hook_text && pyvalue_parse(hook_text, &hook, &ignored) &&
           (pyvalue_is_true(pyvalue_get(hook, "CollectionConfigurations")) ||
            pyvalue_is_true(pyvalue_get(hook, "HookParameters")));
}

bool variables_is_reserved(const char *name)
{
    static const char *const others[] = {"SM_CHANNELS",
                                         "SM_FRAMEWORK_PARAMS",
                                         "SM_HPS",
                                         "SM_TRAINING_ENV",
                                         "SM_USER_ARGS",
                                         "CURRENT_HOST",
                                         "SAGEMAKER_BASE_DIR",
                                         "SAGEMAKER_JOB_NAME",
                                         "TRAINING_JOB_ARN",
                                         "TRAINING_JOB_NAME",
                                         "SPOTTER_ATTEMPT",
                                         "SPOTTER_CHECKPOINT_DIR",
                                         "SPOTTER_TENSORBOARD_DIR"};
    bool is_reserved = false;
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        is_reserved |= str_eq(name, others[i]);
    }
    for (size_t i = 0; i < ARRAY_LEN(exported_keys); i++) {
        SCOPED(freep) char *upper = pytext_upper(exported_keys[i]);
        is_reserved |= str_eq(str_after(name, "SM_"), upper);
    }
    return is_reserved;
}

void variables_set_default(struct strv *env, const char *name, const char *value)
{
    if (!strv_getenv(env, name)) {
        strv_setenv(env, name, value);
    }
}

/* SM_TRAINING_ENV lists the hosts up to six times. */
static bool is_mostly_hosts(const struct strv *env, const char *item)
{
    return strlen(strv_getenv(env, "SM_HOSTS") ?: "") > strlen(item) / 8;
}

static bool check_sizes(const struct strv *env, struct error *err)
{
    VEC_EACH(item, env) {
        int64_t size = (int64_t)strlen(*item) + 1;
        if (size > VARIABLE_MAX_BYTES) {
            const char *fix = is_mostly_hosts(env, *item)
                                  ? "it names every host, so use fewer hosts"
                                  : "pass large hyperparameters as a file in an input channel";
            return error_set(err, ERROR_INVALID,
                             "%.*s would take %s, and Linux allows a variable %s; %s",
                             (int)strcspn(*item, "="), *item, units_size(size).text,
                             units_size(VARIABLE_MAX_BYTES).text, fix);
        }
    }
    return true;
}

void variables_export_python(struct strv *env)
{
    variables_set_default(env, "PYTHONUNBUFFERED", "1");
    variables_set_default(env, "PYTHONFAULTHANDLER", "1");
}

bool variables_export(struct strv *env, const struct config *config, const struct strv *arguments,
                      const struct variables_machine *machine, struct error *err)
{
    SCOPED(pyvalue_freep) struct pyvalue *job = pyvalue_new(PY_DICT);
    describe_folders(job, config);
    describe_groups(job, config);
    describe_hosts(job, config, machine);
    describe_program(job, config, env);
    export_job(env, config, job);
    export_lists(env, config, arguments);
    export_framework(env, config, machine);
    variables_export_python(env);
    if (!wants_debugger(machine->debug_hook)) {
        variables_set_default(env, "USE_SMDEBUG", "0");
    }
    return check_sizes(env, err);
}

void variables_prepend(struct strv *env, const char *name, const char *dir)
{
    const char *rest = strv_getenv(env, name);
    SCOPED(freep) char *path = str_empty(rest) ? xstrdup(dir) : xasprintf("%s:%s", dir, rest);
    strv_setenv(env, name, path);
}
