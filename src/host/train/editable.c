#include "host/train/editable.h"

#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"

#define FINDER_MAX_BYTES (16 * MIB)

struct redirect {
    const struct editable_copy *copies;
    size_t count;
};

/* Returns NULL unless `path` has been copied. setuptools names a module without its ".py". */
static char *copy_of(const struct redirect *redirect, const char *path)
{
    SCOPED(freep) char *real = *path == '/' ? fs_resolve(path) : NULL;
    for (size_t i = 0; real && i < redirect->count; i++) {
        const struct editable_copy *pair = &redirect->copies[i];
        const char *inside = pair->original && pair->copy ? path_below(real, pair->original) : NULL;
        if (!inside) {
            continue;
        }
        SCOPED(freep) char *copy = path_join(pair->copy, inside);
        SCOPED(freep) char *module = xasprintf("%s.py", copy);
        return fs_exists(copy) || fs_exists(module) ? TAKE(copy) : NULL;
    }
    return NULL;
}

/* Adds `text` to `out` with each quoted path replaced, and returns whether there was one. */
static bool rewrite_finder(const struct redirect *redirect, const char *text, struct buf *out)
{
    bool changed = false;
    for (const char *quote; (quote = strpbrk(text, "'\""));) {
        buf_add(out, text, (size_t)(quote + 1 - text));
        text = quote + 1;
        const char *end = *text == '/' ? strchr(text, *quote) : NULL;
        SCOPED(freep) char *path = end ? xstrndup(text, (size_t)(end - text)) : NULL;
        SCOPED(freep) char *copy = path ? copy_of(redirect, path) : NULL;
        for (const char *c = copy; c && *c; c++) {
            buf_printf(out, strchr("'\"\\", *c) ? "\\%c" : "%c", *c);
        }
        text = copy ? end : text;
        changed |= copy != NULL;
    }
    buf_add_str(out, text);
    return changed;
}

/* The user's .pth file imports a finder by name, and `site` comes first on the path. */
static bool shadow_finders(const struct redirect *redirect, const char *from, const char *site,
                           struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error unreadable;
    fs_list(from, &names, &unreadable);
    VEC_EACH(name, &names) {
        if (!strstr(*name, "editable") && **name != '_') {
            continue;
        }
        SCOPED(freep) char *theirs = path_join(from, *name);
        SCOPED(freep) char *ours = path_join(site, *name);
        SCOPED(buf_done) struct buf text = {0};
        SCOPED(buf_done) struct buf rewritten = {0};
        if (str_ends(*name, ".py") && !fs_exists(ours) &&
            fs_read(theirs, FINDER_MAX_BYTES, &text, &unreadable) &&
            rewrite_finder(redirect, buf_str(&text), &rewritten) &&
            !fs_write(ours, rewritten.data, rewritten.len, 0666, err)) {
            return false;
        }
    }
    return true;
}

bool editable_redirect(const struct venv_base *base, const char *dir,
                       const struct editable_copy *copies, size_t count, struct error *err)
{
    const struct redirect redirect = {copies, count};
    SCOPED(freep) char *site = venv_site_dir(base, dir);
    VEC_EACH(from, &base->site_dirs) {
        if (!shadow_finders(&redirect, *from, site, err)) {
            return false;
        }
    }
    SCOPED(buf_done) struct buf moves = {0};
    VEC_EACH(entry, &base->path) {
        SCOPED(freep) char *copy = copy_of(&redirect, *entry);
        /* An environment inside a project is no part of its code. */
        if (copy && !path_below(*entry, base->prefix)) {
            venv_add_path_literal(&moves, *entry);
            buf_add_str(&moves, ": ");
            venv_add_path_literal(&moves, copy);
            buf_add_str(&moves, ", ");
        }
    }
    SCOPED(freep)
    char *line = xasprintf("import os, sys; sys.path[:] = map({%s}.get, sys.path[:], sys.path[:])",
                           buf_str(&moves));
    return moves.len == 0 || venv_add_start_line(base, dir, line, err);
}
