#include "host/train/train.h"

#include <string.h>
#include <unistd.h>

#include "aws/config.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "contract/arguments.h"
#include "host/handoff/script_context.h"
#include "host/train/train_internal.h"
#include "observe/failure/diagnoser.h"
#include "spec/ports.h"
#include "spec/roster.h"
#include "spec/spec.h"
#include "sys/fuse_mount.h"

#define DEFAULT_BASE "/opt/ml"
#define CONFIG_MAX_BYTES (4 * MIB)

static void train_done(struct train *train)
{
    train_mpi_free(train->mpi);
    train_leave_peers(train);
    json_decref(train->diagnosis);
    train_mirror_free(train->checkpoints);
    train_mirror_free(train->intermediate);
    script_end_done(&train->end);
    launch_plan_done(&train->plan);
    strv_done(&train->self);
    strv_done(&train->command);
    free(train->python);
    strv_done(&train->arguments);
    strv_done(&train->env);
    config_done(&train->config);
    free(train->secret);
    free(train->base);
    handoff_done(&train->handoff);
    runner_free(train->runner);
}

static bool enter_view(struct train *train, struct error *err)
{
    const char *path = getenv(HANDOFF_VARIABLE);
    const char *base = getenv("SAGEMAKER_BASE_DIR");
    train->alone = str_empty(path);
    train->base = path_absolute(str_empty(base) ? DEFAULT_BASE : base);
    strv_extend(&train->env, environ);
    strv_setenv(&train->env, HANDOFF_VARIABLE, NULL);
    return train->alone ||
           (handoff_read(path, &train->handoff, err) &&
            (train->handoff.view.binds.len == 0 || namespace_enter(&train->handoff.view, err)) &&
            (!train->handoff.mounts ||
             fuse_mount_all(train->handoff.mounts, SPEC_BASE_DIR "/input/data", 0, err)));
}

static bool read_time(const char *name, int64_t default_ms, int64_t *ret_ms, struct error *err)
{
    const char *text = getenv(name);
    if (str_empty(text)) {
        *ret_ms = default_ms;
        return true;
    }
    return units_parse_time(text, ret_ms, err) || error_wrap(err, "%s", name);
}

static bool read_network(struct train *train, struct error *err)
{
    const char *secret = getenv(ROSTER_SECRET_VARIABLE);
    train->secret = str_empty(secret) ? NULL : xstrdup(secret);
    strv_setenv(&train->env, ROSTER_SECRET_VARIABLE, NULL);
    const char *text = getenv(PORTS_VARIABLE);
    int64_t port = 0;
    int highest = UINT16_MAX + 1 - ports_block_size(train->config.hosts->items.len);
    if (!str_empty(text) && !str_to_int(text, 0, highest, &port)) {
        return error_set(err, ERROR_INVALID, PORTS_VARIABLE " is '%s'; use a port up to %d", text,
                         highest);
    }
    train->base_port = (int)port;
    return true;
}

static bool read_settings(struct train *train, struct error *err)
{
    const char *action = getenv("SPOTTER_ON_STALL");
    if (!str_empty(action) && !on_stall_parse(action, &train->stall.action, err)) {
        return error_wrap(err, "SPOTTER_ON_STALL");
    }
    return read_time("SPOTTER_STALL_AFTER", 0, &train->stall.after_ms, err) &&
           read_time("SPOTTER_STOP_GRACE", RUNNER_STOP_LIMIT_MS, &train->grace_ms, err) &&
           read_time("SPOTTER_START_TIMEOUT", SPEC_START_TIMEOUT_MS, &train->start_timeout_ms,
                     err) &&
           read_time("SPOTTER_HOST_TIMEOUT", SPEC_HOST_TIMEOUT_MS, &train->host_timeout_ms, err) &&
           read_time("SPOTTER_INSTALL_TIMEOUT", HOUR_MS, &train->install_timeout_ms, err) &&
           read_time("SPOTTER_UPLOAD_TIMEOUT", 10 * MINUTE_MS, &train->upload_timeout_ms, err);
}

