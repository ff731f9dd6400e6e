#include "job/manage/source_origin.h"

#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/text.h"
#include "contract/pyproject.h"
#include "host/train/packages.h"
#include "host/train/venv.h"
#include "job/manage/source_git.h"
#include "job/manage/source_version.h"
#include "spec/request.h"

/* Returns the nearest of `dir` and the folders above it that is the top of a project, or NULL. */
static char *find_project(const char *dir)
{
    SCOPED(freep) char *pyproject = path_join(dir, PYPROJECT_FILE);
    SCOPED(freep) char *setup = path_join(dir, "setup.py");
    SCOPED(freep) char *parent = path_dir(dir);
    if (fs_exists(pyproject) || fs_exists(setup)) {
        return xstrdup(dir);
    }
    return str_eq(parent, dir) ? NULL : find_project(parent);
}

static void read_pyproject(const char *dir, struct pyproject *pyproject)
{
    SCOPED(freep) char *path = path_join(dir, PYPROJECT_FILE);
    SCOPED(buf_done) struct buf text = {0};
    struct error told_by_the_job;
    if (text_read(path, MIB, &text, &told_by_the_job)) {
        pyproject_parse(buf_str(&text), pyproject, &told_by_the_job);
    }
}

/* Returns the uv workspace above `dir` of which the folder `project` is a member, or NULL. */
static char *find_workspace(const char *project, const char *dir)
{
    SCOPED(freep) char *parent = path_dir(dir);
    if (str_eq(parent, dir)) {
        return NULL;
    }
    SCOPED(pyproject_done) struct pyproject pyproject = {0};
    read_pyproject(parent, &pyproject);
    if (!pyproject.is_workspace) {
        return find_workspace(project, parent);
    }
    return pyproject_has_member(&pyproject, path_below(project, parent)) ? TAKE(parent) : NULL;
}

static bool is_installed_as_editable(const struct spec *spec, const char *project)
{
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, environ);
    spec_restore_python(spec, &env);
    const char *path = request_get_str(spec->request, "Environment.PATH");
    if (path) {
        strv_setenv(&env, "PATH", path);
    }
    SCOPED(venv_base_done) struct venv_base base = {0};
    struct error told_by_the_job;
    venv_probe(&env, &base, &told_by_the_job);
    SCOPED_JSON json_t *editable = packages_editable(&base.site_dirs);
    const char *name;
    const json_t *dir;
    json_object_foreach(editable, name, dir) {
        if (str_eq(json_string_value(dir), project)) {
            return true;
        }
    }
    /* `setup.py develop` leaves no record but its folder on the path. */
    SCOPED(freep) char *src = path_join(project, "src");
    return strv_has(&base.path, project) || strv_has(&base.path, src);
}

/* uv looks for a project and its workspace in the folders above, and an editable install leads
 * there. So the job needs a copy of those too. */
static void survey_project(struct spec *spec, const char *source, struct source_copy *project)
{
    SCOPED(freep) char *dir = find_project(source);
    SCOPED(freep) char *workspace = dir ? find_workspace(dir, dir) : NULL;
    const char *top = workspace ?: dir;
    if (!top || str_eq(top, source)) {
        return;
    }
    bool runs_uv = spec->command.len > 0 && str_eq(path_base(spec->command.items[0]), "uv");
    SCOPED(freep) char *pyproject = path_join(dir, PYPROJECT_FILE);
    bool is_for_uv = (runs_uv || str_eq(dir, source)) && fs_exists(pyproject);
    if (!is_for_uv && (spec->image || !is_installed_as_editable(spec, dir))) {
        return;
    }
    project->links_rest = true;
    struct error err;
    if (spec->image ? error_set(&err, ERROR_INVALID,
                                "an image gets only the source folder; run the job from there")
                    : source_copy_survey(project, top, spec, &err)) {
        json_set_str(spec->settings, SETTING_PROJECT_DIR, project->dir);
        json_set_str(spec->settings, SETTING_UV_PROJECT, is_for_uv ? path_below(dir, top) : NULL);
        return;
    }
    log_warning(is_for_uv ? "uv will not find its project in %s: %s"
                          : "the job imports from %s itself, so your edits there reach it: %s",
                top, err.text);
    source_copy_done(project);
}

static void record_version(json_t *settings, struct source_copy *source)
{
    SCOPED(pyproject_done) struct pyproject pyproject = {0};
    if (source->is_versioned) {
        read_pyproject(source->dir, &pyproject);
        source->archival = source_version_find(source->dir, &pyproject, settings);
    }
}

void source_origin_record(struct spec *spec, struct source_copy *source,
                          struct source_copy *project)
{
    SCOPED(freep) char *jobs = NULL;
    struct error unknown;
    json_t *settings = spec->settings;
    json_object_del(settings, SETTING_PROJECT_DIR);
    json_object_del(settings, SETTING_UV_PROJECT);
    /* A job that resumes another from that job's copy has the same origin. */
    if (home_path("jobs", &jobs, &unknown) && path_below(source->dir, jobs)) {
        return;
    }
    json_object_del(settings, SETTING_GIT);
    json_object_del(settings, SETTING_VERSION_VARIABLES);
    json_object_del(settings, SETTING_IGNORED_MODULES);
    json_t *git = source->is_versioned ? source_git_state(source->dir) : NULL;
    if (git) {
        json_object_set_new(settings, SETTING_GIT, git);
    }
    if (source->ignored_modules.len > 0) {
        json_object_set_new(settings, SETTING_IGNORED_MODULES,
                            json_from_strings(source->ignored_modules.items));
    }
    survey_project(spec, source->dir, project);
    record_version(settings, source);
}
