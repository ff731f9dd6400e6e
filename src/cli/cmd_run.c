#include <ctype.h>
#include <string.h>
#include <time.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "cli/commands.h"
#include "cli/job_flags.h"
#include "cli/launch.h"
#include "cli/target.h"
#include "host/sandbox/container_engine.h"
#include "spec/request.h"

#define JOB_FILE_MAX_BYTES MIB

enum { STEM_MAX = 40 };

struct run_flags {
    struct launch_flags launch;
    struct job_flags job;
    const char *job_file;
    const char *from;
};

static void run_flags_done(struct run_flags *flags)
{
    launch_flags_done(&flags->launch);
    job_flags_done(&flags->job);
}

static void set_parameter(json_t *request, const char *field, const char *value)
{
    SCOPED_JSON json_t *text = json_text(value);
    SCOPED(freep) char *encoded = json_compact(text);
    request_set(request, field, json_string(encoded));
}

/* The job reads it in another working directory. */
static void settle_submit_directory(json_t *request)
{
    SCOPED(freep) char *given = request_hyperparameter(request, "sagemaker_submit_directory");
    SCOPED(uri_done) struct uri uri = {0};
    struct error left_to_preflight;
    if (given && uri_parse(given, &uri, &left_to_preflight) && uri.kind == URI_LOCAL &&
        *uri_display(given) != '/') {
        set_parameter(request, "HyperParameters.sagemaker_submit_directory", uri.path);
    }
}

static bool read_request(const char *file, json_t **ret_request, struct error *err)
{
    if (!file) {
        *ret_request = json_object();
        return true;
    }
    /* The AWS CLI's --cli-input-json takes file://, so people will write it here too. */
    const char *path = uri_display(file);
    return json_read(path, JOB_FILE_MAX_BYTES, ret_request, err) &&
           (request_validate(*ret_request, err) || error_wrap(err, "%s", path));
}

static bool refuse_entry(const char *entry, struct error *err)
{
    if (fs_is_dir(entry)) {
        return error_set(err, ERROR_INVALID, "%s is a folder; name the script in it", entry);
    }
    if (str_starts(entry, "python") && !strchr(entry, '/') && !str_ends(entry, ".py")) {
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no script %s; name the script alone: spotter run train.py",
                         entry);
    }
    return error_set(err, ERROR_NOT_FOUND, "there is no script %s; check its path", entry);
}

/* ENTRY may be relative to --source-dir, as in the SDK, or to the working directory. */
static bool set_entry(json_t *request, json_t *settings, const char *entry, struct error *err)
{
    const char *source = json_get_str(settings, SETTING_SOURCE_DIR);
    SCOPED(freep) char *in_source = source && entry[0] != '/' ? path_join(source, entry) : NULL;
    const char *found = in_source && fs_is_file(in_source) ? in_source : entry;
    SCOPED(freep) char *parent = path_dir(found);
    SCOPED(freep) char *folder = fs_is_file(found) ? realpath(parent, NULL) : NULL;
    if (!folder) {
        return refuse_entry(entry, err);
    }
    const char *inside = path_below(folder, source ?: folder);
    if (!inside) {
        return error_set(err, ERROR_INVALID,
                         "%s is outside the source folder %s; name a --source-dir that holds it",
                         entry, source);
    }
    SCOPED(freep) char *program = path_join(inside, path_base(found));
    set_parameter(request, "HyperParameters.sagemaker_program", program);
    return source || job_flags_set_source_dir(settings, folder, err);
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
    if (!target_find_checkpoints(source, &uri, err)) {
        return error_wrap(err, "--from");
    }
    json_set_str(settings, SETTING_FROM, uri);
    json_set_int(settings, SETTING_SAVE, save);
    return true;
}

/* "fine_tune.py" gives "fine-tune-20250131-140509". */
static char *name_stem(const char *file)
{
    struct buf stem = {0};
    const char *name = path_base(file);
    for (const char *c = name, *end = strrchr(name, '.'); *c && c != end && stem.len < STEM_MAX;
         c++) {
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

static bool build_job(const struct run_flags *flags, const struct strv *operands,
                      json_t **ret_request, json_t *settings, struct error *err)
{
    if (operands->len > 0 ? flags->job_file != NULL : !flags->job_file && !flags->job.image) {
        return error_set(err, ERROR_INVALID,
                         "name either a script or a --job file, as in: spotter run train.py");
    }
    if (!read_request(flags->job_file, ret_request, err) ||
        !job_flags_apply(&flags->job, *ret_request, settings, err)) {
        return false;
    }
    settle_submit_directory(*ret_request);
    const char *image = request_get_str(*ret_request, "AlgorithmSpecification.TrainingImage");
    if (image && !flags->job.image && container_has_image(image)) {
        json_set_str(settings, SETTING_IMAGE, image);
    }
    if (operands->len > 1) {
        json_object_set_new(settings, SETTING_ARGUMENTS, json_from_strings(operands->items + 1));
    }
    return (operands->len == 0 || set_entry(*ret_request, settings, operands->items[0], err)) &&
           (!flags->from || set_from(settings, flags->from, err));
}

int cmd_run(int argc, char **argv)
{
    SCOPED(run_flags_done)
    struct run_flags flags = {.launch = LAUNCH_FLAGS_INIT, .job = JOB_FLAGS_INIT};
    const struct cli_option options[] = {
        JOB_OPTIONS(flags.job),
        {"from", 0, "NAME|URI[@N]", "start from those checkpoints, and never write there",
         .text = &flags.from},
        {"job", 0, "FILE", "a CreateTrainingJob request, in JSON", .text = &flags.job_file},
        LAUNCH_OPTIONS(flags.launch),
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "run",
        .usage = "[OPTION...] ENTRY [ARG...]\n[OPTION...] --job FILE\n[OPTION...] --image IMAGE",
        .about = "Runs a SageMaker training script here. Options end at ENTRY; the ARGs reach the\n"
                 "script as typed. A URI is s3://BUCKET/PREFIX or a path, and results go to the\n"
                 "embedded store unless you name one. A TIME is like 90s, 5m or 1h30m.\n"
                 "Ctrl-C stops the job. Closing the terminal leaves it running.",
        .examples = "spotter run train.py\n"
                    "spotter run -i ./data -p epochs=10 -p lr=0.01 --retries 2 train.py\n"
                    "spotter run --hosts 2 --launcher torchrun --procs-per-host 4 train.py\n"
                    "spotter run -d --checkpoints s3://bucket/run-7 --max-run 12h train.py",
        .options = options,
        .max_operands = SIZE_MAX,
        .operands_end_options = true,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    SCOPED_JSON json_t *request = NULL;
    SCOPED_JSON json_t *settings = json_object();
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    if (!launch_check_text(argv, &err) || !build_job(&flags, &operands, &request, settings, &err)) {
        return cli_refuse(&err);
    }
    if (!db_open(&db, &err)) {
        return cli_fail(&err);
    }
    SCOPED(freep) char *stem = name_stem(operands.len > 0 ? operands.items[0] : flags.job_file ?: flags.job.image);
    return launch(db, &flags.launch, request, settings, stem);
}
