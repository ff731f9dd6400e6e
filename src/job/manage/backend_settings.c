#include "job/manage/backend_settings.h"

#include <fnmatch.h>
#include <string.h>

#include "base/home.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/request.h"
#include "sys/proc.h"

bool backend_settings_is_slurm(const struct backend_settings *choice)
{
    return choice->backend ? str_eq(choice->backend, "slurm") : choice->options.len > 0;
}

/* These would make another job than the one that Spotter watches. */
static bool check_allowed(const char *word, struct error *err)
{
    static const struct {
        const char *name;
        const char *letter;
        const char *fix;
    } ours[] = {
        {"--nodes", "-N", "use --hosts"},
        {"--ntasks", "-n", "use --procs-per-host, and --slurm cpus-per-task=N"},
        {"--ntasks-per-node", NULL, "use --procs-per-host, and --slurm cpus-per-task=N"},
        {"--output", "-o", "'spotter logs' has the output"},
        {"--error", "-e", "'spotter logs' has the output"},
        {"--export", NULL, "the job gets your environment; add to it with --env"},
        {"--clusters", "-M", "set SLURM_CLUSTERS"},
        {"--chdir", "-D", "leave it out"},
        {"--array", "-a", "submit one job for each"},
        {"--wait", "-W", "leave it out"},
        {"--wrap", NULL, "leave it out"},
        {"--test-only", NULL, "leave it out"},
    };
    SCOPED(freep) char *name = xstrndup(word, strcspn(word, "="));
    for (size_t i = 0; i < ARRAY_LEN(ours); i++) {
        if (str_eq(name, ours[i].name) || (ours[i].letter && str_starts(word, ours[i].letter))) {
            return error_set(err, ERROR_INVALID, "sbatch's %s cannot be passed; %s", ours[i].name,
                             ours[i].fix);
        }
    }
    return true;
}

/* "partition=gpu", "--partition=gpu", "--partition gpu", "-p gpu" and "-pgpu" all give one word,
 * so that no option can take one of ours for its value. */
static bool add_option(json_t *words, const char *option, struct error *err)
{
    const char *name = option + strspn(option, "-");
    size_t len = strcspn(name, "= ");
    bool is_letter = name == option + 1;
    if (len == 0 || (!is_letter && len == 1)) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is no option of sbatch; write one like partition=gpu", option);
    }
    const char *value = name + len + strspn(name + len, " ");
    SCOPED(freep)
    char *word = xasprintf("%s%.*s%s%s", is_letter ? "-" : "--", (int)len, name,
                           !is_letter && *value && *value != '=' ? "=" : "", value);
    json_array_append_new(words, json_string(word));
    return check_allowed(word, err);
}

static bool add_options(json_t *words, const json_t *options, struct error *err)
{
    for (size_t i = 0; i < json_array_size(options); i++) {
        const char *option = json_string_value(json_array_get(options, i));
        if (!option) {
            return error_set(err, ERROR_INVALID, "Options must be a list of strings");
        }
        if (!add_option(words, option, err)) {
            return false;
        }
    }
    return true;
}

static bool check_shape(json_t *object, bool top, struct error *err)
{
    json_error_t problem;
    json_t *options = NULL;
    json_t *types = NULL;
    const char *scratch = "/";
    int gpus = 0;
    int failed = top ? json_unpack_ex(object, &problem, JSON_STRICT, "{s?o s?s s?o}", "Options",
                                      &options, "Scratch", &scratch, "InstanceTypes", &types)
                     : json_unpack_ex(object, &problem, JSON_STRICT, "{s?o s?i}", "Options",
                                      &options, "Gpus", &gpus);
    const char *fault = failed                               ? problem.text
                        : options && !json_is_array(options) ? "Options must be a list"
                        : types && !json_is_object(types)    ? "InstanceTypes must be an object"
                        : *scratch != '/'                    ? "Scratch must be an absolute path"
                        : gpus < 0                           ? "Gpus cannot be negative"
                                                             : NULL;
    if (fault) {
        return error_set(err, ERROR_INVALID, "%s; it takes %s", fault,
                         top ? "Options, Scratch and InstanceTypes" : "Options and Gpus");
    }
    SCOPED_JSON json_t *words = json_array();
    const char *type;
    json_t *entry;
    json_object_foreach(types, type, entry) {
        if (!check_shape(entry, false, err)) {
            return error_wrap(err, "%s", type);
        }
    }
    return add_options(words, options, err);
}

/* `ret_file` is NULL if there is none. */
static bool read_file(json_t **ret_file, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    SCOPED_JSON json_t *file = NULL;
    if (!home_path(BACKEND_SETTINGS_FILE, &path, err) ||
        (!json_read(path, MIB, &file, err) && err->kind != ERROR_NOT_FOUND)) {
        return false;
    }
    if (file && !check_shape(file, true, err)) {
        return error_wrap(err, "%s", path);
    }
    *ret_file = TAKE(file);
    return true;
}

