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
#include "cli/program.h"
#include "cli/target.h"
#include "host/sandbox/container_engine.h"
#include "spec/parameters.h"
#include "spec/request.h"

#define JOB_FILE_MAX_BYTES MIB

enum { STEM_MAX = 40 };

struct run_flags {
    struct launch_flags launch;
    struct job_flags job;
    const char *job_file;
    const char *from;
    bool saw_dashes;
};

static void run_flags_done(struct run_flags *flags)
{
    launch_flags_done(&flags->launch);
    job_flags_done(&flags->job);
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
    return (operands->len == 0 ||
            program_set(*ret_request, settings, operands, flags->saw_dashes, err)) &&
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
        .usage = "[OPTION...] ENTRY [ARG...]\n[OPTION...] -- COMMAND...\n[OPTION...] --job FILE\n"
                 "[OPTION...] --image IMAGE",
        .about =
            "Runs a training script here, or any COMMAND in a copy of this folder. Options end\n"
            "at ENTRY; the ARGs reach the script as typed, and those like --lr 0.1 or lr=0.1\n"
            "are recorded as parameters. A URI is s3://BUCKET/PREFIX or a path, and results go\n"
            "to the embedded store unless you name one. A TIME is like 90s, 5m or 1h30m.\n"
            "Ctrl-C stops the job. Closing the terminal leaves it running.",
        .examples = "spotter run train.py\n"
                    "spotter run -i ./data -p epochs=10 -p lr=0.01 --retries 2 train.py\n"
                    "spotter run --tag try=7 -- accelerate launch train.py --lr 0.01\n"
                    "spotter run --env-file .env -i model=job:baseline -- python -m lab.evaluate\n"
                    "spotter run --hosts 2 --launcher torchrun --procs-per-host 4 train.py\n"
                    "spotter run -d --checkpoints s3://bucket/run-7 --max-run 12h train.py",
        .options = options,
        .max_operands = SIZE_MAX,
        .operands_end_options = true,
        .saw_dashes = &flags.saw_dashes,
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
    if (!launch_check_text(argv, &err) || !launch_flags_read_variables(&flags.launch, &err) ||
        !build_job(&flags, &operands, &request, settings, &err)) {
        return cli_refuse(&err);
    }
    if (!db_open(&db, &err)) {
        return cli_fail(&err);
    }
    const char *title = program_title(settings, &operands) ?: flags.job_file ?: flags.job.image;
    bool is_module = json_object_get(settings, SETTING_COMMAND) && !parameters_is_script(title);
    SCOPED(freep) char *stem = name_stem(title, is_module);
    return launch(db, &flags.launch, request, settings, stem);
}
