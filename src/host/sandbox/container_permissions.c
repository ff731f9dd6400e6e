#include "host/sandbox/container_permissions.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/tree.h"

enum { OTHERS_READ = 0044, OTHERS_WRITE = 0022, OTHERS_ENTER = 0011 };

static bool widen(const struct tree_entry *entry, mode_t for_folder, mode_t for_file)
{
    mode_t mode = entry->st.st_mode;
    mode_t wanted = S_ISDIR(mode) ? for_folder : S_ISREG(mode) ? for_file : 0;
    wanted |= wanted && (mode & S_IXUSR) ? OTHERS_ENTER : 0;
    return (mode & wanted) == wanted ||
           fchmodat(entry->dir, entry->name, (mode & ALLPERMS) | wanted, 0) == 0;
}

static bool open_up(struct tree_entry *entry, void *files, struct error *err)
{
    return widen(entry, OTHERS_READ | OTHERS_WRITE,
                 OTHERS_READ | (*(bool *)files ? OTHERS_WRITE : 0)) ||
           error_errno(err, errno, "open up %s", entry->path);
}

bool container_permissions_open_up(const char *dir, bool files, struct error *err)
{
    return (chmod(dir, ACCESSPERMS) == 0 || error_errno(err, errno, "open up %s", dir)) &&
           tree_walk(dir, open_up, NULL, &files, err);
}

static bool share(struct tree_entry *entry, void *reader, struct error *err)
{
    (void)err;
    entry->skip =
        entry->st.st_uid != *(unsigned *)reader && !widen(entry, OTHERS_READ, OTHERS_READ);
    return true;
}

void container_permissions_share(const char *dir, unsigned reader)
{
    struct error ignored;
    tree_walk(dir, share, NULL, &reader, &ignored);
}

static bool is_foreign(const struct stat *st, uid_t owner)
{
    return st->st_uid != owner &&
           (S_ISDIR(st->st_mode) || (S_ISREG(st->st_mode) && (~st->st_mode & OTHERS_READ)));
}

static bool refuse_foreign(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)arg;
    return !is_foreign(&entry->st, geteuid()) || error_set(err, ERROR_DENIED, "%s", entry->path);
}

bool container_permissions_are_foreign(const char *dir)
{
    struct error found;
    return geteuid() != 0 && !tree_walk(dir, refuse_foreign, NULL, NULL, &found);
}

static bool give_back(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct stat *top = arg;
    return !is_foreign(&entry->st, top->st_uid) ||
           fchownat(entry->dir, entry->name, top->st_uid, top->st_gid, AT_SYMLINK_NOFOLLOW) == 0 ||
           error_errno(err, errno, "change the owner of %s", entry->path);
}

bool container_permissions_reclaim(const char *dir, struct error *err)
{
    struct stat top;
    return (stat(dir, &top) == 0 || error_errno(err, errno, "%s", dir)) &&
           tree_walk(dir, give_back, NULL, &top, err);
}
