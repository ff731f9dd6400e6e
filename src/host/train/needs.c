#include "host/train/needs.h"

#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/text.h"
#include "base/units.h"
#include "base/vec.h"
#include "contract/pip.h"
#include "contract/requirement.h"
#include "host/train/venv_cache.h"
#include "sys/proc.h"

#define FILE_MAX_BYTES (64 * MIB)
#define SETUP "setup.py"

/* requirements.txt without its "-e .". It lies beside the original, for the sake of "-r more". */
#define OTHER_REQUIREMENTS ".other." NEEDS_REQUIREMENTS

bool needs_read_mode(const struct strv *env, enum needs_mode *ret_mode, struct error *err)
{
    static const char *const names[] = {
        [NEEDS_AUTO] = "auto",
        [NEEDS_PIP] = "pip",
        [NEEDS_ONLY_REQUIREMENTS] = "requirements",
        [NEEDS_NONE] = "none",
    };
    const char *text = strv_getenv(env, NEEDS_VARIABLE);
    for (enum needs_mode mode = NEEDS_AUTO; mode <= NEEDS_NONE; mode++) {
        if (str_empty(text) || str_eq(text, names[mode])) {
            *ret_mode = mode;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     NEEDS_VARIABLE " is '%s'; use auto, pip, requirements or none", text);
}

static char *locate(const struct needs *needs, const char *name)
{
    return path_join(str_eq(name, PYPROJECT_LOCK) ? needs->lock_dir : needs->dir, name);
}

static bool has_file(const struct needs *needs, const char *name)
{
    SCOPED(freep) char *path = locate(needs, name);
    return fs_exists(path);
}

static bool read_file(const struct needs *needs, const char *name, struct buf *out,
                      struct error *err)
{
    SCOPED(freep) char *path = locate(needs, name);
    return text_read(path, FILE_MAX_BYTES, out, err);
}

static bool read_requirements(struct needs *needs, bool may_write, struct error *err)
{
    needs->requirements = has_file(needs, NEEDS_REQUIREMENTS) ? NEEDS_REQUIREMENTS : NULL;
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(buf_done) struct buf rest = {0};
    struct error left_to_the_installer;
    read_file(needs, NEEDS_REQUIREMENTS, &text, &left_to_the_installer);
    needs->has_hashes = strstr(buf_str(&text), "--hash") != NULL;
    bool is_editable = false;
    SCOPED(freep) char *project = pip_take_project(buf_str(&text), &rest, &is_editable);
    if (!project && has_file(needs, SETUP)) {
        needs->project = xstrdup(".");
        needs->project_file = SETUP;
    }
    if (!project || !may_write) {
        return true;
    }
    needs->project = TAKE(project);
    needs->project_file = NEEDS_REQUIREMENTS;
    needs->is_editable = is_editable;
    bool is_blank = strspn(buf_str(&rest), " \t\r\n") == rest.len;
    needs->requirements = is_blank ? NULL : OTHER_REQUIREMENTS;
    SCOPED(freep) char *path = path_join(needs->dir, OTHER_REQUIREMENTS);
    return is_blank || fs_write(path, rest.data, rest.len, 0600, err);
}

/* A script may run well beside a file that no tool could read, such as a template. */
static void read_pyproject(struct needs *needs)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error err;
    if (has_file(needs, PYPROJECT_FILE) &&
        !(read_file(needs, PYPROJECT_FILE, &text, &err) &&
          pyproject_parse(buf_str(&text), &needs->pyproject, &err))) {
        log_warning("nothing is installed from " PYPROJECT_FILE ": %s", err.text);
    }
}

bool needs_read(struct needs *needs, const struct needs_options *options, struct error *err)
{
    needs->dir = needs->project_dir = needs->lock_dir = options->dir;
    if (options->uv_project && has_file(needs, PYPROJECT_FILE)) {
        needs->project_dir = options->uv_project;
        needs->lock_dir = options->uv_root;
    }
    uv_run_parse(options->command, &needs->run);
    bool is_uv = needs->run.kind != UV_RUN_NONE;
    if (options->mode == NEEDS_AUTO) {
        const char *program = is_uv ? options->command->items[0] : "uv";
        needs->uv = *program == '/' ? xstrdup(program) : proc_which("uv", options->env->items);
    }
    if (options->mode <= NEEDS_PIP) {
        read_pyproject(needs);
    }
    /* Outside a project, `uv run` is a command like any other. */
    if (!has_file(needs, PYPROJECT_LOCK) && !needs->pyproject.name &&
        needs->run.kind == UV_RUN_PROJECT) {
        needs->run.kind = options->uv_project ? UV_RUN_OTHER : UV_RUN_NONE;
    }
    if (needs->run.kind != UV_RUN_NONE) {
        needs->lock = needs->run.kind == UV_RUN_PROJECT && needs->uv && options->may_write;
        return true;
    }
    bool has_lock = options->mode == NEEDS_AUTO && has_file(needs, PYPROJECT_LOCK) &&
                    has_file(needs, PYPROJECT_FILE);
    const struct pyproject *pyproject = &needs->pyproject;
    needs->lock = has_lock && needs->uv;
    needs->lacks_uv =
        options->mode == NEEDS_AUTO && !needs->uv && (has_lock || pyproject->has_uv_sources);
    needs->dependencies = !needs->lock && pyproject->dependencies.len + pyproject->files.len > 0;
    if (has_lock && !needs->uv) {
        log_warning("uv is not on PATH, so the versions in " PYPROJECT_LOCK " are not installed");
    }
    return options->mode == NEEDS_NONE || read_requirements(needs, options->may_write, err);
}

