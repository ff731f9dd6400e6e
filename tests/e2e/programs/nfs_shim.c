/* Preloaded, makes the folder $NFS_ROOT behave as Linux's NFS client does.
 *
 * There is no O_TMPFILE and no RENAME_NOREPLACE. With NFS_BUSY set, every file counts as open, so
 * each rename onto one takes two steps, $NFS_GAP_MS apart; otherwise only those that this process
 * has open do. With NFS_STALE set, every other look at a file gives ESTALE. Each such event adds a
 * word to $NFS_LOG.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The C library's headers give the parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static bool is_on_nfs(int fd)
{
    const char *root = getenv("NFS_ROOT");
    char link[64];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return root && readlink(link, path, sizeof(path) - 1) > 0 &&
           strncmp(path, root, strlen(root)) == 0;
}

static void note(const char *word)
{
    int fd = (int)syscall(SYS_openat, AT_FDCWD, getenv("NFS_LOG"), O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(fd, "%s\n", word);
    close(fd);
}

static int fail(int code)
{
    errno = code;
    return -1;
}

static int plain_stat(int dir, const char *name, struct stat *st, int flags)
{
    return (int)syscall(SYS_newfstatat, dir, name, st, flags);
}

static bool is_file(int dir, const char *name, struct stat *st)
{
    return plain_stat(dir, name, st, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
           S_ISREG(st->st_mode);
}

/* Each kind of call has a `turn` of its own, so that a sequence of calls can succeed. */
static bool is_stale(int dir, const char *name, unsigned *turn)
{
    struct stat st;
    if (!getenv("NFS_STALE") || !is_on_nfs(dir) || !is_file(dir, name, &st) || st.st_size == 0 ||
        (*turn)++ % 2) {
        return false;
    }
    note("stale");
    return true;
}

static bool is_open_here(const struct stat *file)
{
    bool found = false;
    DIR *fds = opendir("/proc/self/fd");
    for (struct dirent *entry; fds && !found && (entry = readdir(fds));) {
        struct stat st;
        found = plain_stat(dirfd(fds), entry->d_name, &st, 0) == 0 && st.st_dev == file->st_dev &&
                st.st_ino == file->st_ino && st.st_nlink == 1;
    }
    if (fds) {
        closedir(fds);
    }
    return found;
}

int openat(int dir, const char *name, int flags, ...)
{
    static _Thread_local unsigned turn;
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list args;
    va_start(args, flags);
    mode_t mode = (flags & O_CREAT) || is_nameless ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (is_nameless && is_on_nfs(dir)) {
        return fail(EOPNOTSUPP);
    }
    return is_stale(dir, name, &turn) ? fail(ESTALE)
                                      : (int)syscall(SYS_openat, dir, name, flags, mode);
}

int fstatat(int dir, const char *name, struct stat *st, int flags)
{
    static _Thread_local unsigned turn;
    return is_stale(dir, name, &turn) ? fail(ESTALE) : plain_stat(dir, name, st, flags);
}

int fstatfs(int fd, struct statfs *disk)
{
    int result = (int)syscall(SYS_fstatfs, fd, disk);
    if (result == 0 && is_on_nfs(fd)) {
        disk->f_type = NFS_SUPER_MAGIC;
    }
    return result;
}

ssize_t pread(int fd, void *data, size_t len, off_t offset)
{
    static _Thread_local unsigned turn;
    return offset == 0 && is_stale(fd, "", &turn) ? fail(ESTALE)
                                                  : syscall(SYS_pread64, fd, data, len, offset);
}

int renameat2(int from_dir, const char *from, int dir, const char *name, unsigned flags)
{
    if (!is_on_nfs(dir)) {
        return (int)syscall(SYS_renameat2, from_dir, from, dir, name, flags);
    }
    if (flags) {
        return fail(EINVAL);
    }
    struct stat st;
    if (!is_file(dir, name, &st) || (!getenv("NFS_BUSY") && !is_open_here(&st))) {
        return (int)syscall(SYS_renameat2, from_dir, from, dir, name, 0);
    }
    char aside[32];
    snprintf(aside, sizeof(aside), ".nfs%016lx%08x", (unsigned long)st.st_ino, (unsigned)gettid());
    note("gap");
    syscall(SYS_renameat2, dir, name, dir, aside, 0);
    usleep(1000 * (useconds_t)strtol(getenv("NFS_GAP_MS") ?: "50", NULL, 10));
    int code = syscall(SYS_renameat2, from_dir, from, dir, name, 0) == 0 ? 0 : errno;
    unlinkat(dir, aside, 0);
    return code == 0 ? 0 : fail(code);
}

int renameat(int from_dir, const char *from, int dir, const char *name)
{
    return renameat2(from_dir, from, dir, name, 0);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
