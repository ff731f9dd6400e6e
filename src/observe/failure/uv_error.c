#include "observe/failure/uv_error.h"

#include <string.h>

#include "base/str.h"
#include "base/strv.h"
#include "base/vec.h"

/* Newer releases write "error:" and "cause:". Older ones draw a tree, and wrap its lines. */
static const char *after_start(const char *line)
{
    return str_after(line, "error: ") ?: str_after(line, "  × ");
}

static const char *after_cause(const char *line)
{
    return str_after(line, "  cause: ") ?: str_after(line, "  Caused by: ") ?:
           str_after(line, "  ├─▶ ") ?: str_after(line, "  ╰─▶ ");
}

char *uv_error_find(const char *output)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, output, "\r\n");
    SCOPED(buf_done) struct buf said = {0};
    enum { OUTSIDE, IN_MESSAGE, IN_BUILD_OUTPUT } place = OUTSIDE;
    const char *last_of_build = NULL;
    VEC_EACH(line, &lines) {
        const char *start = after_start(*line);
        const char *cause = after_cause(*line);
        bool is_indented = **line == ' ';
        const char *text = str_trim(*line + (str_starts(*line, "  │") ? strlen("  │") : 0));
        if (start) {
            buf_consume(&said, said.len);
            buf_add_str(&said, start);
            last_of_build = NULL;
            place = IN_MESSAGE;
        } else if (!is_indented || str_starts(text, "hint:") || str_starts(text, "help:")) {
            place = OUTSIDE;
        } else if (place != OUTSIDE && (str_eq(text, "[stdout]") || str_eq(text, "[stderr]"))) {
            place = IN_BUILD_OUTPUT;
        } else if (place == IN_BUILD_OUTPUT && *text) {
            last_of_build = text;
        } else if (place == IN_MESSAGE && *text) {
            buf_printf(&said, "%s %s", cause ? ":" : "", cause ?: text);
        }
    }
    if (last_of_build) {
        buf_printf(&said, ": %s", last_of_build);
    }
    if (str_ends(buf_str(&said), ".")) {
        buf_set_len(&said, said.len - 1);
    }
    return said.len > 0 ? buf_take(&said) : NULL;
}
