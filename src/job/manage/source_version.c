#include "job/manage/source_version.h"

#include <ctype.h>
#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "job/manage/source_git.h"
#include "spec/request.h"
#include "spec/spec.h"

#define DIGITS "0123456789"

/* A tool is known by a word in the project's settings. One without a variable reads the file. */
static const struct tool {
    const char *word;
    const char *variable;
} tools[] = {
    {"setuptools_scm", NULL},
    {"setuptools-scm", NULL},
    {"use_scm_version", NULL},
    {"hatch-vcs", NULL},
    {"tool.pdm", "PDM_BUILD_SCM_VERSION"},
    {"poetry-dynamic-versioning", "POETRY_DYNAMIC_VERSIONING_BYPASS"},
    {"uv-dynamic-versioning", "UV_DYNAMIC_VERSIONING_BYPASS"},
};

char *source_version_of(const char *described)
{
    SCOPED(freep) char *tag = xstrdup(described);
    const char *tail[2] = {"", "0"}; /* the commit and the distance */
    for (size_t i = 0; i < ARRAY_LEN(tail) && strchr(tag, '-'); i++) {
        char *dash = strrchr(tag, '-');
        *dash = '\0';
        tail[i] = dash + 1;
    }
    /* A prefix such as "lab2-v" may have digits too, but no dot after them. */
    const char *dot = strchr(tag, '.');
    const char *start = dot ?: tag + strcspn(tag, DIGITS);
    while (start > tag && isdigit((unsigned char)start[-1])) {
        start--;
    }
    start = isdigit((unsigned char)*start) ? start : "0.0";
    if (str_eq(tail[1], "0")) {
        return xstrdup(start);
    }
    const char *last = start;
    for (const char *end;
         *(end = last + strspn(last, DIGITS)) == '.' && isdigit((unsigned char)end[1]);) {
        last = end + 1;
    }
    bool is_release = !last[strspn(last, DIGITS)];
    return xasprintf("%.*s%llu.dev%s+%s", (int)(last - start), start,
                     strtoull(last, NULL, 10) + is_release, tail[1], tail[0]);
}

static void read_settings(const char *dir, struct buf *text)
{
    static const char *const names[] = {PYPROJECT_FILE, "setup.py", "setup.cfg"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        SCOPED(freep) char *path = path_join(dir, names[i]);
        struct error absent;
        if (fs_is_file(path)) {
            fs_read(path, MIB, text, &absent);
        }
    }
}

/* In a subfolder of its repository, a project looks for the file where the job has none. */
static char *scoped_variable(const char *dir, const struct pyproject *pyproject)
{
    SCOPED(freep) char *git = path_join(dir, ".git");
    if (!pyproject->name || fs_exists(git)) {
        return NULL;
    }
    char *name = xasprintf("SETUPTOOLS_SCM_PRETEND_VERSION_FOR_%s", pyproject->name);
    for (char *c = name; *c; c++) {
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    }
    return name;
}

char *source_version_find(const char *dir, const struct pyproject *pyproject, json_t *settings)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(strv_done) struct strv variables = {0};
    read_settings(dir, &text);
    bool wants_file = pyproject->is_workspace; /* for its members */
    for (size_t i = 0; i < ARRAY_LEN(tools); i++) {
        bool is_used = strstr(buf_str(&text), tools[i].word);
        wants_file |= is_used && !tools[i].variable;
        if (is_used && tools[i].variable) {
            strv_add(&variables, tools[i].variable);
        }
    }
    const char *commit = request_get_str(settings, SETTING_GIT ".Commit");
    SCOPED(freep)
    char *described = commit && (wants_file || variables.len > 0) ? source_git_describe(dir) : NULL;
    if (!described) {
        return NULL;
    }
    char *scoped = wants_file ? scoped_variable(dir, pyproject) : NULL;
    if (scoped) {
        strv_add_owned(&variables, scoped);
    }
    SCOPED(freep) char *version = source_version_of(described);
    VEC_EACH(name, &variables) {
        json_set_str(json_ensure_object(settings, SETTING_VERSION_VARIABLES), *name, version);
    }
    return wants_file ? xasprintf("node: %s\ndescribe-name: %s\n", commit, described) : NULL;
}
