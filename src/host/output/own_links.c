#include "host/output/own_links.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "spec/layout.h"

enum { MAX_DEPTH = 8 };

struct filling {
    const struct own_files *own;
    const char *top;  /* the real path of the folder that is stored */
    const char *from; /* that of the one that is being walked */
    const char *to;   /* where its copy goes; NULL for the top */
    int depth;
};

static bool visit(struct tree_entry *entry, void *arg, struct error *err);

/* A second name costs no space. */
static bool place(const struct filling *filling, const char *real, const char *to,
                  struct error *err)
{
    if (fs_is_dir(real)) {
        struct filling inner = {filling->own, filling->top, real, to, filling->depth + 1};
        return fs_mkdirs(to, 0777, err) && tree_walk(real, visit, NULL, &inner, err);
    }
    SCOPED(freep) char *parent = path_dir(to);
    struct tree_entry entry = {.dir = AT_FDCWD, .name = real, .path = path_base(to)};
    return link(real, to) == 0 || lstat(real, &entry.st) < 0 ||
           tree_copy_entry(&entry, parent, err);
}

/* Where the link leads, if its data is to take its place. */
static char *follow(const struct filling *filling, const struct tree_entry *entry, const char *path)
{
    SCOPED(freep) char *target = fs_readlink(entry->dir, entry->name);
    SCOPED(freep) char *real = target ? own_files_resolve(filling->own, path) : NULL;
    bool stays = real && !filling->to && *target != '/' && path_below(real, filling->top);
    return real && !stays && filling->depth < MAX_DEPTH && fs_exists(real) &&
                   own_files_has(filling->own, real) && !path_below(path, real) &&
                   !path_below(filling->to ?: filling->top, real)
               ? TAKE(real)
               : NULL;
}

static bool visit(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct filling *filling = arg;
    SCOPED(freep) char *path = path_join(filling->from, entry->path);
    SCOPED(freep) char *real = S_ISLNK(entry->st.st_mode) ? follow(filling, entry, path) : NULL;
    if (filling->to) {
        SCOPED(freep) char *to = path_join(filling->to, entry->path);
        return real || S_ISREG(entry->st.st_mode) ? place(filling, real ?: path, to, err)
                                                  : tree_copy_entry(entry, filling->to, err);
    }
    if (!real) {
        return true;
    }
    /* The link stays until all that it leads to is beside it. */
    SCOPED(freep) char *draft = xasprintf("%s.spotter", path);
    return tree_remove(draft, err) && place(filling, real, draft, err) &&
           ((unlink(path) == 0 && rename(draft, path) == 0) ||
            error_errno(err, errno, "replace the link %s", entry->path));
}

bool own_links_fill(const struct attempt *attempt, const char *dir, struct error *err)
{
    SCOPED(freep) char *mark = path_join(attempt->dir, LAYOUT_UNSTORED);
    struct stat started = {0};
    stat(mark, &started);
    SCOPED(own_files_done) struct own_files own = {0};
    attempt_own_files(attempt, started.st_mtim.tv_sec * SECOND_NS + started.st_mtim.tv_nsec, &own);
    SCOPED(freep) char *top = fs_resolve(dir);
    return !attempt_holds(attempt, dir) ||
           tree_walk(top, visit, NULL, &(struct filling){&own, top, top, NULL, 0}, err);
}
