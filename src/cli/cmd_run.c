#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <time.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/target.h"
#include "host/sandbox/container_engine.h"
#include "observe/metrics/metric_regex.h"
#include "observe/rules/rule_config.h"
#include "spec/request.h"

#define JOB_FILE_MAX_BYTES MIB
#define LAUNCHER_NAMES "mpi, torchrun, tf-ps or tf-mirrored"

enum { STEM_MAX = 40, GPUS_MAX = 1024, PROCS_MAX = 4096 };

struct run_flags {
    struct launch_flags launch;
    const char *job_file;
    const char *source_dir;
    struct strv inputs;
    struct strv metrics;
    struct strv rules;
    const char *output;
    const char *checkpoints;
    const char *checkpoint_dir;
    const char *from;
    const char *tensorboard;
    const char *image;
    const char *gpus;
    int64_t shm_bytes;
    int64_t hosts; /* these two are negative if not given */
    int64_t procs_per_host;
    const char *launcher;
};

static void run_flags_done(struct run_flags *flags)
{
    launch_flags_done(&flags->launch);
    strv_done(&flags->inputs);
    strv_done(&flags->metrics);
    strv_done(&flags->rules);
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

static bool set_source_dir(json_t *settings, const char *dir, struct error *err)
{
    SCOPED(freep) char *real = realpath(dir, NULL);
    if (!real || !fs_is_dir(real)) {
        return error_errno(err, real ? ENOTDIR : errno, "--source-dir %s", dir);
    }
    json_set_str(settings, SETTING_SOURCE_DIR, real);
    return launch_check_text((char *[]){real, NULL}, err);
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
    return source || set_source_dir(settings, folder, err);
}

static bool check_uri(const char *flag, const char *text, struct error *err)
{
    SCOPED(uri_done) struct uri uri = {0};
    return uri_parse(text, &uri, err) || error_wrap(err, "--%s", flag);
}

static bool set_uri(json_t *request, const char *field, const char *flag, const char *text,
                    struct error *err)
{
    if (text) {
        request_set(request, field, json_string(text));
    }
    return !text || check_uri(flag, text, err);
}

/* In "data/day=1" and "s3://b/day=1" the equals sign is part of the URI. A flag replaces the
 * --job file's channel of the same name; those are the first `from_file`. */
static bool add_input(json_t *channels, size_t *from_file, const char *text, struct error *err)
{
    size_t len = strcspn(text, "=/:");
    bool named = text[len] == '=';
    SCOPED(freep) char *name = named ? xstrndup(text, len) : xstrdup("training");
    const char *uri = named ? text + len + 1 : text;
    for (size_t i = 0; i < *from_file; i++) {
        if (str_eq(json_get_str(json_array_get(channels, i), "ChannelName"), name)) {
            json_array_remove(channels, i);
            --*from_file;
        }
    }
    json_array_append_new(channels, request_channel(name, uri));
    return check_uri("input", uri, err);
}

static bool set_data(json_t *request, const struct run_flags *flags, struct error *err)
{
    if (flags->inputs.len > 0 && !json_object_get(request, "InputDataConfig")) {
        request_set(request, "InputDataConfig", json_array());
    }
    json_t *channels = json_object_get(request, "InputDataConfig");
    size_t from_file = json_array_size(channels);
    VEC_EACH(input, &flags->inputs) {
        if (!add_input(channels, &from_file, *input, err)) {
            return false;
        }
    }
    return set_uri(request, "OutputDataConfig.S3OutputPath", "output", flags->output, err) &&
           set_uri(request, "CheckpointConfig.S3Uri", "checkpoints", flags->checkpoints, err) &&
           set_uri(request, "TensorBoardOutputConfig.S3OutputPath", "tensorboard",
                   flags->tensorboard, err);
}

/* A relative path is the script's, which runs in its code folder. */
static bool set_checkpoint_dir(json_t *request, json_t *settings, const char *text,
                               struct error *err)
{
    SCOPED(freep)
    char *joined = *text == '/' ? xstrdup(text) : path_join(SPEC_BASE_DIR "/code", text);
    SCOPED(freep) char *path = path_clean(joined);
    const char *place = path_below(path, SPEC_BASE_DIR);
    bool is_input = place && path_below(place, "input") && !path_below(place, "input/data/code");
    if (!*text || path_below(SPEC_BASE_DIR, path) || is_input) {
        return error_set(
            err, ERROR_INVALID,
            "--checkpoint-dir takes the folder that the script saves in, such as outputs");
    }
    if (place && (path_below(place, "code") || path_below(place, "model") ||
                  path_below(place, "output/data") || path_below(place, "input/data/code"))) {
        json_set_str(settings, SETTING_SAVE_PLACE, place);
    } else {
        request_set(request, "CheckpointConfig.LocalPath", json_string(path));
    }
    return true;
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

static bool set_machine(json_t *request, json_t *settings, const struct run_flags *flags,
                        struct error *err)
{
    int64_t gpus = SPEC_ALL_GPUS;
    if (flags->gpus && !str_eq(flags->gpus, "all") &&
        !str_to_int(flags->gpus, 0, GPUS_MAX, &gpus)) {
        return error_set(err, ERROR_INVALID, "--gpus takes a count up to %d or 'all', not '%s'",
                         GPUS_MAX, flags->gpus);
    }
    if (flags->gpus) {
        json_set_int(settings, SETTING_GPUS, gpus);
    }
    if (flags->shm_bytes > 0) {
        json_set_int(settings, SETTING_SHM, flags->shm_bytes);
    }
    if (flags->image) {
        request_set(request, "AlgorithmSpecification.TrainingImage", json_string(flags->image));
    }
    const char *image = request_get_str(request, "AlgorithmSpecification.TrainingImage");
    if (flags->image || (image && container_has_image(image))) {
        json_set_str(settings, SETTING_IMAGE, image);
    }
    return true;
}

/* It takes the place of any that a --job file asks for. */
static bool set_launcher(json_t *request, const char *name, struct error *err)
{
    static const char *const switches[][2] = {
        {"mpi", "sagemaker_mpi_enabled"},
        {"torchrun", "sagemaker_torch_distributed_enabled"},
        {"tf-ps", "sagemaker_parameter_server_enabled"},
        {"tf-mirrored", "sagemaker_multi_worker_mirrored_strategy_enabled"},
    };
    if (!name) {
        return true;
    }
    json_t *parameters = json_ensure_object(request, "HyperParameters");
    for (const char *const *key = request_launcher_switches; *key; key++) {
        json_object_del(parameters, *key);
    }
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        if (str_eq(name, switches[i][0])) {
            json_set_str(parameters, switches[i][1], "true");
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "--launcher takes " LAUNCHER_NAMES ", not '%s'", name);
}

static bool set_hosts(json_t *request, const struct run_flags *flags, struct error *err)
{
    if (flags->hosts == 0 || flags->hosts > SPEC_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "--hosts must be from 1 to %d", SPEC_MAX_HOSTS);
    }
    if (flags->hosts > 0 &&
        json_array_size(request_get(request, "ResourceConfig.InstanceGroups"))) {
        return error_set(err, ERROR_INVALID,
                         "the job's instance groups say how many hosts it has; leave --hosts out");
    }
    if (flags->hosts > 0) {
        request_set(request, "ResourceConfig.InstanceCount", json_integer(flags->hosts));
    }
    if (flags->procs_per_host < 0) {
        return true;
    }
    if (flags->procs_per_host == 0 || flags->procs_per_host > PROCS_MAX) {
        return error_set(err, ERROR_INVALID, "--procs-per-host must be from 1 to %d", PROCS_MAX);
    }
    if (flags->launcher ? str_starts(flags->launcher, "tf-") : !flags->job_file) {
        return error_set(err, ERROR_INVALID,
                         "--procs-per-host needs --launcher mpi or --launcher torchrun");
    }
    request_set(request, "HyperParameters.sagemaker_mpi_num_of_processes_per_host",
                json_sprintf("%d", (int)flags->procs_per_host));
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
    if (operands->len > 0 ? flags->job_file != NULL : !flags->job_file && !flags->image) {
        return error_set(err, ERROR_INVALID,
                         "name either a script or a --job file, as in: spotter run train.py");
    }
    if (!read_request(flags->job_file, ret_request, err) ||
        (flags->source_dir && !set_source_dir(settings, flags->source_dir, err))) {
        return false;
    }
    settle_submit_directory(*ret_request);
    VEC_EACH(rule, &flags->rules) {
        if (!rule_config_add_from_flag(*ret_request, *rule, err)) {
            return false;
        }
    }
    if (operands->len > 1) {
        json_object_set_new(settings, SETTING_ARGUMENTS, json_from_strings(operands->items + 1));
    }
    return (operands->len == 0 || set_entry(*ret_request, settings, operands->items[0], err)) &&
           metric_regex_define(*ret_request, &flags->metrics, err) &&
           (!flags->checkpoint_dir ||
            set_checkpoint_dir(*ret_request, settings, flags->checkpoint_dir, err)) &&
           (!flags->from || set_from(settings, flags->from, err)) &&
           set_data(*ret_request, flags, err) && set_machine(*ret_request, settings, flags, err) &&
           set_launcher(*ret_request, flags->launcher, err) && set_hosts(*ret_request, flags, err);
}

int cmd_run(int argc, char **argv)
{
    SCOPED(run_flags_done)
    struct run_flags flags = {.launch = LAUNCH_FLAGS_INIT, .hosts = -1, .procs_per_host = -1};
    const struct cli_option options[] = {
        {"input", 'i', "[CHANNEL=]URI", "data to read (default channel: training)",
         .list = &flags.inputs},
        {"output", 0, "URI", "gets NAME/output/model.tar.gz and output.tar.gz",
         .text = &flags.output},
        {"checkpoints", 0, "URI", "restored at the start, and mirrored from then on",
         .text = &flags.checkpoints},
        {"checkpoint-dir", 0, "PATH",
         "where the script saves (default: /opt/ml/checkpoints, or found)",
         .text = &flags.checkpoint_dir},
        {"from", 0, "NAME|URI[@N]", "start from those checkpoints, and never write there",
         .text = &flags.from},
        {"tensorboard", 0, "URI", "gets NAME/tensorboard-output", .text = &flags.tensorboard},
        {"metric", 0, "NAME=REGEX", "record the number that REGEX captures in the output",
         .list = &flags.metrics},
        {"source-dir", 0, "DIR", "copied to /opt/ml/code (default: ENTRY's folder)",
         .text = &flags.source_dir},
        {"job", 0, "FILE", "a CreateTrainingJob request, in JSON", .text = &flags.job_file},
        {"rule", 0, "NAME[:K=V,...]", "a Debugger rule; NAME:stop also stops the job",
         .list = &flags.rules},
        {"image", 0, "IMAGE", "run in this image, with Podman or Docker", .text = &flags.image},
        {"gpus", 0, "N|all", "the GPUs that each host may use", .text = &flags.gpus},
        {"shm-size", 0, "SIZE", "the size of a container's /dev/shm", .bytes = &flags.shm_bytes},
        {"hosts", 0, "N", "run on algo-1 to algo-N (default: 1)", .number = &flags.hosts},
        {"launcher", 0, "NAME", "start the script with " LAUNCHER_NAMES, .text = &flags.launcher},
        {"procs-per-host", 0, "N", "for mpi and torchrun (default: one for each GPU, or 1)",
         .number = &flags.procs_per_host},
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
    SCOPED(freep) char *stem = name_stem(operands.len > 0 ? operands.items[0] : flags.job_file ?: flags.image);
    return launch(db, &flags.launch, request, settings, stem);
}
