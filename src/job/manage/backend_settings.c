#include "job/manage/backend_settings.h"

#include <fnmatch.h>

#include "base/home.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/request.h"
#include "sys/proc.h"

void backend_settings_done(struct backend_settings *choice)
{
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        strv_done(&choice->options[i]);
    }
}

/* NULL if the choice names none. */
static const char *chosen_name(const struct backend_settings *choice)
{
    for (size_t i = 0; !choice->backend && i < BACKEND_COUNT; i++) {
        if (choice->options[i].len > 0) {
            return backends[i]->name;
        }
    }
    return choice->backend;
}

const struct backend *backend_settings_chosen(const struct backend_settings *choice)
{
    return backend_find(chosen_name(choice));
}

static bool add_options(const struct backend *backend, json_t *words, const json_t *options,
                        struct error *err)
{
    for (size_t i = 0; i < json_array_size(options); i++) {
        const char *option = json_string_value(json_array_get(options, i));
        if (!option) {
            return error_set(err, ERROR_INVALID, "Options must be a list of strings");
        }
        if (!backend->add_option(words, option, err)) {
            return false;
        }
    }
    return true;
}

static bool add_given(const struct backend_settings *choice, json_t *words, struct error *err)
{
    const struct backend *backend = backend_settings_chosen(choice);
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        SCOPED_JSON json_t *given = json_from_strings(choice->options[i].items);
        if (backends[i] != backend && choice->options[i].len > 0) {
            return error_set(err, ERROR_INVALID, "--%s does not go with --backend %s",
                             backends[i]->flag, backend->name);
        }
        if (!add_options(backend, words, given, err)) {
            return false;
        }
    }
    return true;
}

static bool check_shape(const struct backend *backend, json_t *object, bool top, struct error *err)
{
    json_error_t problem;
    json_t *options = NULL;
    json_t *types = NULL;
    const char *scratch = NULL;
    int gpus = 0;
    int failed = top ? json_unpack_ex(object, &problem, JSON_STRICT, "{s?o s?s s?o}", "Options",
                                      &options, "Scratch", &scratch, "InstanceTypes", &types)
                     : json_unpack_ex(object, &problem, JSON_STRICT, "{s?o s?i}", "Options",
                                      &options, "Gpus", &gpus);
    const char *fault = failed                               ? problem.text
                        : options && !json_is_array(options) ? "Options must be a list"
                        : types && !json_is_object(types)    ? "InstanceTypes must be an object"
                        : scratch && !backend->shares_files  ? "Scratch has no meaning here"
                        : scratch && *scratch != '/'         ? "Scratch must be an absolute path"
                        : gpus < 0                           ? "Gpus cannot be negative"
                                                             : NULL;
    if (fault) {
        return error_set(err, ERROR_INVALID, "%s; it takes Options%s and %s", fault,
                         top && backend->shares_files ? ", Scratch" : "",
                         top ? "InstanceTypes" : "Gpus");
    }
    SCOPED_JSON json_t *words = json_array();
    const char *type;
    json_t *entry;
    json_object_foreach(types, type, entry) {
        if (!check_shape(backend, entry, false, err)) {
            return error_wrap(err, "%s", type);
        }
    }
    return add_options(backend, words, options, err);
}

/* `ret_file` is NULL if there is none. */
static bool read_file(const struct backend *backend, json_t **ret_file, struct error *err)
{
    SCOPED(freep) char *name = xasprintf("%s.json", backend->name);
    SCOPED(freep) char *path = NULL;
    SCOPED_JSON json_t *file = NULL;
    if (!home_path(name, &path, err) ||
        (!json_read(path, MIB, &file, err) && err->kind != ERROR_NOT_FOUND)) {
        return false;
    }
    if (file && !check_shape(backend, file, true, err)) {
        return error_wrap(err, "%s", path);
    }
    *ret_file = TAKE(file);
    return true;
}

static bool check_client(const struct backend *backend, struct error *err)
{
    SCOPED(freep) char *program = proc_which(backend->client[0], NULL);
    return program || error_set(err, ERROR_INVALID, "%s is not on the PATH; %s", backend->client[0],
                                backend->client_hint);
}

static bool refuse_name(const char *name, struct error *err)
{
    SCOPED(buf_done) struct buf names = {0};
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        buf_add_str(&names, i == 0 ? "" : i + 1 < BACKEND_COUNT ? ", " : " or ");
        buf_add_str(&names, backends[i]->name);
    }
    return error_set(err, ERROR_INVALID, "--backend takes %s, not '%s'", names.data, name);
}

