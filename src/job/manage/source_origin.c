#include "job/manage/source_origin.h"

#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "contract/pyproject.h"
#include "host/train/packages.h"
#include "host/train/venv.h"
#include "job/manage/source_git.h"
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

static void survey_project(const struct spec *spec, const char *source, struct source_copy *project)
{
    SCOPED(freep) char *dir = spec->image ? NULL : find_project(source);
    if (!dir || str_eq(dir, source) || !is_installed_as_editable(spec, dir)) {
        return;
    }
    project->links_rest = true;
    struct error err;
    if (!source_copy_survey(project, dir, spec, &err)) {
        log_warning("the job imports from %s itself, so your edits there reach it: %s", dir,
                    err.text);
        source_copy_done(project);
    }
}

void source_origin_record(struct spec *spec, const struct source_copy *source,
                          struct source_copy *project)
{
    SCOPED(freep) char *jobs = NULL;
    struct error unknown;
    json_t *settings = spec->settings;
    json_object_del(settings, SETTING_PROJECT_DIR);
    /* A job that resumes another from that job's copy has the same origin. */
    if (home_path("jobs", &jobs, &unknown) && path_below(source->dir, jobs)) {
        return;
    }
    json_object_del(settings, SETTING_GIT);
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
    json_set_str(settings, SETTING_PROJECT_DIR, project->dir);
}
