#include "host/agent/agent_hint.h"

#include <string.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "contract/pytext.h"
#include "observe/failure/missing_file.h"
#include "observe/failure/missing_module.h"
#include "spec/layout.h"

static char *explain_module(const struct spec *spec, const char *cause)
{
    SCOPED(strv_done) struct strv ignored = {0};
    json_to_strings(json_object_get(spec->settings, SETTING_IGNORED_MODULES), &ignored);
    const char *path = missing_module_among(cause, &ignored);
    if (!path) {
        return NULL;
    }
    SCOPED(buf_done) struct buf quoted = {0};
    str_add_shell_word(&quoted, path);
    return xasprintf("git ignores %s, so it was not copied with the code. In the source folder, "
                     "'git check-ignore -v' names the rule, and this overrides it: git add -f %s",
                     path, quoted.data);
}

static char *explain_input(const struct spec *spec, const char *path, const char *original)
{
    VEC_EACH(channel, &spec->channels) {
        const char *local = str_after(channel->uri, "file://");
        SCOPED(freep) char *folder = local ? fs_resolve(local) : NULL;
        if (folder && path_below(original, folder)) {
            SCOPED(freep) char *upper = pytext_upper(channel->name);
            return xasprintf("%s belongs to the input %s, so it was not copied with the code. The "
                             "script finds that input in the folder that SM_CHANNEL_%s names.",
                             path, channel->name, upper);
        }
    }
    return NULL;
}

/* Returns NULL unless the user has `path`, which starts at the source folder, and the job has not.
 */
static char *explain_path(const struct attempt *attempt, const char *path)
{
    const struct spec *spec = attempt->spec;
    SCOPED(freep) char *source = fs_resolve(spec->source_dir);
    SCOPED(freep) char *joined = path_join(source, path);
    SCOPED(freep) char *original = realpath(joined, NULL);
    SCOPED(freep) char *copy = xasprintf("%s/" LAYOUT_SOURCE "/%s", attempt->job_dir, path);
    if (!original || fs_exists(copy)) {
        return NULL;
    }
    return explain_input(spec, path, original)
               ?: xasprintf(
                      path_below(original, source)
                          ? "%s was not copied with the code: the copy leaves out what git "
                            "ignores, "
                            "Python environments and the job's results. Pass data with --input, "
                            "add a small file with 'git add -f', and let the script make the "
                            "folders that it writes to."
                          : "%s is outside the source folder, so it was not copied with the code. "
                            "Pass data with --input, or name a --source-dir that holds it.",
                      path);
}

/* A file that the script was to write is missing for want of its folder. */
static char *explain_file(const struct attempt *attempt, const char *cause)
{
    SCOPED(strv_done) struct strv paths = {0};
    missing_file_paths(cause, &paths);
    SCOPED(freep) char *code = path_join(attempt->ml, "code");
    VEC_EACH(given, &paths) {
        const char *path =
            **given != '/' ? *given
                           : path_below(*given, SPEC_BASE_DIR "/code") ?: path_below(*given, code);
        SCOPED(freep) char *folder = path ? path_dir(path) : NULL;
        char *hint = path ? explain_path(attempt, path) ?: explain_path(attempt, folder) : NULL;
        if (hint) {
            return hint;
        }
    }
    return NULL;
}

void agent_hint_give(const struct attempt *attempt, bool is_interactive, json_t *diagnosis)
{
    const char *cause = json_get_str(diagnosis, "Cause") ?: "";
    SCOPED(freep)
    char *own = explain_module(attempt->spec, cause)
                    ?: attempt->spec->source_dir ? explain_file(attempt, cause)
                                                 : NULL;
    if (own) {
        json_set_str(diagnosis, "Hint", own);
    } else if (is_interactive && strstr(cause, "BdbQuit")) {
        json_object_del(diagnosis, "Hint"); /* the user had the terminal, and quit */
    }
    const char *hint = json_get_str(diagnosis, "Hint");
    if (hint) {
        log_info("hint: %s", hint);
    }
}
