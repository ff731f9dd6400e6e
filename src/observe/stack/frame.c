#include "observe/stack/frame.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"

json_t *frame_parse(const char *text)
{
    static const char before_line[] = "\", line ";
    const char *file = str_after(text + strspn(text, " "), "File \"");
    const char *file_end = file ? strstr(file, before_line) : NULL;
    if (!file_end) {
        return NULL;
    }
    char *rest;
    long long line = strtoll(file_end + strlen(before_line), &rest, 10);
    const char *function = str_after(rest, ", in ") ?: str_after(rest, " in ");
    SCOPED(freep) char *name = xstrndup(file, (size_t)(file_end - file));
    return json_pack("{so sI so}", "File", json_text(name), "Line", (json_int_t)line, "Function",
                     json_text(function ?: ""));
}

static const char *file_of(const json_t *frame)
{
    return json_get_str(frame, "File") ?: "";
}

static bool is_library(const char *file)
{
    return file[0] == '<' || strstr(file, "site-packages/") || strstr(file, "dist-packages/") ||
           strstr(file, "/lib/python") || strstr(file, "/lib64/python");
}

static const char *below_code(const char *file, char *const *code_dirs)
{
    for (char *const *dir = code_dirs; dir && *dir; dir++) {
        const char *relative = path_below(file, *dir);
        if (relative) {
            return str_after(relative, "./") ?: relative;
        }
    }
    return NULL;
}

/* Compiled Cython has relative names too: "pandas/_libs/index.pyx". The SDK's @remote
 * calls the user's function "<dynamic-code>". */
static bool is_source(const char *file)
{
    return str_eq(file, "<dynamic-code>") ||
           (!is_library(file) &&
            (file[0] == '/' || str_ends(file, ".py") || str_starts(file, "Cell In")));
}

bool frame_is_users(const json_t *frame, char *const *code_dirs)
{
    const char *file = file_of(frame);
    return is_source(file) && (file[0] != '/' || below_code(file, code_dirs));
}

const json_t *frame_deepest(const json_t *stack, char *const *code_dirs)
{
    const json_t *second_best = NULL;
    for (size_t i = 0; i < json_array_size(stack); i++) {
        const json_t *frame = json_array_get(stack, i);
        if (frame_is_users(frame, code_dirs)) {
            return frame;
        }
        if (!second_best && is_source(file_of(frame))) {
            second_best = frame;
        }
    }
    return second_best;
}

void frame_keep_deeper(json_t **slot, json_t *inner, json_t *outer, char *const *code_dirs)
{
    SCOPED_JSON json_t *stack = json_pack("[O* O*]", inner, outer);
    const json_t *best = frame_deepest(stack, code_dirs);
    json_decref(*slot);
    *slot = !best ? NULL : json_incref(best == inner ? inner : outer);
}

char *frame_place(const json_t *frame, char *const *code_dirs)
{
    const char *file = file_of(frame);
    const char *name = file[0] == '/' ? below_code(file, code_dirs) : str_after(file, "./");
    return xasprintf("%s:%lld", name ?: file, (long long)json_get_int(frame, "Line", 0));
}
