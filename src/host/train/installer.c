#include "host/train/installer.h"

#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "host/process/output_forward.h"
#include "host/train/packages.h"
#include "host/train/uv_settings.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/uv_error.h"

#define GRACE_MS (5 * SECOND_MS)
#define TAIL_BYTES (256 * KIB)

struct output {
    struct diagnoser *diagnoser;
    struct buf tail;
};

static void output_done(struct output *output)
{
    diagnoser_free(output->diagnoser);
    buf_done(&output->tail);
}

/* All of it goes to stderr, which leaves stdout to the script. */
static void on_output(int fd, const char *data, size_t len, void *arg)
{
    struct output *output = arg;
    diagnoser_feed(output->diagnoser, fd, data, len);
    buf_add(&output->tail, data, len);
    if (output->tail.len > 2 * TAIL_BYTES) {
        buf_consume(&output->tail, TAIL_BYTES);
    }
    output_forward_write(STDERR_FILENO, data, len);
}

static bool explain(const char *program, struct output *output, struct proc_status status,
                    struct error *err)
{
    SCOPED(freep) char *said = str_eq(program, "uv") ? uv_error_find(buf_str(&output->tail)) : NULL;
    if (said) {
        return error_set(err, ERROR_INVALID, "%s", said);
    }
    const struct diagnoser_end end = {.status = status};
    SCOPED_JSON json_t *diagnosis = diagnoser_conclude(output->diagnoser, &end);
    const char *cause = json_get_str(diagnosis, "Cause");
    if (str_ends(cause, ": No module named pip")) {
        return error_set(err, ERROR_INVALID,
                         "this Python has no pip; add it with 'python -m ensurepip', or on Debian "
                         "and Ubuntu with 'apt-get install python3-pip'");
    }
    const char *reason = json_get_str(diagnosis, "Reason");
    return error_set(err, ERROR_INVALID, "%s%s%s", status.signal ? program : "",
                     status.signal ? " " : "", str_after(reason, DIAGNOSER_PREFIX));
}

/* ERROR_INVALID if the program has run and failed. Its status is then the job's. */
static bool run(struct train *train, const char *program, const struct strv *argv,
                const struct strv *env, struct error *err)
{
    SCOPED(output_done)
    struct output output = {.diagnoser =
                                diagnoser_new(&(struct diagnoser_options){.program = program})};
    const struct script_run_options options = {
        .proc = {.argv = argv->items, .env = env->items, .cwd = train->config.code_dir},
        .grace_ms = MIN(train->grace_ms, GRACE_MS),
        .watchdog = &(struct watchdog_options){.policy = {train->install_timeout_ms, ON_STALL_FAIL},
                                               .program = program},
        .on_output = on_output,
        .arg = &output,
    };
    SCOPED(script_end_done) struct script_end end = {0};
    output_forward_begin();
    if (!runner_script(train->runner, &options, &end, NULL, err) ||
        !runner_check(train->runner, err)) {
        return false;
    }
    if (end.stalled) {
        return error_set(err, ERROR_TRANSIENT,
                         "%s has stalled (the limit is %s); check its index and any build, or "
                         "raise SPOTTER_INSTALL_TIMEOUT",
                         program, units_time(train->install_timeout_ms).text);
    }
    train->end.report.status = end.report.status;
    return end.report.status.code == 0 || explain(program, &output, end.report.status, err);
}

static bool run_pip(const struct installer *installer, const struct strv *words, struct error *err)
{
    struct train *train = installer->train;
    SCOPED(strv_done) struct strv argv = {0};
    strv_add(&argv, installer->python);
    strv_split(&argv, "-m pip install --disable-pip-version-check --no-input", " ");
    strv_extend(&argv, words->items);
    return run(train, "pip", &argv, &train->env, err);
}

static bool run_uv(const struct installer *installer, const struct strv *words, struct strv *env,
                   struct error *err)
{
    struct train *train = installer->train;
    const char *site = installer->site;
    SCOPED(strv_done) struct strv argv = {0};
    strv_add(&argv, installer->uv);
    strv_extend(&argv, words->items);
    strv_setenv(env, "UV_PYTHON", installer->python);
    strv_setenv(env, "UV_PROJECT_ENVIRONMENT", installer->prefix);
    /* These would choose another environment, or contradict an option of ours. */
    static const char *const dropped[] = {"VIRTUAL_ENV", "UV_SYSTEM_PYTHON", "UV_MANAGED_PYTHON",
                                          "UV_LOCKED", "UV_FROZEN"};
    for (size_t i = 0; i < ARRAY_LEN(dropped); i++) {
        strv_setenv(env, dropped[i], NULL);
    }
    bool ok = (!site || packages_add_stand_ins(site, installer->inherited, err)) &&
              run(train, "uv", &argv, env, err);
    struct error later;
    return (!site || packages_remove_stand_ins(site, ok ? err : &later)) && ok;
}

static bool has_pip(const struct installer *installer)
{
    SCOPED_JSON json_t *installed = packages_list(installer->inherited);
    return json_object_get(installed, "pip") != NULL;
}

static bool install(const struct installer *installer, const struct strv *words, const char *what,
                    struct error *err)
{
    struct train *train = installer->train;
    bool has_choice = installer->uv && !installer->has_uv_sources && has_pip(installer);
    if (!installer->uv || (installer->prefers_pip && has_choice)) {
        log_info("installing %s", what);
        return run_pip(installer, words, err);
    }
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(strv_done) struct strv all = {0};
    strv_extend(&env, train->env.items);
    strv_split(&all, "pip install", " ");
    bool has_own_index =
        installer->has_uv_sources || uv_settings_name_index(&env, train->config.code_dir);
    if (!uv_settings_from_pip(installer->python, &env, &all, err) && has_choice) {
        log_info("installing %s with pip, because %s", what, err->text);
        return run_pip(installer, words, err);
    }
    if (!has_own_index) {
        variables_set_default(&env, "UV_INDEX_STRATEGY", "unsafe-best-match"); /* as pip does */
    }
    strv_extend(&all, words->items);
    log_info("installing %s with uv", what);
    if (run_uv(installer, &all, &env, err)) {
        return true;
    }
    /* These files are written for pip, which also builds old packages that uv cannot. But pip would
     * ask the public index for what only uv's own index has. */
    if (err->kind != ERROR_INVALID || !has_choice || has_own_index) {
        return false;
    }
    log_info("uv has failed, so installing %s with pip", what);
    train->end.report.status = (struct proc_status){0};
    return run_pip(installer, words, err);
}

bool installer_pip(const struct installer *installer, const struct strv *words, const char *what,
                   struct error *err)
{
    return install(installer, words, what, err) || error_wrap(err, "install %s", what);
}

bool installer_uv(const struct installer *installer, const struct strv *words, struct error *err)
{
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, installer->train->env.items);
    return run_uv(installer, words, &env, err);
}
