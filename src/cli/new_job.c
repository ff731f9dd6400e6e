#include "cli/new_job.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "cli/program.h"
#include "cli/target.h"
#include "host/sandbox/container_engine.h"
#include "spec/parameters.h"
#include "spec/request.h"
#include "spec/tuning.h"

#define JOB_FILE_MAX_BYTES MIB

enum { STEM_MAX = 40 };

void new_job_done(struct new_job *job)
{
    launch_flags_done(&job->launch);
    job_flags_done(&job->job);
    strv_done(&job->operands);
    json_decref(job->request);
    json_decref(job->settings);
}

/* The job reads it in another working directory. */
static void settle_submit_directory(json_t *request)
{
    SCOPED(freep) char *given = request_hyperparameter(request, "sagemaker_submit_directory");
    SCOPED(uri_done) struct uri uri = {0};
    struct error left_to_preflight;
    if (given && uri_parse(given, &uri, &left_to_preflight) && uri.kind == URI_LOCAL &&
        *uri_display(given) != '/') {
        request_set_hyperparameter(request, "sagemaker_submit_directory", uri.path);
    }
}

bool new_job_compile(struct new_job *job, const struct job_kind *kind, const json_t *request,
                     struct error *err)
{
    SCOPED_JSON json_t *plans = NULL;
    if (!job_kind_compile(kind, request, &plans, err)) {
        return false;
    }
    const json_t *plan = json_array_get(plans, 0);
    json_decref(TAKE_AND_SET(job->request, json_incref(json_object_get(plan, "Request"))));
    json_object_update(job->settings, json_object_get(plan, "Settings"));
    return json_array_size(plans) == 1 ||
           error_set(err, ERROR_INVALID, "several definitions need 'spotter serve'; give one");
}

static bool read_request(struct new_job *job, struct error *err)
{
    /* The AWS CLI's --cli-input-json takes file://, so people will write it here too. */
    const char *path = uri_display(job->job_file);
    SCOPED_JSON json_t *request = NULL;
    if (!json_read(path, JOB_FILE_MAX_BYTES, &request, err)) {
        return false;
    }
    const struct job_kind *kind = json_object_get(request, TUNING_CONFIG) ? &job_kind_tuning
                                  : json_object_get(request, "AppSpecification")
                                      ? &job_kind_processing
                                      : &job_kind_training;
    return (new_job_compile(job, kind, request, err) && request_validate(job->request, err)) ||
           error_wrap(err, "%s", path);
}

static bool set_from(json_t *settings, const char *text, struct error *err)
{
    int64_t save;
    SCOPED(freep) char *source = save_policy_split(text, &save);
    SCOPED(freep) char *uri = NULL;
    if (strchr(source, '@') && !strchr(source, '/') && !fs_exists(source)) {
        return error_set(err, ERROR_INVALID,
                         "--from %s: after the @ comes the number of a save, from 1", text);
    }
    if (!target_find_checkpoints(source, TARGET_REFUSE_OTHER_STORE, &uri, err)) {
        return error_wrap(err, "--from");
    }
    json_set_str(settings, SETTING_FROM, uri);
    json_set_int(settings, SETTING_SAVE, save);
    return true;
}

/* "fine_tune.py" gives "fine-tune-20250131-140509". */
static char *name_stem(const char *file, bool is_module)
{
    struct buf stem = {0};
    const char *name = path_base(file);
    const char *end = is_module ? NULL : strrchr(name, '.');
    for (const char *c = name; *c && c != end && stem.len < STEM_MAX; c++) {
        if (isalnum((unsigned char)*c)) {
            buf_add_char(&stem, *c);
        } else if (stem.len > 0 && !str_ends(stem.data, "-")) {
            buf_add_char(&stem, '-');
        }
    }
    char stamp[32];
    struct tm local;
    strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &local));
    buf_printf(&stem, "%s%s", stem.len == 0 ? "job-" : str_ends(stem.data, "-") ? "" : "-", stamp);
    return buf_take(&stem);
}

bool new_job_build(struct new_job *job, char *const *argv, struct error *err)
{
    json_t *settings = job->settings = json_object();
    job->request = json_object();
    if (!launch_check_text(argv, err) || !launch_flags_read_variables(&job->launch, err)) {
        return false;
    }
    if (job->operands.len > 0 ? job->job_file != NULL : !job->job_file && !job->job.image) {
        return error_set(err, ERROR_INVALID,
                         "name either a script or a --job file, as in: spotter %s train.py",
                         argv[0]);
    }
    if ((job->job_file && !read_request(job, err)) ||
        !job_flags_apply(&job->job, job->request, settings, err)) {
        return false;
    }
    settle_submit_directory(job->request);
    const char *image = request_get_str(job->request, "AlgorithmSpecification.TrainingImage");
    if (image && !job->job.image && container_has_image(image)) {
        json_set_str(settings, SETTING_IMAGE, image);
    }
    return (job->operands.len == 0 ||
            program_set(job->request, settings, &job->operands, job->saw_dashes, err)) &&
           (!job->from || set_from(settings, job->from, err)) &&
           launch_flags_apply(&job->launch, job->request, settings, err);
}

int new_job_launch(const struct new_job *job)
{
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    if (!db_open(&db, &err)) {
        return cli_fail(&err);
    }
    const char *title = program_title(job->settings, &job->operands) ?: job->job_file ?: job->job.image;
    bool is_module =
        json_object_get(job->settings, SETTING_COMMAND) && !parameters_is_script(title);
    SCOPED(freep) char *stem = name_stem(title, is_module);
    return launch(db, &job->launch, job->request, job->settings, stem);
}
