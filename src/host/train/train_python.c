/* The script's interpreter, and what pip installs before the script starts. */
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "host/process/output_forward.h"
#include "host/train/train_internal.h"
#include "host/train/venv_cache.h"
#include "observe/failure/diagnoser.h"

#define REQUIREMENTS "requirements.txt"
#define PIP_GRACE_MS (5 * SECOND_MS)
#define LOCK_TIMEOUT_MS HOUR_MS

/* All of it goes to stderr, which leaves stdout to the script. */
static void on_pip_output(int fd, const char *data, size_t len, void *arg)
{
    diagnoser_feed(arg, fd, data, len);
    output_forward_write(STDERR_FILENO, data, len);
}

static bool explain_pip(struct diagnoser *diagnoser, struct proc_status status, struct error *err)
{
    const struct diagnoser_end end = {.status = status};
    SCOPED_JSON json_t *diagnosis = diagnoser_conclude(diagnoser, &end);
    const char *cause = json_get_str(diagnosis, "Cause");
    if (str_ends(cause, ": No module named pip")) {
        return error_set(err, ERROR_INVALID,
                         "this Python has no pip; add it with 'python -m ensurepip', or on Debian "
                         "and Ubuntu with 'apt-get install python3-pip'");
    }
    const char *reason = json_get_str(diagnosis, "Reason");
    return error_set(err, ERROR_INVALID, "%s%s", status.signal ? "pip " : "",
                     str_after(reason, DIAGNOSER_PREFIX));
}

static bool run_pip(struct train *train, struct script_run_options options,
                    struct diagnoser *diagnoser, const char *what, struct error *err)
{
    options.watchdog = &(struct watchdog_options){
        .policy = {train->install_timeout_ms, ON_STALL_FAIL},
        .program = "pip",
    };
    SCOPED(script_end_done) struct script_end end = {0};
    output_forward_begin();
    if (!runner_script(train->runner, &options, &end, NULL, err) ||
        !runner_check(train->runner, err)) {
        return false;
    }
    if (end.stalled) {
        return error_set(err, ERROR_TRANSIENT,
                         "install %s: pip has stalled (the limit is %s); check its index and "
                         "any build, or raise SPOTTER_INSTALL_TIMEOUT",
                         what, units_time(train->install_timeout_ms).text);
    }
    if (end.report.status.code == 0) {
        return true;
    }
    train->end.report.status = end.report.status;
    return explain_pip(diagnoser, end.report.status, err) || error_wrap(err, "install %s", what);
}

static bool pip_install(struct train *train, const char *python, bool package, bool requirements,
                        struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    strv_add(&argv, python);
    strv_split(&argv, "-m pip install --disable-pip-version-check --no-input", " ");
    strv_split(&argv, package ? "." : "", " ");
    strv_split(&argv, requirements ? "-r " REQUIREMENTS : "", " ");
    const char *what = !package       ? REQUIREMENTS
                       : requirements ? "setup.py and " REQUIREMENTS
                                      : "setup.py";
    log_info("installing %s", what);

    SCOPED(diagnoser_freep)
    struct diagnoser *diagnoser = diagnoser_new(&(struct diagnoser_options){.program = "pip"});
    const struct script_run_options options = {
        .proc = {.argv = argv.items, .env = train->env.items, .cwd = train->config.code_dir},
        .grace_ms = MIN(train->grace_ms, PIP_GRACE_MS),
        .on_output = on_pip_output,
        .arg = diagnoser,
    };
    return run_pip(train, options, diagnoser, what, err);
}

struct layer_lock {
    const char *layer;
    int fd;
};

static bool take_lock(void *arg, struct progress *progress, struct error *err)
{
    struct layer_lock *lock = arg;
    return venv_cache_lock(lock->layer, progress, &lock->fd, err);
}

static bool build_layer(struct train *train, const struct venv_base *base, const char *layer,
                        struct error *err)
{
    SCOPED(freep) char *python = path_join(layer, "bin/python");
    if (venv_create(base, layer, NULL, err) && pip_install(train, python, false, true, err) &&
        venv_cache_publish(layer, err)) {
        return true;
    }
    struct error ignored;
    tree_remove(layer, &ignored);
    return false;
}

static bool ensure_layer(struct train *train, const struct venv_base *base, const char *layer,
                         struct error *err)
{
    struct layer_lock lock = {layer, -1};
    bool ok = venv_cache_is_ready(layer) ||
              (runner_prepare(train->runner, take_lock, &lock, LOCK_TIMEOUT_MS, err) &&
               (venv_cache_is_ready(layer) || build_layer(train, base, layer, err)));
    fd_close(&lock.fd);
    return ok;
}

/* Clears *requirements if a layer has taken care of them. */
static bool enter_own_environment(struct train *train, bool *requirements, struct error *err)
{
    const char *dir = train->handoff.python_env;
    const char *cache = train->handoff.python_cache;
    SCOPED(venv_base_done) struct venv_base base = {0};
    if (!venv_probe(&train->env, &base, err)) {
        if (train->kind == ENTRY_COMMAND && err->kind != ERROR_NOT_FOUND) {
            log_warning("the job gets no Python environment of its own: %s", err->text);
        }
        return train->kind == ENTRY_COMMAND;
    }
    venv_activate(&train->env, dir);
    train->python = path_join(dir, "bin/python");

    SCOPED(freep) char *file = path_join(train->config.code_dir, REQUIREMENTS);
    SCOPED(freep)
    char *layer =
        *requirements && cache ? venv_cache_locate(&base, cache, file, &train->env) : NULL;
    *requirements = *requirements && !layer;
    return (!layer || ensure_layer(train, &base, layer, err)) &&
           venv_create(&base, dir, layer, err) && venv_adopt_scripts(&base, dir, layer, err);
}

bool train_prepare_python(struct train *train, struct error *err)
{
    SCOPED(freep) char *file = path_join(train->config.code_dir, REQUIREMENTS);
    bool requirements = train->kind != ENTRY_COMMAND && fs_exists(file);
    bool package = train->kind == ENTRY_PACKAGE;
    /* Going on would fetch private names from the public index. */
    if (requirements && !str_empty(strv_getenv(&train->env, "CA_REPOSITORY_ARN"))) {
        return error_set(err, ERROR_INVALID,
                         "CA_REPOSITORY_ARN is set, but Spotter cannot log in to CodeArtifact; "
                         "unset it, and give pip the repository in PIP_INDEX_URL or pip.conf");
    }
    if (train->handoff.python_env) {
        if (!enter_own_environment(train, &requirements, err)) {
            return false;
        }
    } else if (train->kind != ENTRY_COMMAND && !venv_find(&train->env, &train->python, err)) {
        return false;
    }
    return !(package || requirements) ||
           pip_install(train, train->python, package, requirements, err);
}
