#include "job/manage/resume.h"

#include <stdlib.h>
#include <string.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "job/manage/preflight.h"
#include "job/manage/salvage.h"
#include "job/status/describe.h"
#include "mirror/remote/save_list.h"
#include "spec/layout.h"
#include "spec/request.h"

#define NAME_SUFFIX "-resumed"

bool resume_settle(struct job *job, bool goes_back, struct error *err)
{
    const char *name = job->spec->name;
    if (job->spec->kind->is_controller) {
        return error_set(err, ERROR_INVALID,
                         "%s is a tuning job; 'spotter tune --warm-start %s' goes on from its "
                         "trials, and each of those can be resumed",
                         name, name);
    }
    if (job->spec->kind == &job_kind_endpoint) {
        return error_set(
            err, ERROR_INVALID,
            "%s has served an endpoint; deploy its model again, or update the endpoint", name);
    }
    if (!state_has_ended(&job->state)) {
        return error_set(err, ERROR_INVALID, "%s is still running; 'spotter logs -f %s' follows it",
                         name, name);
    }
    if (job->state.status == JOB_COMPLETED && job->spec->kind->request_file) {
        return error_set(err, ERROR_INVALID,
                         "%s has completed; 'spotter describe %s' lists its outputs", name, name);
    }
    /* A job that has diverged may well run to its end. */
    if (job->state.status == JOB_COMPLETED && !goes_back && !describe_is_nan(&job->state)) {
        return error_set(err, ERROR_INVALID,
                         "%s has completed; to train on from its checkpoints, pass "
                         "'--checkpoints %s' to 'spotter run'",
                         name, uri_display(job->spec->checkpoints.uri));
    }
    return salvage_store(job, err);
}

static char *name_stem(const char *name)
{
    const char *earlier = strstr(name, NAME_SUFFIX);
    size_t room = REQUEST_NAME_MAX - strlen(NAME_SUFFIX "-999");
    size_t len = earlier ? (size_t)(earlier - name) : strlen(name);
    return xasprintf("%.*s" NAME_SUFFIX, (int)MIN(len, room), name);
}

void resume_derive(const struct job *job, bool has_new_code, json_t **ret_request,
                   json_t **ret_settings, char **ret_name_stem)
{
    const struct spec *spec = job->spec;
    json_t *request = json_deep_copy(spec->request);
    json_t *settings = json_deep_copy(spec->settings);
    json_object_del(request, "TrainingJobName");
    json_object_del(settings, SETTING_PARENT);
    json_object_del(settings, SETTING_TRIAL);
    json_set_str(settings, SETTING_RESUMES, spec->name);
    /* Where the job was to start from holds only until it has a save of its own. */
    if (json_get_int(json_object_get(job->state.fields, FIELD_MIRROR), "SafeSaveMs", 0) >=
        job->state.created_ms) {
        json_object_del(settings, SETTING_SAVE);
        json_object_del(settings, SETTING_FROM);
    }
    /* The code is read afresh, since a failed job is usually resumed after a fix. */
    SCOPED(freep)
    char *program = spec->source_dir ? path_join(spec->source_dir, spec->program ?: "") : NULL;
    if (program && !has_new_code && !fs_exists(program)) {
        SCOPED(freep) char *copy = path_join(job->dir, LAYOUT_SOURCE);
        log_info("%s is gone; using the code that %s ran", program, spec->name);
        json_set_str(settings, SETTING_SOURCE_DIR, copy);
    }
    *ret_request = request;
    *ret_settings = settings;
    *ret_name_stem = name_stem(spec->name);
}

static char *place_of(const char *uri)
{
    SCOPED(uri_done) struct uri parsed = {0};
    struct error told_later;
    if (!uri_parse(uri, &parsed, &told_later)) {
        return xstrdup(uri);
    }
    return parsed.kind == URI_LOCAL ? fs_resolve(parsed.path)
                                    : xstrndup(uri, strlen(uri) - str_ends(uri, "/"));
}

bool resume_elsewhere(const struct job *job, const char *uri, json_t *settings, struct error *err)
{
    SCOPED(freep) char *old = place_of(job->spec->checkpoints.uri);
    SCOPED(freep) char *new = place_of(uri);
    if (str_eq(old, new) || json_get_str(settings, SETTING_FROM)) {
        return true;
    }
    struct progress progress;
    progress_init(&progress, PREFLIGHT_TIMEOUT_MS);
    SCOPED_JSON json_t *list = NULL;
    if (!save_list_read(old, &progress, &list, err)) {
        return error_wrap(err, "read the checkpoints of %s", job->spec->name);
    }
    size_t i;
    const json_t *save;
    json_array_foreach(json_object_get(list, "Saves"), i, save) {
        if (json_get_bool(save, "Safe") || json_object_get(settings, SETTING_SAVE)) {
            json_set_str(settings, SETTING_FROM, old);
        }
    }
    return true;
}