static bool read_config_file(const struct train *train, const char *name, struct buf *out,
                             struct error *err)
{
    SCOPED(freep) char *path = xasprintf("%s/input/config/%s", train->base, name);
    return text_read(path, CONFIG_MAX_BYTES, out, err) ||
           (err->kind == ERROR_NOT_FOUND &&
            error_hint(err, "train runs in a training container, or on the same layout below "
                            "SAGEMAKER_BASE_DIR; to start a job here, use 'spotter run'"));
}

static bool read_config(struct train *train, struct error *err)
{
    SCOPED(buf_done) struct buf hyperparameters = {0};
    SCOPED(buf_done) struct buf channels = {0};
    SCOPED(buf_done) struct buf resources = {0};
    if (!read_config_file(train, CONFIG_HYPERPARAMETERS, &hyperparameters, err) ||
        !read_config_file(train, CONFIG_CHANNELS, &channels, err) ||
        !read_config_file(train, CONFIG_RESOURCES, &resources, err)) {
        return false;
    }
    SCOPED(aws_config_done) struct aws_config aws = {0};
    struct error unusable; /* that matters only to a job that goes on to use S3 */
    struct config_source source = {
        .base = train->base,
        .hyperparameters = buf_str(&hyperparameters),
        .channels = buf_str(&channels),
        .resources = buf_str(&resources),
        .env = &train->env,
        .default_region = aws_config_load(&aws, &unusable)
                              ? aws_config_setting(&aws, "AWS_DEFAULT_REGION", "region")
                              : aws_env("AWS_DEFAULT_REGION"),
    };
    if (!config_parse(&source, &train->config, err)) {
        return false;
    }
    /* For our own S3 client. The script's environment has been copied already. */
    if (*train->config.region) {
        setenv("AWS_REGION", train->config.region, false);
    }
    train->chatty = train->alone && train->config.log_level <= CONFIG_LOG_INFO;
    bool ok = arguments_add(&train->arguments, train->config.hyperparameters, err);
    own_secrets_learn_words(train->arguments.items);
    own_secrets_learn_words(train->handoff.command.items);
    own_secrets_learn_words(train->handoff.arguments.items);
    return ok;
}

static void forget_result(const struct train *train, const char *name)
{
    SCOPED(freep) char *path = xasprintf("%s/output/%s", train->base, name);
    unlink(path);
}

/* A folder that cannot be made is an error only for whoever comes to need it. */
static void prepare_folders(const struct train *train)
{
    static const char *const folders[] = {"code", "model", "output/data"};
    for (size_t i = 0; i < ARRAY_LEN(folders) && fs_is_dir(train->base); i++) {
        SCOPED(freep) char *path = path_join(train->base, folders[i]);
        struct error ignored;
        fs_mkdirs(path, 0777, &ignored);
    }
    forget_result(train, "success");
    if (train->alone) {
        forget_result(train, "failure");
    }
}

static bool export_variables(struct train *train, struct error *err)
{
    if (train->handoff.is_bare) {
        variables_export_python(&train->env);
        return true;
    }
    const struct config *config = &train->config;
    SCOPED(freep) char *usual = path_join(train->base, "input/config/debughookconfig.json");
    SCOPED(buf_done) struct buf hook = {0};
    struct error absent;
    fs_read(getenv("SMDEBUG_CONFIG_FILE_PATH") ?: usual, CONFIG_MAX_BYTES, &hook, &absent);
    struct variables_machine machine = {
        .is_sagemaker = train->alone && !train->base_port,
        .debug_hook = hook.data,
        .master_address = train_master_address(train),
        .master_port = ports_get(train->base_port, PORT_RENDEZVOUS, 0),
    };
    train_count_devices(train, &machine);
    train->devices = machine.gpus ?: machine.neurons;
    if (train->chatty) {
        log_info("host %s of %zu; CPUs: %d, GPUs: %d, Neuron cores: %d", config->current_host,
                 config->hosts->items.len, machine.cpus, machine.gpus, machine.neurons);
    }
    return variables_export(&train->env, config, &train->arguments, &machine, err);
}

/* An image's own command keeps the image's working directory, unless the job brought code. */
static void enter_code(struct train *train)
{
    const char *code_dir = train->config.code_dir;
    if (train->handoff.command.len == 0 ||
        (fs_is_dir(code_dir) && (train->handoff.python_env || tree_has_files(code_dir)))) {
        train->cwd = code_dir;
        strv_setenv(&train->env, "PWD", code_dir);
        variables_prepend(&train->env, "PYTHONPATH", code_dir);
    }
}

