#include "observe/failure/traceback_styles.h"

#include <limits.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"

#define DIGITS "0123456789"

/* `function` ends where its arguments start. */
static json_t *make_frame(const char *file, size_t file_len, const char *line, const char *function)
{
    SCOPED(freep) char *path = xstrndup(file, file_len);
    SCOPED(freep) char *name = xstrndup(function, strcspn(function, "("));
    return json_pack("{so sI so}", "File", json_text(path), "Line",
                     (json_int_t)strtoll(line, NULL, 10), "Function", json_text(name));
}

json_t *traceback_styles_notebook_frame(const char *line)
{
    line += strspn(line, " ");
    bool is_cell = str_starts(line, "Cell In");
    const char *file = is_cell ? line : str_after(line, "File ");
    const char *mark = is_cell ? ", line " : ":";
    const char *file_end = file ? strstr(file, mark) : NULL;
    if (!file_end) {
        return NULL;
    }
    const char *number = file_end + strlen(mark);
    const char *rest = number + strspn(number, DIGITS);
    const char *function = *rest ? str_after(rest, ", in ") : "";
    return rest > number && function ? make_frame(file, (size_t)(file_end - file), number, function)
                                     : NULL;
}

json_t *traceback_styles_boxed_frame(const char *content, struct buf *pending)
{
    bool starts_path = *content == '/' || *content == '<' || strstr(content, ".py:");
    if (!*content || *content == ' ' || pending->len > PATH_MAX ||
        (pending->len == 0 && !starts_path)) {
        buf_set_len(pending, 0);
        return NULL;
    }
    buf_printf(pending, "%s%s", pending->len > 0 && str_starts(content, "in ") ? " " : "", content);
    const char *colon = strrchr(pending->data, ':');
    size_t digits = colon ? strspn(colon + 1, DIGITS) : 0;
    const char *function = digits > 0 ? str_after(colon + 1 + digits, " in") : NULL;
    if (!function) {
        return NULL;
    }
    json_t *frame = make_frame(pending->data, (size_t)(colon - pending->data), colon + 1,
                               function + strspn(function, " "));
    buf_set_len(pending, 0);
    return frame;
}
