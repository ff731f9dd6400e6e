#include "job/manage/source_git.h"

#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "sys/proc.h"

#define GIT_TIMEOUT_MS (60 * SECOND_MS)
#define GIT_MAX_BYTES (256 * MIB)

static bool in_repository(const char *dir)
{
    SCOPED(freep) char *git = path_join(dir, ".git");
    SCOPED(freep) char *parent = path_dir(dir);
    return fs_exists(git) || (!str_eq(parent, dir) && in_repository(parent));
}

/* Adds the records that the command prints. `loss` says what follows if git cannot be run. */
static bool ask(const char *dir, const char *command, const char *loss, struct strv *records)
{
    SCOPED(strv_done) struct strv argv = {0};
    strv_split(&argv, "git --no-optional-locks -c core.fsmonitor=false", " ");
    strv_split(&argv, command, " ");
    SCOPED(proc_capture_done) struct proc_capture git = {0};
    struct error err;
    if (!proc_capture(&(struct proc_options){.argv = argv.items, .cwd = dir}, GIT_TIMEOUT_MS,
                      GIT_MAX_BYTES, &git, &err)) {
        log_warning("%s: %s", loss, err.text);
        return false;
    }
    for (size_t at = 0; at < git.out.len; at += strlen(git.out.data + at) + 1) {
        strv_add(records, git.out.data + at);
    }
    return git.status.code == 0;
}

bool source_git_ignored(const char *dir, struct strv *paths)
{
    SCOPED(strv_done) struct strv listed = {0};
    /* A folder that is itself ignored gives "./" or an error. */
    if (!in_repository(dir) ||
        !ask(dir, "ls-files -z --others --ignored --exclude-standard --directory",
             "copying also what git ignores", &listed) ||
        (listed.len > 0 && str_eq(listed.items[0], "./"))) {
        return false;
    }
    VEC_EACH(path, &listed) {
        strv_add_owned(paths, xstrndup(*path, strlen(*path) - str_ends(*path, "/")));
    }
    return true;
}

/* An untracked file makes the tree dirty, since it is copied and may be imported. */
json_t *source_git_state(const char *dir)
{
    SCOPED(strv_done) struct strv records = {0};
    if (!ask(dir, "status -z --porcelain=v2 --branch --no-renames --untracked-files=normal",
             "the commit is not recorded", &records)) {
        return NULL;
    }
    const char *commit = NULL;
    const char *branch = NULL;
    bool is_dirty = false;
    VEC_EACH(record, &records) {
        commit = commit ?: str_after(*record, "# branch.oid ");
        branch = branch ?: str_after(*record, "# branch.head ");
        is_dirty |= **record != '#';
    }
    if (!commit || str_eq(commit, "(initial)")) {
        return NULL;
    }
    return json_pack("{so so? sb}", "Commit", json_text(commit), "Branch",
                     branch && !str_eq(branch, "(detached)") ? json_text(branch) : NULL, "Dirty",
                     is_dirty);
}

static char *ask_line(const char *dir, const char *command)
{
    SCOPED(strv_done) struct strv records = {0};
    return ask(dir, command, "the project's version is not known", &records) && records.len > 0
               ? xstrdup(str_trim(records.items[0]))
               : NULL;
}

char *source_git_describe(const char *dir)
{
    SCOPED(freep) char *text = ask_line(dir, "describe --tags --long --always --match *[0-9]*");
    if (!text || strchr(text, '-')) {
        return TAKE(text);
    }
    SCOPED(freep) char *count = ask_line(dir, "rev-list --count HEAD");
    return xasprintf("0.0-%s-g%s", count ?: "0", text);
}