static bool prepare(struct train *train, struct error *err)
{
    if (!enter_view(train, err)) {
        return false;
    }
    prepare_folders(train);
    if (!read_settings(train, err) || !read_config(train, err) || !read_network(train, err)) {
        return false;
    }
    if (!train_fetch_code(train, err) || !train_find_entry(train, err) ||
        !train_prepare_python(train, err) || !export_variables(train, err)) {
        train_join_peers(train); /* or the others would wait for this host, and never learn why */
        return false;
    }
    if (!train_await_hosts(train, err)) {
        return false;
    }
    train_join_peers(train);
    if (!train_mpi_prepare(train, err)) {
        return false;
    }
    enter_code(train);
    return train_start_mirrors(train, err) && train_build_command(train, err);
}

static bool run_script(struct train *train, struct error *err)
{
    SCOPED(strv_done) struct strv launch = {0};
    if (train->plan.command.len > 0) {
        train_add_launch(train, &launch);
    }
    const struct script_run_options options = {
        .proc = {.argv = launch.items ?: train->command.items,
                 .env = train->env.items,
                 .cwd = train->cwd},
        .command = launch.len > 0 ? SCRIPT_COMMAND_LAUNCHER : SCRIPT_COMMAND_PLAIN,
        .grace_ms = train->grace_ms,
        .passes_signals = true,
        .gives_terminal = !train->alone,
        .mirror = train_checkpoint_mirror(train),
        .report_fd = &train->report_fd,
    };
    if (!train->alone) {
        script_context_announce(getenv(HANDOFF_VARIABLE));
        script_context_publish(train->env.items, train->cwd);
    }
    return train->alone ? train_run_watched(train, options, err)
                        : runner_script(train->runner, &options, &train->end, NULL, err);
}

/* The first failure keeps its exit code, and its place at the front of the reason. */
static void record_failure(struct train *train, const struct error *err)
{
    struct script_report *report = &train->end.report;
    SCOPED(freep) char *first = report->failure;
    SCOPED(freep) char *text = own_secrets_mask(err->text);
    report->failure = first ? xasprintf("%s; also %s", first, text)
                            : xasprintf("%s%s", train->alone ? DIAGNOSER_PREFIX : "", text);
    if (report->status.code == 0) {
        report->status.code = err->kind == ERROR_CANCELLED ? 128 + SIGTERM : EXIT_FAILURE;
    }
}

/* The exit code is the status, so a file that cannot be written changes nothing. */
static void write_result(const struct train *train, const char *name, const char *text)
{
    SCOPED(freep) char *dir = path_join(train->base, "output");
    SCOPED(freep) char *path = path_join(dir, name);
    struct error err;
    if (fs_is_dir(dir) && !fs_exists(path) && !fs_write(path, text, strlen(text), 0666, &err)) {
        log_warning("%s", err.text);
    }
}

static void publish_result(const struct train *train)
{
    const struct script_report *report = &train->end.report;
    if (!script_report_end(train->report_fd, report) && report->failure) {
        log_error("%s", str_after(report->failure, DIAGNOSER_PREFIX) ?: report->failure);
    }
    if (report->status.code == 0) {
        write_result(train, "success", "");
    } else if (train->alone) {
        SCOPED(freep) char *text = xasprintf("%s\n", report->failure);
        if (train->failure_is_ours) {
            forget_result(train, "failure"); /* the last flush may have added to the reason */
        }
        write_result(train, "failure", text);
    }
}

int train_main(int report_fd)
{
    SCOPED(train_done) struct train train = {.report_fd = report_fd};
    struct error err;
    if (!runner_new(&train.runner, &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    if (!prepare(&train, &err) || !train_mpi_join(&train, &err) || !run_script(&train, &err)) {
        record_failure(&train, &err);
    }
    train_mpi_conclude(&train);
    train_alert_peers(&train);
    bool stored = train_finish_mirrors(&train, &err);
    train_hear_peers(&train);
    if (!stored) {
        record_failure(&train, &err);
    }
    publish_result(&train);
    return train.end.report.status.code;
}