void needs_done(struct needs *needs)
{
    if (str_eq(needs->requirements, OTHER_REQUIREMENTS)) {
        SCOPED(freep) char *path = path_join(needs->dir, OTHER_REQUIREMENTS);
        unlink(path);
    }
    free(needs->uv);
    uv_run_done(&needs->run);
    free(needs->project);
    pyproject_done(&needs->pyproject);
    *needs = (struct needs){0};
}

void needs_subtract(struct needs *needs, const json_t *installed, bool has_project)
{
    const struct pyproject *pyproject = &needs->pyproject;
    bool is_declared = pyproject->name && !pyproject->is_computed;
    if (has_project && needs->is_editable && is_declared && str_eq(needs->project, ".")) {
        free(TAKE(needs->project));
    }
    bool are_met = pyproject->files.len == 0;
    VEC_EACH(dependency, &pyproject->dependencies) {
        are_met = are_met && requirement_is_met(*dependency, installed);
    }
    /* The project's own install brings those that cannot be installed ahead of it. */
    if (are_met || (needs->project && (needs->lacks_uv || pyproject->has_other_sources))) {
        needs->dependencies = false;
    }
    if (pyproject->is_computed && !needs->project && !needs->lock && !needs->requirements &&
        !has_project && needs->run.kind == UV_RUN_NONE) {
        log_warning("the dependencies in " PYPROJECT_FILE " are dynamic, and are not installed; to "
                    "install them, put the line '-e .' into " NEEDS_REQUIREMENTS);
    }
}

bool needs_packages(const struct needs *needs)
{
    return needs->requirements || needs->dependencies || needs->lock;
}

static bool describe_requirements(const struct needs *needs, const char *name, struct buf *key)
{
    SCOPED(freep) char *path = path_join(needs->dir, name);
    return venv_cache_add_requirements(key, path);
}

static bool describe_file(const struct needs *needs, const char *name, struct buf *key)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error left_to_the_installer;
    bool ok = read_file(needs, name, &text, &left_to_the_installer);
    venv_cache_add_field(key, buf_str(&text));
    return ok;
}

static bool describe_dependencies(const struct needs *needs, struct buf *key)
{
    const struct pyproject *pyproject = &needs->pyproject;
    SCOPED(freep) char *lines = strv_join(&pyproject->dependencies, "\n");
    SCOPED(strv_done) struct strv nested = {0};
    venv_cache_add_field(key, lines);
    bool ok = pip_names_only_packages(lines, &nested) && !pyproject->has_moving_sources;
    VEC_EACH(name, &pyproject->files) {
        ok = ok && describe_requirements(needs, *name, key);
    }
    return ok;
}

bool needs_describe(const struct needs *needs, struct buf *key)
{
    venv_cache_add_field(key, needs->uv ? "uv" : "pip");
    VEC_EACH(word, &needs->run.selection) {
        venv_cache_add_field(key, *word);
    }
    bool has_uv_settings = needs->lock || needs->pyproject.has_uv_sources;
    return (!needs->requirements || describe_requirements(needs, needs->requirements, key)) &&
           (!needs->dependencies || describe_dependencies(needs, key)) &&
           (!has_uv_settings || describe_file(needs, PYPROJECT_FILE, key)) &&
           (!needs->lock || describe_file(needs, PYPROJECT_LOCK, key));
}

bool needs_lock_locals(const struct needs *needs, struct strv *names, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    return read_file(needs, PYPROJECT_LOCK, &text, err) &&
           (pyproject_lock_locals(buf_str(&text), names, err) ||
            error_wrap(err, "read " PYPROJECT_LOCK));
}