static bool check_sbatch(struct error *err)
{
    SCOPED(freep) char *sbatch = proc_which("sbatch", NULL);
    return sbatch || error_set(err, ERROR_INVALID,
                               "sbatch is not on the PATH; submit from one of the cluster's login "
                               "nodes, or load its Slurm module");
}

bool backend_settings_check(const struct backend_settings *choice, struct error *err)
{
    if (!backend_settings_is_slurm(choice)) {
        if (choice->backend && !str_eq(choice->backend, "local")) {
            return error_set(err, ERROR_INVALID, "--backend takes local or slurm, not '%s'",
                             choice->backend);
        }
        return choice->options.len == 0 ||
               error_set(err, ERROR_INVALID, "--slurm does not go with --backend local");
    }
    SCOPED_JSON json_t *file = NULL;
    SCOPED_JSON json_t *words = json_array();
    SCOPED_JSON json_t *given = json_from_strings(choice->options.items);
    return add_options(words, given, err) && read_file(&file, err) && check_sbatch(err);
}

static bool find_type(const json_t *types, const char *type, const json_t **ret_entry,
                      struct error *err)
{
    SCOPED(strv_done) struct strv known = {0};
    const char *pattern;
    json_t *entry;
    json_object_foreach((json_t *)types, pattern, entry) {
        if (fnmatch(pattern, type, 0) == 0) {
            *ret_entry = entry;
            return true;
        }
        strv_add(&known, pattern);
    }
    SCOPED(freep) char *list = strv_join(&known, ", ");
    return error_set(err, ERROR_INVALID,
                     "the instance type %s is not in " BACKEND_SETTINGS_FILE ", which has %s", type,
                     list);
}

/* `ret_entry` stays as it is if the file maps no types, or the request names none. */
static bool find_entry(const json_t *file, const json_t *request, const json_t **ret_entry,
                       struct error *err)
{
    const json_t *types = json_object_get(file, "InstanceTypes");
    const json_t *groups = request_get(request, "ResourceConfig.InstanceGroups");
    const char *type = json_get_str(json_array_get(groups, 0), "InstanceType")
                           ?: request_get_str(request, "ResourceConfig.InstanceType");
    if (json_object_size(types) == 0 || !type) {
        return true;
    }
    if (!find_type(types, type, ret_entry, err)) {
        return false;
    }
    for (size_t i = 1; i < json_array_size(groups); i++) {
        const char *other = json_get_str(json_array_get(groups, i), "InstanceType") ?: "";
        const json_t *entry;
        if (!find_type(types, other, &entry, err)) {
            return false;
        }
        if (!json_equal(entry, *ret_entry)) {
            return error_set(err, ERROR_INVALID,
                             "the nodes of one allocation are alike, but " BACKEND_SETTINGS_FILE
                             " maps %s and %s differently; give all groups one type",
                             type, other);
        }
    }
    return true;
}

static bool apply_file(const json_t *request, json_t *settings, bool gpus_are_guessed,
                       struct error *err)
{
    SCOPED_JSON json_t *file = NULL;
    const json_t *entry = NULL;
    if (!read_file(&file, err) || !find_entry(file, request, &entry, err)) {
        return false;
    }
    json_t *gpus = json_object_get(entry, "Gpus");
    if (gpus && (gpus_are_guessed || !json_object_get(settings, SETTING_GPUS))) {
        json_object_set(settings, SETTING_GPUS, gpus);
        json_object_del(settings, SETTING_GROUP_GPUS);
    }
    json_t *words = json_array();
    json_object_set_new(settings, SETTING_SLURM_OPTIONS, words);
    json_set_str(settings, SETTING_BACKEND, "slurm");
    json_set_str(settings, SETTING_SCRATCH, json_get_str(file, "Scratch"));
    return add_options(words, json_object_get(file, "Options"), err) &&
           add_options(words, json_object_get(entry, "Options"), err);
}

bool backend_settings_apply(const struct backend_settings *choice, const json_t *request,
                            json_t *settings, bool gpus_are_guessed, struct error *err)
{
    if (!backend_settings_check(choice, err)) {
        return false;
    }
    if (!backend_settings_is_slurm(choice)) {
        if (choice->backend) {
            json_object_del(settings, SETTING_BACKEND);
        }
        return true;
    }
    SCOPED_JSON json_t *given = json_from_strings(choice->options.items);
    return (json_get_str(settings, SETTING_BACKEND) ||
            apply_file(request, settings, gpus_are_guessed, err)) &&
           add_options(json_object_get(settings, SETTING_SLURM_OPTIONS), given, err);
}

bool backend_settings_check_job(const struct spec *spec, struct error *err)
{
    VEC_EACH(group, &spec->groups) {
        if (group->gpus == SPEC_ALL_GPUS) {
            return error_set(err, ERROR_INVALID, "Slurm needs a number of GPUs, not --gpus all");
        }
        if (group->gpus != spec->groups.items[0].gpus) {
            return error_set(err, ERROR_INVALID,
                             "the nodes of one allocation are alike; give every instance group "
                             "the same number of GPUs");
        }
    }
    return check_sbatch(err);
}
