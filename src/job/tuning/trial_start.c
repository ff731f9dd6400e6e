#include "job/tuning/trial_start.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "formats/crc.h"
#include "job/manage/resume_arguments.h"
#include "spec/request.h"
#include "spec/tuning.h"

char *trial_start_name(const struct spec *tuner, size_t number)
{
    SCOPED(freep)
    char *text = xasprintf("%s %zu", json_get_str(tuner->settings, SETTING_ID), number);
    SCOPED(freep)
    char *suffix = xasprintf("-%03zu-%08x", number, crc32c_add(0, text, strlen(text)));
    return xasprintf("%.*s%s", REQUEST_NAME_MAX - (int)strlen(suffix), tuner->name, suffix);
}

static json_t *settings_for(const struct job *tuner, const json_t *plan, const struct trial *trial)
{
    static const char *const tuners_own[] = {SETTING_KIND, SETTING_OWN_REQUEST, SETTING_OTHER_PLANS,
                                             SETTING_EARLIER_TRIALS};
    json_t *settings = json_copy(json_object_get(plan, "Settings") ?: tuner->spec->settings);
    for (size_t i = 0; i < ARRAY_LEN(tuners_own); i++) {
        json_object_del(settings, tuners_own[i]);
    }
    request_carry(settings, SETTING_ENDPOINT, tuner->spec->settings, SETTING_ENDPOINT);
    json_object_set_new(
        settings, SETTING_PARENT,
        json_pack("{ss sI}", "Name", tuner->spec->name, "Row", (json_int_t)tuner->id));
    json_object_set_new(
        settings, SETTING_TRIAL,
        json_pack("{sI sO}", "Definition", (json_int_t)trial->definition, "Values", trial->values));
    return settings;
}

/* Each trial has checkpoints of its own: below the place that the user named, if any. */
static void separate_checkpoints(json_t *request, json_t *settings, const char *name)
{
    const char *root = request_get_str(request, "CheckpointConfig.S3Uri");
    bool is_named = root && !json_get_bool(settings, SETTING_OWNS_CHECKPOINTS);
    SCOPED(freep) char *uri = is_named ? path_join(root, name) : NULL;
    request_set(request, "CheckpointConfig.S3Uri", uri ? json_string(uri) : NULL);
}

/* A value replaces that of the same name among the ARGs. If there is none it is a hyperparameter,
 * and since a command is given none of those, there it is also added to the ARGs. */
static bool place_values(json_t *request, json_t *settings, json_t *values, struct error *err)
{
    SCOPED(strv_done) struct strv arguments = {0};
    json_to_strings(json_object_get(settings, SETTING_ARGUMENTS), &arguments);
    const char *name;
    json_t *value;
    json_object_foreach(values, name, value) {
        bool is_placed = false;
        if (!resume_arguments_set(&arguments, name, json_string_value(value), &is_placed, err)) {
            return false;
        }
        if (!is_placed) {
            json_object_set(json_ensure_object(request, "HyperParameters"), name, value);
        }
        if (!is_placed && json_object_get(settings, SETTING_COMMAND)) {
            strv_addf(&arguments, "--%s=%s", name, json_string_value(value));
        }
    }
    if (arguments.len > 0) {
        json_object_set_new(settings, SETTING_ARGUMENTS, json_from_strings(arguments.items));
    }
    return true;
}

bool trial_start(const struct job *tuner, const struct trial *trial, trial_equipper *equip,
                 struct error *err)
{
    const json_t *others = json_object_get(tuner->spec->settings, SETTING_OTHER_PLANS);
    const json_t *plan =
        trial->definition > 0 ? json_array_get(others, trial->definition - 1) : NULL;
    SCOPED_JSON json_t *request =
        json_deep_copy(json_object_get(plan, "Request") ?: tuner->spec->request);
    SCOPED_JSON json_t *settings = settings_for(tuner, plan, trial);
    json_set_str(request, "TrainingJobName", trial->name);
    request_carry(request, "Tags", tuner->spec->request, "Tags");
    separate_checkpoints(request, settings, trial->name);
    SCOPED(submission_done) struct submission submission = SUBMISSION_INIT;
    SCOPED(job_done) struct job job = {0};
    return place_values(request, settings, trial->values, err) &&
           submission_prepare(&submission, tuner->db, request, settings, NULL, err) &&
           equip(&submission, err) && submission_start(&submission, &job, err);
}
