#include "contract/pip.h"

#include <string.h>

#include "base/buf.h"
#include "base/str.h"
#include "base/vec.h"

/* The value of "-r x", "-rx", "--requirement x" or "--requirement=x"; NULL for another option. */
static const char *option_value(const char *line, const char *letter, const char *name)
{
    const char *rest = str_after(line, name) ?: str_after(line, letter);
    return rest ? rest + strspn(rest, " \t=") : NULL;
}

static bool option_is_plain(const char *line, struct strv *nested)
{
    const char *file =
        option_value(line, "-r", "--requirement") ?: option_value(line, "-c", "--constraint");
    if (file) {
        strv_add(nested, file);
        return !strpbrk(file, ":\"' \t");
    }
    const char *index = option_value(line, "-i", "--index-url")
                            ?: option_value(line, "-f", "--find-links")
                            ?: option_value(line, "--extra-index-url", "--extra-index-url");
    if (index) {
        return (str_starts(index, "https://") || str_starts(index, "http://")) &&
               !strpbrk(index, " \t");
    }
    static const char *const harmless[] = {"--pre",         "--prefer-binary", "--require-hashes",
                                           "--no-index",    "--no-binary",     "--only-binary",
                                           "--trusted-host"};
    for (size_t i = 0; i < ARRAY_LEN(harmless); i++) {
        if (str_starts(line, harmless[i])) {
            return !strstr(line, " -");
        }
    }
    return false;
}

static bool requirement_is_plain(const char *line)
{
    static const char *const archives[] = {".whl", ".zip", ".tar", ".tgz", ".tbz", ".txz", ".tlz"};
    SCOPED(freep) char *name = xstrndup(line, strcspn(line, ";"));
    for (size_t i = 0; i < ARRAY_LEN(archives); i++) {
        if (strcasestr(name, archives[i])) {
            return false;
        }
    }
    return *name != '.' && !strpbrk(name, "/@") && !strstr(name, "file:");
}

static void cut_comment(char *line)
{
    for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
        if (mark == line || mark[-1] == ' ' || mark[-1] == '\t') {
            *mark = '\0';
            return;
        }
    }
}

bool pip_names_only_packages(const char *text, struct strv *nested)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, str_skip_bom(text), "\r\n");
    SCOPED(buf_done) struct buf joined = {0};
    for (size_t i = 0; i < lines.len; i++) {
        char *piece = lines.items[i];
        cut_comment(piece);
        bool continues = str_ends(piece, "\\");
        buf_add(&joined, piece, strlen(piece) - continues);
        if (continues && i + 1 < lines.len) {
            continue;
        }
        SCOPED(freep) char *whole = buf_take(&joined);
        const char *line = str_trim(whole);
        if (strstr(line, "${") ||
            !(*line == '-' ? option_is_plain(line, nested) : requirement_is_plain(line))) {
            return false;
        }
    }
    return true;
}

static bool names_own_folder(const char *target)
{
    const char *rest = str_after(target, "./") ?: str_after(target, ".");
    return rest && (!*rest || (*rest == '[' && str_ends(rest, "]")));
}

char *pip_take_project(const char *text, struct buf *rest, bool *ret_editable)
{
    char *project = NULL;
    for (const char *at = str_skip_bom(text), *end; *at; at = end) {
        end = at + strcspn(at, "\r\n");
        SCOPED(freep) char *whole = xstrndup(at, (size_t)(end - at));
        end += *end != '\0';
        cut_comment(whole);
        const char *line = str_trim(whole);
        const char *editable = option_value(line, "-e", "--editable");
        if (names_own_folder(editable ?: line)) {
            str_assign(&project, editable ?: line);
            *ret_editable = editable != NULL;
        } else {
            buf_add(rest, at, (size_t)(end - at));
        }
    }
    return project;
}
