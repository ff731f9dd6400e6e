#include "cli/launch.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/str.h"
#include "base/text.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/follow.h"
#include "cli/job_flags.h"
#include "contract/variables.h"
#include "formats/dotenv.h"
#include "job/manage/submit.h"
#include "server/sagemaker/create_job.h"
#include "spec/request.h"

#define ENV_FILE_MAX_BYTES MIB

enum { RETRIES_MAX = 30 };

void launch_flags_done(struct launch_flags *flags)
{
    strv_done(&flags->params);
    strv_done(&flags->variables);
    strv_done(&flags->env_files);
    strv_done(&flags->tags);
    strv_done(&flags->notify);
    backend_settings_done(&flags->cluster);
}

bool launch_check_text(char *const *words, struct error *err)
{
    for (; *words; words++) {
        if (!utf8_valid(*words, strlen(*words))) {
            SCOPED(freep) char *shown = utf8_printable(*words);
            return error_set(err, ERROR_INVALID, "'%s' is not UTF-8; rename or convert it", shown);
        }
    }
    return true;
}

static bool add_variable(struct strv *env, const char *given, struct error *err)
{
    SCOPED(freep) char *name = xstrndup(given, strcspn(given, "="));
    const char *value = str_after(given + strlen(name), "=") ?: getenv(name);
    if (!*name) {
        return error_set(err, ERROR_INVALID, "--env '%s': write it as NAME or NAME=VALUE", given);
    }
    if (!value) {
        return error_set(err, ERROR_INVALID,
                         "--env %s: it is not set here; export it, or write %s=VALUE", name, name);
    }
    if (!utf8_valid(value, strlen(value))) {
        return error_set(err, ERROR_INVALID, "--env %s: its value is not UTF-8; convert it", name);
    }
    strv_setenv(env, name, value);
    return true;
}

bool launch_flags_read_variables(struct launch_flags *flags, struct error *err)
{
    SCOPED(strv_done) struct strv given = TAKE_AND_SET(flags->variables, (struct strv){0});
    SCOPED(strv_done) struct strv outside = {0};
    strv_extend(&outside, environ);
    VEC_EACH(file, &flags->env_files) {
        SCOPED(buf_done) struct buf text = {0};
        if (!text_read(*file, ENV_FILE_MAX_BYTES, &text, err)) {
            err->kind = ERROR_INVALID;
            return error_wrap(err, "--env-file");
        }
        if (!dotenv_parse(buf_str(&text), &outside, &flags->variables, err)) {
            return error_wrap(err, "--env-file %s", *file);
        }
    }
    VEC_EACH(variable, &given) {
        if (!add_variable(&flags->variables, *variable, err)) {
            return false;
        }
    }
    own_secrets_learn_words(flags->variables.items);
    return true;
}

static bool add_pairs(json_t *request, const char *field, const char *flag,
                      const struct strv *pairs, struct error *err)
{
    VEC_EACH(pair, pairs) {
        const char *equals = strchr(*pair, '=');
        if (!equals || equals == *pair) {
            return error_set(err, ERROR_INVALID, "--%s '%s': write it as KEY=VALUE", flag, *pair);
        }
        json_object_setn_new(json_ensure_object(request, field), *pair, (size_t)(equals - *pair),
                             json_string(equals + 1));
    }
    return true;
}

/* A tag takes the place of an earlier one with the same key. */
static bool add_tags(json_t *request, const struct strv *pairs, struct error *err)
{
    SCOPED_JSON json_t *given = json_object();
    if (!add_pairs(given, "Tags", "tag", pairs, err)) {
        return false;
    }
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(given, "Tags"), key, value) {
        if (!json_object_get(request, "Tags")) {
            json_object_set_new(request, "Tags", json_array());
        }
        json_t *tags = json_object_get(request, "Tags");
        for (size_t i = json_array_size(tags); i-- > 0;) {
            if (str_eq(json_get_str(json_array_get(tags, i), "Key"), key)) {
                json_array_remove(tags, i);
            }
        }
        json_array_append_new(tags, json_pack("{ss sO}", "Key", key, "Value", value));
    }
    return true;
}

static void set_if_given(json_t *settings, const char *key, int64_t value)
{
    if (value >= 0) {
        json_set_int(settings, key, value);
    }
}

static bool names_s3(const json_t *request)
{
    static const char *const fields[] = {"InputDataConfig", "OutputDataConfig", "CheckpointConfig",
                                         "TensorBoardOutputConfig"};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        SCOPED(freep) char *text = json_dumps(json_object_get(request, fields[i]), JSON_COMPACT);
        if (text && strstr(text, "\"s3://")) {
            return true;
        }
    }
    return false;
}

/* Warns of the variables that will not do what the user may expect. */
static void warn_of_variables(const struct strv *variables, const json_t *request)
{
    SCOPED(strv_done) struct strv for_aws = {0};
    VEC_EACH(variable, variables) {
        SCOPED(freep) char *name = xstrndup(*variable, strcspn(*variable, "="));
        if (variables_is_reserved(name)) {
            log_warning("Spotter sets %s for the script, so your value is ignored%s", name,
                        str_eq(name, "SPOTTER_CHECKPOINT_DIR") ? "; use --checkpoint-dir" : "");
        } else if ((str_starts(name, "AWS_") || str_eq(name, "S3_ENDPOINT_URL")) &&
                   !str_eq(getenv(name), strv_getenv(variables, name))) {
            strv_add(&for_aws, name);
        }
    }
    if (for_aws.len > 0 && names_s3(request)) {
        SCOPED(freep) char *names = strv_join(&for_aws, ", ");
        log_warning("--env and --env-file reach only the script, and Spotter reads this shell's "
                    "settings for s3:// URIs; to use them for both, export %s",
                    names);
    }
}

