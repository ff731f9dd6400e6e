#include "base/path.h"

#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/str.h"

char *path_join(const char *dir, const char *name)
{
    if (!*dir || !*name) {
        return xstrdup(*dir ? dir : name);
    }
    return xasprintf("%s%s%s", dir, str_ends(dir, "/") ? "" : "/", name + strspn(name, "/"));
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_dir(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? xstrndup(path, MAX((size_t)(slash - path), 1)) : xstrdup(".");
}

static bool part_is(const char *part, size_t len, const char *text)
{
    return len == strlen(text) && memcmp(part, text, len) == 0;
}

static char *tidy(const char *path, bool resolve_parents)
{
    struct buf out = {0};
    for (size_t len; *(path += strspn(path, "/")); path += len) {
        len = strcspn(path, "/");
        if (resolve_parents && part_is(path, len, "..")) {
            const char *slash = strrchr(buf_str(&out), '/');
            buf_set_len(&out, slash ? (size_t)(slash - out.data) : 0);
        } else if (!part_is(path, len, ".")) {
            buf_add_char(&out, '/');
            buf_add(&out, path, len);
        }
    }
    if (out.len == 0) {
        buf_add_char(&out, '/');
    }
    return buf_take(&out);
}

char *path_clean(const char *path)
{
    return tidy(path, true);
}

char *path_absolute(const char *path)
{
    if (path[0] == '/') {
        return tidy(path, false);
    }
    /* If the working directory is gone, a path below this link is as absent as it should be. */
    SCOPED(freep) char *cwd = getcwd(NULL, 0) ?: xstrdup("/proc/self/cwd");
    for (const char *rest; (rest = str_after(path, "../")); path = rest) {
        free(TAKE_AND_SET(cwd, path_dir(cwd))); /* safe here: getcwd resolves links */
    }
    SCOPED(freep) char *joined = path_join(cwd, path);
    return tidy(joined, false);
}

const char *path_below(const char *path, const char *dir)
{
    const char *rest = str_after(path, dir);
    if (!rest || !*rest || str_eq(dir, "/")) {
        return rest;
    }
    return *rest == '/' ? rest + 1 : NULL;
}

bool path_is_confined(const char *path)
{
    for (;;) {
        size_t len = strcspn(path, "/");
        if (len == 0 || part_is(path, len, ".") || part_is(path, len, "..")) {
            return false;
        }
        if (!path[len]) {
            return true;
        }
        path += len + 1;
    }
}
