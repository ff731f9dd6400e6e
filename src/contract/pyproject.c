#include "contract/pyproject.h"

#include <fnmatch.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"
#include "contract/requirement.h"
#include "formats/toml.h"
#include "spec/request.h"

static bool has_any(const json_t *table, const char *const *keys)
{
    while (*keys && !json_object_get(table, *keys)) {
        keys++;
    }
    return *keys != NULL;
}

#define HAS_ANY(table, ...) has_any(table, (const char *const[]){__VA_ARGS__, NULL})

static void add_poetry_dependency(struct pyproject *project, const char *name, const json_t *value)
{
    if (str_eq(name, "python") || json_get_bool(value, "optional")) {
        return;
    }
    /* A list gives a version for each Python or platform, and any of them will do here. */
    const json_t *first = json_array_get(value, 0) ?: value;
    project->has_other_sources |= HAS_ANY(first, "git", "path", "url", "source");
    SCOPED(strv_done) struct strv extras = {0};
    json_to_strings(json_object_get(first, "extras"), &extras);
    SCOPED(freep) char *joined = strv_join(&extras, ",");
    struct buf text = {0};
    buf_printf(&text, extras.len > 0 ? "%s[%s]" : "%s%s", name, joined);
    requirement_add_poetry(&text, json_string_value(value) ?: json_get_str(value, "version") ?: "");
    if (json_get_str(value, "markers")) {
        buf_printf(&text, "; %s", json_get_str(value, "markers"));
    } else if (json_get_str(value, "platform")) {
        buf_printf(&text, "; sys_platform == '%s'", json_get_str(value, "platform"));
    }
    strv_add_owned(&project->dependencies, buf_take(&text));
}

static void read_dependencies(struct pyproject *project, const json_t *root)
{
    const json_t *listed = request_get(root, "project.dependencies");
    json_t *poetry = request_get(root, "tool.poetry.dependencies");
    const json_t *files = request_get(root, "tool.setuptools.dynamic.dependencies.file");
    if (listed) {
        json_to_strings(listed, &project->dependencies);
    } else if (poetry) {
        const char *name;
        const json_t *value;
        json_object_foreach(poetry, name, value) {
            add_poetry_dependency(project, name, value);
        }
    } else if (json_is_string(files)) {
        strv_add(&project->files, json_string_value(files));
    } else if (files) {
        json_to_strings(files, &project->files);
    } else {
        SCOPED(strv_done) struct strv dynamic = {0};
        json_to_strings(request_get(root, "project.dynamic"), &dynamic);
        project->is_computed = strv_has(&dynamic, "dependencies");
    }
}

static void read_sources(struct pyproject *project, const json_t *root)
{
    const json_t *uv = request_get(root, "tool.uv");
    project->has_uv_sources = HAS_ANY(uv, "sources", "index", "index-url", "extra-index-url",
                                      "find-links", "no-index", "pip");
    project->has_other_sources |=
        request_get(root, "tool.poetry.source") || request_get(root, "tool.pdm.source");
    const char *name;
    const json_t *source;
    json_object_foreach(json_object_get(uv, "sources"), name, source) {
        for (size_t i = 0; i < MAX(json_array_size(source), 1); i++) {
            project->has_moving_sources |= !HAS_ANY(json_array_get(source, i) ?: source, "index");
        }
    }
}

bool pyproject_parse(const char *text, struct pyproject *ret_project, struct error *err)
{
    SCOPED_JSON json_t *root = NULL;
    if (!toml_parse(text, &root, err)) {
        return false;
    }
    const char *name =
        request_get_str(root, "project.name") ?: request_get_str(root, "tool.poetry.name");
    struct pyproject project = {.name = name ? requirement_name(name) : NULL};
    read_dependencies(&project, root);
    read_sources(&project, root);
    const json_t *workspace = request_get(root, "tool.uv.workspace");
    project.is_workspace = workspace != NULL;
    json_to_strings(json_object_get(workspace, "members"), &project.members);
    json_to_strings(json_object_get(workspace, "exclude"), &project.excluded);
    *ret_project = project;
    return true;
}

void pyproject_done(struct pyproject *project)
{
    free(project->name);
    strv_done(&project->dependencies);
    strv_done(&project->files);
    strv_done(&project->members);
    strv_done(&project->excluded);
    *project = (struct pyproject){0};
}

static bool matches_any(const struct strv *patterns, const char *path)
{
    VEC_EACH(given, patterns) {
        const char *start = str_after(*given, "./") ?: *given;
        SCOPED(freep) char *pattern = xstrndup(start, strlen(start) - str_ends(start, "/"));
        if (fnmatch(pattern, path, strstr(pattern, "**") ? 0 : FNM_PATHNAME) == 0) {
            return true;
        }
    }
    return false;
}

bool pyproject_has_member(const struct pyproject *workspace, const char *path)
{
    return matches_any(&workspace->members, path) && !matches_any(&workspace->excluded, path);
}

bool pyproject_lock_locals(const char *text, struct strv *names, struct error *err)
{
    SCOPED_JSON json_t *root = NULL;
    if (!toml_parse(text, &root, err)) {
        return false;
    }
    size_t i;
    const json_t *package;
    json_array_foreach(json_object_get(root, "package"), i, package) {
        if (HAS_ANY(json_object_get(package, "source"), "editable", "directory", "path")) {
            strv_add(names, json_get_str(package, "name") ?: "");
        }
    }
    return true;
}