bool launch_flags_apply(const struct launch_flags *flags, json_t *request, json_t *settings,
                        struct error *err)
{
    warn_of_variables(&flags->variables, request);
    if (flags->retries > RETRIES_MAX) {
        return error_set(err, ERROR_INVALID, "--retries can be at most %d", RETRIES_MAX);
    }
    if (flags->interactive && flags->detach) {
        return error_set(err, ERROR_INVALID,
                         "--interactive needs this terminal; leave out --detach");
    }
    if (flags->max_run_ms == 0) {
        return error_set(err, ERROR_INVALID, "--max-run must be more than 0; omit it for no limit");
    }
    if (json_object_get(settings, SETTING_COMMAND) && job_flags_has_launcher(request)) {
        return error_set(err, ERROR_INVALID,
                         "--launcher starts a script, not a command; name the script alone, or put "
                         "the launcher in the command: spotter run -- torchrun train.py");
    }
    if (flags->name) {
        SCOPED(freep) char *name = request_name_mend(flags->name);
        if (!request_name_valid(name, err)) {
            return false;
        }
        json_set_str(request, "TrainingJobName", name);
    }
    if (flags->retries >= 0) {
        request_set(request, "RetryStrategy",
                    flags->retries ? json_pack("{si}", "MaximumRetryAttempts", (int)flags->retries)
                                   : NULL);
    }
    if (flags->max_run_ms > 0) {
        request_set(request, "StoppingCondition.MaxRuntimeInSeconds",
                    json_integer((flags->max_run_ms + SECOND_MS - 1) / SECOND_MS));
    }
    set_if_given(settings, SETTING_MAX_RUN, flags->max_run_ms);
    set_if_given(settings, SETTING_STOP_GRACE, flags->stop_grace_ms);
    set_if_given(settings, SETTING_UPLOAD_TIMEOUT, flags->upload_timeout_ms);
    set_if_given(settings, SETTING_START_TIMEOUT, flags->start_timeout_ms);
    set_if_given(settings, SETTING_STALL_AFTER, flags->stall_after_ms);
    set_if_given(settings, SETTING_SAVE_GAP, flags->save_gap_ms);
    int64_t keep = -1;
    if (flags->keep && !save_policy_parse_keep(flags->keep, &keep, err)) {
        return error_wrap(err, "--keep");
    }
    set_if_given(settings, SETTING_KEEP, keep);
    if (flags->on_stall) {
        json_set_str(settings, SETTING_ON_STALL, flags->on_stall);
    }
    return add_pairs(request, "HyperParameters", "param", &flags->params, err) &&
           add_pairs(request, "Environment", "env", &flags->variables, err) &&
           add_tags(request, &flags->tags, err) && notifier_choose(&flags->notify, settings, err) &&
           backend_settings_apply(&flags->cluster, request, settings, false, err);
}

static void announce(const struct spec *spec)
{
    const char *resumes = json_get_str(spec->settings, SETTING_RESUMES);
    const char *image = spec->asked_image;
    log_info("started %s%s%s", spec->name, resumes ? ", from the checkpoints of " : "",
             resumes ?: "");
    if (image && !spec->image) {
        log_warning("the job runs on this machine's own programs, not in %s, which no engine here "
                    "has; '--image' would pull it",
                    image);
    }
}

static int see_through(struct job *job, struct keyboard *keyboard)
{
    struct printer printer = {.style = PRINTER_RAW, .names_hosts = job->spec->hosts.len > 1};
    struct error err;
    bool ended = follow(
        job, &(struct follow_options){&printer, true, .in_charge = true, .keyboard = keyboard},
        &err);
    printer_done(&printer);
    printer_clear_line(&printer);
    if (!ended) {
        return cli_fail(&err);
    }
    if (printer.error.text[0]) {
        log_warning("%s; 'spotter logs %s' has it", printer.error.text, job->spec->name);
    }
    if (job->spec->kind->is_controller) {
        follow_list_trials(job);
    }
    follow_summarise(job);
    return state_exit_code(&job->state);
}

int launch(struct db *db, const struct launch_flags *flags, const json_t *request,
           const json_t *settings, const char *name_stem)
{
    SCOPED(submission_done) struct submission submission = SUBMISSION_INIT;
    SCOPED(job_done) struct job job = {0};
    SCOPED(keyboard_freep) struct keyboard *keyboard = NULL;
    struct error err;
    if (!submission_prepare(&submission, db, request, settings, name_stem, &err) ||
        !create_job_from_shell(&submission, &err) ||
        (flags->interactive && !keyboard_new(submission.spec, submission.dir, &keyboard, &err))) {
        return cli_refuse(&err);
    }
    follow_hold_signals();
    if (!submission_start(&submission, &job, &err)) {
        return cli_fail(&err);
    }
    announce(job.spec);
    if (flags->detach) {
        puts(job.spec->name);
        return EXIT_SUCCESS;
    }
    return see_through(&job, keyboard);
}