bool backend_settings_check(const struct backend_settings *choice, struct error *err)
{
    const struct backend *backend = backend_settings_chosen(choice);
    if (!backend) {
        return refuse_name(choice->backend, err);
    }
    SCOPED_JSON json_t *file = NULL;
    SCOPED_JSON json_t *words = json_array();
    return add_given(choice, words, err) &&
           (!backend->remote || (read_file(backend, &file, err) && check_client(backend, err)));
}

static bool find_type(const struct backend *backend, const json_t *types, const char *type,
                      const json_t **ret_entry, struct error *err)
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
    return error_set(err, ERROR_INVALID, "the instance type %s is not in %s.json, which has %s",
                     type, backend->name, list);
}

/* `ret_entry` stays as it is if the file maps no types, or the request names none. */
static bool find_entry(const struct backend *backend, const json_t *file, const json_t *request,
                       const json_t **ret_entry, struct error *err)
{
    const json_t *types = json_object_get(file, "InstanceTypes");
    const json_t *groups = request_get(request, "ResourceConfig.InstanceGroups");
    const char *type = json_get_str(json_array_get(groups, 0), "InstanceType")
                           ?: request_get_str(request, "ResourceConfig.InstanceType");
    if (json_object_size(types) == 0 || !type) {
        return true;
    }
    if (!find_type(backend, types, type, ret_entry, err)) {
        return false;
    }
    for (size_t i = 1; i < json_array_size(groups); i++) {
        const char *other = json_get_str(json_array_get(groups, i), "InstanceType") ?: "";
        const json_t *entry;
        if (!find_type(backend, types, other, &entry, err)) {
            return false;
        }
        if (!json_equal(entry, *ret_entry)) {
            return error_set(err, ERROR_INVALID,
                             "the nodes of one job are alike, but %s.json maps %s and %s "
                             "differently; give all groups one type",
                             backend->name, type, other);
        }
    }
    return true;
}

static bool apply_file(const struct backend *backend, const json_t *request, json_t *settings,
                       bool gpus_are_guessed, struct error *err)
{
    SCOPED_JSON json_t *file = NULL;
    const json_t *entry = NULL;
    if (!read_file(backend, &file, err) || !find_entry(backend, file, request, &entry, err)) {
        return false;
    }
    json_t *gpus = json_object_get(entry, "Gpus");
    if (gpus && (gpus_are_guessed || !json_object_get(settings, SETTING_GPUS))) {
        json_object_set(settings, SETTING_GPUS, gpus);
        json_object_del(settings, SETTING_GROUP_GPUS);
    }
    json_t *words = json_array();
    json_object_set_new(settings, backend->options_setting, words);
    json_set_str(settings, SETTING_BACKEND, backend->name);
    json_set_str(settings, SETTING_SCRATCH, json_get_str(file, "Scratch"));
    return add_options(backend, words, json_object_get(file, "Options"), err) &&
           add_options(backend, words, json_object_get(entry, "Options"), err);
}

bool backend_settings_apply(const struct backend_settings *choice, const json_t *request,
                            json_t *settings, bool gpus_are_guessed, struct error *err)
{
    if (!backend_settings_check(choice, err)) {
        return false;
    }
    if (!chosen_name(choice)) {
        return true;
    }
    const struct backend *backend = backend_settings_chosen(choice);
    request_set(settings, SETTING_IN_PLACE, backend->provides_image ? json_true() : NULL);
    if (!backend->remote) {
        json_object_del(settings, SETTING_BACKEND);
        return true;
    }
    if (backend->provides_image && !json_object_get(settings, SETTING_IMAGE)) {
        request_carry(settings, SETTING_IMAGE, request, "AlgorithmSpecification.TrainingImage");
    }
    return (str_eq(json_get_str(settings, SETTING_BACKEND), backend->name) ||
            apply_file(backend, request, settings, gpus_are_guessed, err)) &&
           add_given(choice, json_object_get(settings, backend->options_setting), err) &&
           (!backend->configure || backend->configure(settings, err));
}

bool backend_settings_check_job(const struct spec *spec, struct error *err)
{
    const struct backend *backend = backend_of(spec);
    VEC_EACH(group, &spec->groups) {
        if (group->gpus == SPEC_ALL_GPUS) {
            return error_set(err, ERROR_INVALID,
                             "a cluster needs a number of GPUs, not --gpus all");
        }
        if (group->gpus != spec->groups.items[0].gpus) {
            return error_set(err, ERROR_INVALID,
                             "the nodes of one job are alike; give every instance group the same "
                             "number of GPUs");
        }
    }
    return check_client(backend, err) && (!backend->check || backend->check(spec, err));
}
