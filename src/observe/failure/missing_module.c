#include "observe/failure/missing_module.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"

/* The name that follows `words`, in quotes or not, or NULL. */
static char *name_after(const char *text, const char *words)
{
    const char *at = strstr(text, words);
    if (!at) {
        return NULL;
    }
    at += strlen(words);
    at += *at == '\'';
    return xstrndup(at, strcspn(at, "' )"));
}

static char *module_of(const char *cause)
{
    SCOPED(freep) char *member = name_after(cause, "cannot import name ");
    SCOPED(freep) char *package = name_after(cause, "' from '") ?: name_after(cause, " module '");
    return member && package ? xasprintf("%s.%s", package, member)
                             : name_after(cause, "No module named ");
}

const char *missing_module_among(const char *cause, const struct strv *paths)
{
    SCOPED(freep) char *module = module_of(cause);
    if (!module) {
        return NULL;
    }
    for (char *dot = module; (dot = strchr(dot, '.'));) {
        *dot = '/';
    }
    /* Any folder may be on sys.path, so only the end of a path has to match. */
    SCOPED(freep) char *as_folder = xasprintf("/%s", module);
    SCOPED(freep) char *as_file = xasprintf("/%s.py", module);
    VEC_EACH(path, paths) {
        SCOPED(freep) char *whole = xasprintf("/%s", *path);
        if (str_ends(whole, as_folder) || str_ends(whole, as_file)) {
            return *path;
        }
    }
    /* The module may be inside a folder that is missing, while another package has that name. */
    VEC_EACH(path, paths) {
        const char *rest = str_after(module, str_after(*path, "src/") ?: *path);
        if (rest && *rest == '/') {
            return *path;
        }
    }
    return NULL;
}
