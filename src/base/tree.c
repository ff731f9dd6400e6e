#include "base/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/vec.h"

struct walk {
    const char *root;
    tree_visitor *visit;
    tree_visitor *leave;
    void *arg;
};

static bool walk_folder(const struct walk *walk, int dir, const char *path, int depth,
                        struct error *err);

static bool walk_entry(const struct walk *walk, struct tree_entry *entry, int depth,
                       struct error *err)
{
    if (fstatat(entry->dir, entry->name, &entry->st, AT_SYMLINK_NOFOLLOW) < 0) {
        return errno == ENOENT || error_errno(err, errno, "stat %s/%s", walk->root, entry->path);
    }
    if (walk->visit && !walk->visit(entry, walk->arg, err)) {
        return false;
    }
    if (!S_ISDIR(entry->st.st_mode) || entry->skip) {
        return true;
    }
    SCOPED(fd_close)
    int fd = openat(entry->dir, entry->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        return errno == ENOENT || error_errno(err, errno, "open %s/%s", walk->root, entry->path);
    }
    return walk_folder(walk, fd, entry->path, depth + 1, err) &&
           (!walk->leave || walk->leave(entry, walk->arg, err));
}

static bool walk_folder(const struct walk *walk, int dir, const char *path, int depth,
                        struct error *err)
{
    if (depth > TREE_MAX_DEPTH) {
        return error_set(err, ERROR_INVALID, "%s/%s is more than %d folders deep; flatten it",
                         walk->root, path, TREE_MAX_DEPTH);
    }
    SCOPED(strv_done) struct strv names = {0};
    if (!fd_list(dir, &names, err)) {
        return err->kind == ERROR_NOT_FOUND || error_wrap(err, "%s/%s", walk->root, path);
    }
    VEC_EACH(name, &names) {
        SCOPED(freep) char *child = path_join(path, *name);
        struct tree_entry entry = {.dir = dir, .name = *name, .path = child};
        if (!walk_entry(walk, &entry, depth, err)) {
            return false;
        }
    }
    return true;
}

bool tree_walk(const char *root, tree_visitor *visit, tree_visitor *leave, void *arg,
               struct error *err)
{
    SCOPED(fd_close) int dir = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0) {
        return error_errno(err, errno, "open %s", root);
    }
    return walk_folder(&(struct walk){root, visit, leave, arg}, dir, "", 0, err);
}

static bool copy_file(const struct tree_entry *entry, const char *to, struct error *err)
{
    SCOPED(fd_close) int in = openat(entry->dir, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (in < 0) {
        return errno == ENOENT || error_errno(err, errno, "open %s", entry->path);
    }
    SCOPED(fd_close)
    int out = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
                   (entry->st.st_mode & 0777) | S_IRUSR | S_IWUSR);
    if (out < 0) {
        return error_errno(err, errno, "create %s", to);
    }
    if (!fd_copy(in, out, err)) {
        return error_wrap(err, "copy to %s", to);
    }
    futimens(out, (struct timespec[]){entry->st.st_atim, entry->st.st_mtim});
    return close(TAKE_FD(out)) == 0 || error_errno(err, errno, "write %s", to);
}

bool tree_copy_entry(const struct tree_entry *entry, const char *to, struct error *err)
{
    SCOPED(freep) char *copy = path_join(to, entry->path);
    if (S_ISDIR(entry->st.st_mode)) {
        return fs_mkdirs(copy, 0777, err);
    }
    if (S_ISLNK(entry->st.st_mode)) {
        SCOPED(freep) char *target = fs_readlink(entry->dir, entry->name);
        return (target && symlink(target, copy) == 0) ||
               error_errno(err, errno, "copy the link %s", entry->path);
    }
    return !S_ISREG(entry->st.st_mode) || copy_file(entry, copy, err);
}

static bool copy_visit(struct tree_entry *entry, void *to, struct error *err)
{
    return tree_copy_entry(entry, to, err);
}

bool tree_copy(const char *from, const char *to, struct error *err)
{
    return fs_mkdirs(to, 0777, err) && tree_walk(from, copy_visit, NULL, (void *)to, err);
}

static bool remove_leave(struct tree_entry *entry, void *root, struct error *err)
{
    int flags = S_ISDIR(entry->st.st_mode) ? AT_REMOVEDIR : 0;
    return unlinkat(entry->dir, entry->name, flags) == 0 || errno == ENOENT ||
           error_errno(err, errno, "remove %s/%s", (const char *)root, entry->path);
}

static bool remove_visit(struct tree_entry *entry, void *root, struct error *err)
{
    if (!S_ISDIR(entry->st.st_mode)) {
        return remove_leave(entry, root, err);
    }
    return (entry->st.st_mode & S_IRWXU) == S_IRWXU ||
           fchmodat(entry->dir, entry->name, S_IRWXU, 0) == 0 || errno == ENOENT ||
           error_errno(err, errno, "remove %s/%s", (const char *)root, entry->path);
}

bool tree_remove(const char *root, struct error *err)
{
    struct stat st;
    if (lstat(root, &st) < 0) {
        return errno == ENOENT || error_errno(err, errno, "stat %s", root);
    }
    if (S_ISDIR(st.st_mode)) {
        chmod(root, st.st_mode | S_IRWXU);
        if (!tree_walk(root, remove_visit, remove_leave, (void *)root, err)) {
            return err->kind == ERROR_NOT_FOUND;
        }
    }
    return unlinkat(AT_FDCWD, root, S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0) == 0 ||
           errno == ENOENT || error_errno(err, errno, "remove %s", root);
}

bool tree_empty(const char *root, struct error *err)
{
    return tree_walk(root, remove_visit, remove_leave, (void *)root, err) ||
           err->kind == ERROR_NOT_FOUND;
}

static bool stop_at_file(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)arg;
    return S_ISDIR(entry->st.st_mode) || error_set(err, ERROR_CANCELLED, "found a file");
}

bool tree_has_files(const char *root)
{
    struct error err;
    return !tree_walk(root, stop_at_file, NULL, NULL, &err) && err.kind != ERROR_NOT_FOUND;
}
