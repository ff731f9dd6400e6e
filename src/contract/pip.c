#include "contract/pip.h"

#include <string.h>

#include "base/buf.h"
#include "base/str.h"
#include "base/vec.h"

enum { CAUSE_MAX_BYTES = 400 };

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

/* Higher is closer to the cause. From 3 up, a line says what it is about. */
static int rank_of(const char *line)
{
    if (str_starts(line, "ERROR: No matching distribution") ||
        str_starts(line, "ERROR: Cannot install") || str_starts(line, "ERROR: Failed building")) {
        return 4;
    }
    if (str_starts(line, "ERROR: ") && !str_ends(line, ":")) {
        return 3;
    }
    if (str_starts(line + strcspn(line, ": "), ": ") && strstr(line, "Error: ")) {
        return 2; /* an exception in a setup.py */
    }
    return str_starts(line, "error: ") ? 1 : 0;
}

char *pip_failure(const char *output)
{
    if (strstr(output, ": No module named pip\n")) {
        return xstrdup("this Python has no pip; add it with 'python -m ensurepip', or on Debian "
                       "and Ubuntu with 'apt-get install python3-pip'");
    }
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, output, "\r\n");
    const char *subject = NULL;
    const char *cause = NULL;
    int best = 0;
    VEC_EACH(item, &lines) {
        const char *line = str_trim(*item);
        subject = str_after(line, "Collecting ") ?: str_after(line, "Processing ") ?: subject;
        if (rank_of(line) > best) {
            best = rank_of(line);
            cause = str_after(line, "ERROR: ") ?: str_after(line, "error: ") ?: line;
        }
    }
    if (!cause) {
        return NULL;
    }
    struct buf text = {0};
    if (subject && best < 3) {
        buf_printf(&text, "%.*s: ", (int)MIN(strcspn(subject, " "), CAUSE_MAX_BYTES), subject);
    }
    buf_printf(&text, "%.*s", CAUSE_MAX_BYTES, cause);
    if (strstr(output, "WARNING: Retrying (")) {
        buf_add_str(&text, " (pip had trouble reaching its index)");
    }
    return buf_take(&text);
}
