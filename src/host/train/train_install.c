/* The steps that install what the job's code needs. */
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/train/installer.h"
#include "host/train/needs.h"

#define CHECK_TIMEOUT_MS MINUTE_MS

static bool offer_way_around(struct error *err)
{
    return err->kind != ERROR_CANCELLED &&
           error_hint(err, "to run without installing from " PYPROJECT_FILE ", set " NEEDS_VARIABLE
                           "=requirements");
}

static void add_requirements(struct strv *words, const char *file)
{
    if (file) {
        strv_add(words, "-r");
        strv_add(words, file);
    }
}

static void add_dependencies(struct strv *words, const struct needs *needs)
{
    const struct pyproject *pyproject = &needs->pyproject;
    if (needs->uv && pyproject->has_uv_sources && !pyproject->has_other_sources) {
        bool is_member = needs->project_dir != needs->dir;
        SCOPED(freep) char *file = path_join(is_member ? needs->project_dir : "", PYPROJECT_FILE);
        add_requirements(words, file);
        return;
    }
    VEC_EACH(file, &pyproject->files) {
        add_requirements(words, *file);
    }
    strv_add(words, "--");
    strv_extend(words, pyproject->dependencies.items);
}

/* The installer may only confirm that they are there. It does not know where they come from, and
 * would ask the public index for names that may be private. */
static bool check_dependencies(const struct installer *installer, const struct needs *needs,
                               struct error *err)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_add(&words, "--no-index");
    add_dependencies(&words, needs);
    if (installer_pip(installer, &words, PYPROJECT_FILE, err)) {
        return true;
    }
    if (err->kind != ERROR_INVALID) {
        return false;
    }
    if (needs->lacks_uv) {
        error_wrap(err, "this project is installed with uv, which is not on PATH");
        return error_hint(err, "install uv, or set " NEEDS_VARIABLE "=pip to let pip choose the "
                               "versions");
    }
    error_hint(err, needs->has_hashes
                        ? "add it to " NEEDS_REQUIREMENTS
                        : "the project names sources that only its own tool reads, so "
                          "install its dependencies with that first");
    return offer_way_around(err);
}

/* Both files go to one installer where they can, so that the pins and the indexes of
 * requirements.txt hold for all. */
static bool install_listed(const struct installer *installer, const struct needs *needs,
                           struct error *err)
{
    bool only_checks = needs->lacks_uv || needs->has_hashes || needs->pyproject.has_other_sources;
    SCOPED(strv_done) struct strv words = {0};
    add_requirements(&words, needs->requirements);
    if (needs->dependencies && !only_checks) {
        add_dependencies(&words, needs);
        const char *what =
            needs->requirements ? NEEDS_REQUIREMENTS " and " PYPROJECT_FILE : PYPROJECT_FILE;
        return installer_pip(installer, &words, what, err) || offer_way_around(err);
    }
    return (!needs->requirements || installer_pip(installer, &words, NEEDS_REQUIREMENTS, err)) &&
           (!needs->dependencies || check_dependencies(installer, needs, err));
}

static bool sync_lock(const struct installer *installer, const struct needs *needs,
                      const struct strv *left_out, struct error *err)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, "sync --frozen --inexact", " ");
    strv_extend(&words, needs->run.selection.items);
    VEC_EACH(name, left_out) {
        strv_addf(&words, "--no-install-package=%s", *name);
    }
    if (installer_uv(installer, &words, err)) {
        return true;
    }
    error_wrap(err, "install " PYPROJECT_LOCK);
    return needs->run.kind == UV_RUN_NONE && offer_way_around(err);
}

static bool lock_is_current(const struct installer *installer, const struct needs *needs)
{
    const struct proc_options options = {
        .argv = (char *[]){needs->uv, "lock", "--locked", "--offline", "--python",
                           (char *)installer->python, NULL},
        .env = installer->train->env.items,
        .cwd = needs->dir,
    };
    SCOPED(proc_capture_done) struct proc_capture uv = {0};
    struct error unknown;
    return proc_capture(&options, CHECK_TIMEOUT_MS, MIB, &uv, &unknown) && uv.status.code == 0;
}

bool train_check_lock(const struct installer *installer, const struct needs *needs,
                      struct error *err)
{
    bool is_frozen =
        needs->run.frozen || config_is_on(strv_getenv(&installer->train->env, "UV_FROZEN"));
    if (!needs->lock || is_frozen || lock_is_current(installer, needs)) {
        return true;
    }
    if (needs->run.kind == UV_RUN_NONE) {
        log_warning("uv cannot confirm that " PYPROJECT_LOCK " matches " PYPROJECT_FILE
                    ", and installs it as it is; 'uv lock' brings it up to date");
        return true;
    }
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, needs->run.locked ? "lock --locked" : "lock", " ");
    strv_split(&words, strv_has(&needs->run.selection, "--offline") ? "--offline" : "", " ");
    return installer_uv(installer, &words, err) || error_wrap(err, "update " PYPROJECT_LOCK);
}

bool train_install_packages(const struct installer *installer, const struct needs *needs,
                            struct error *err)
{
    SCOPED(strv_done) struct strv locals = {0};
    if (!install_listed(installer, needs, err)) {
        return false;
    }
    if (!needs->lock) {
        return true;
    }
    log_info("installing " PYPROJECT_LOCK);
    return needs_lock_locals(needs, &locals, err) && sync_lock(installer, needs, &locals, err);
}

bool train_install_project(const struct installer *installer, const struct needs *needs,
                           const struct strv *provided, struct error *err)
{
    SCOPED(strv_done) struct strv locals = {0};
    if (needs->lock && !needs_lock_locals(needs, &locals, err)) {
        return false;
    }
    bool are_provided = true;
    VEC_EACH(name, &locals) {
        are_provided = are_provided && strv_has(provided, *name);
    }
    if (!are_provided) {
        log_info("installing the project");
        if (!sync_lock(installer, needs, provided, err)) {
            return false;
        }
    }
    bool is_locked = needs->pyproject.name && strv_has(&locals, needs->pyproject.name);
    if (!needs->project || (is_locked && str_eq(needs->project, "."))) {
        return true;
    }
    /* The requirements are named again, for their pins and their indexes. */
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, needs->has_hashes ? "--no-deps" : "", " ");
    add_requirements(&words, needs->has_hashes ? NULL : needs->requirements);
    strv_split(&words, needs->is_editable ? "-e" : "", " ");
    strv_add(&words, needs->project);
    bool is_listed = str_eq(needs->project_file, NEEDS_REQUIREMENTS);
    const char *what = is_listed             ? "the project"
                       : needs->requirements ? "setup.py and " NEEDS_REQUIREMENTS
                                             : "setup.py";
    return installer_pip(installer, &words, what, err);
}
