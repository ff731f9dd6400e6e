#include "base/fs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"

enum { CHUNK_BYTES = 64 * 1024 };

void fd_close(int *fd)
{
    if (*fd >= 0) {
        int saved = errno;
        close(TAKE_FD(*fd));
        errno = saved;
    }
}

bool fd_write_all(int fd, const void *data, size_t len, struct error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, len - done));
        if (n < 0) {
            return error_errno(err, errno, "write");
        }
        done += (size_t)n;
    }
    return true;
}

bool fd_pwrite_all(int fd, const void *data, size_t len, int64_t offset, struct error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, len - done, offset + (int64_t)done));
        if (n < 0) {
            return error_errno(err, errno, "write");
        }
        done += (size_t)n;
    }
    return true;
}

bool fd_pread_all(int fd, void *data, size_t len, int64_t offset, struct error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, len - done, offset + (int64_t)done));
        if (n < 0) {
            return error_errno(err, errno, "read");
        }
        if (n == 0) {
            return error_set(err, ERROR_CORRUPT, "read: the file ends early");
        }
        done += (size_t)n;
    }
    return true;
}

static bool refuse_size(size_t limit, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "larger than the limit of %s; check that it is the right file, or shorten it",
                     units_size((int64_t)limit).text);
}

bool fd_read_all(int fd, size_t limit, struct buf *out, struct error *err)
{
    size_t start = out->len;
    while (out->len - start <= limit) {
        size_t want = MIN(MAX(out->len - start, 4096), CHUNK_BYTES);
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, want), want));
        if (n <= 0) {
            return n == 0 || error_errno(err, errno, "read");
        }
        buf_set_len(out, out->len + (size_t)n);
    }
    return refuse_size(limit, err);
}

bool fd_copy(int from, int to, struct error *err)
{
    /* Whatever stops the kernel's copy, the plain one finishes the job or finds the error. */
    while (copy_file_range(from, NULL, to, NULL, GIB, 0) > 0) {
    }
    char chunk[CHUNK_BYTES];
    for (;;) {
        ssize_t n = TEMP_FAILURE_RETRY(read(from, chunk, sizeof(chunk)));
        if (n <= 0) {
            return n == 0 || error_errno(err, errno, "read");
        }
        if (!fd_write_all(to, chunk, (size_t)n, err)) {
            return false;
        }
    }
}

bool fd_list(int dir, struct strv *out, struct error *err)
{
    int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        fd_close(&fd);
        return error_errno(err, errno, "list");
    }
    for (struct dirent *entry; errno = 0, (entry = readdir(stream));) {
        if (!str_eq(entry->d_name, ".") && !str_eq(entry->d_name, "..")) {
            strv_add(out, entry->d_name);
        }
    }
    int code = errno;
    closedir(stream);
    strv_sort(out);
    return code == 0 || error_errno(err, code, "list");
}

static mode_t type_of(const char *path)
{
    struct stat st;
    return stat(path, &st) == 0 ? st.st_mode & S_IFMT : 0;
}

bool fs_exists(const char *path)
{
    return type_of(path) != 0;
}

bool fs_is_dir(const char *path)
{
    return type_of(path) == S_IFDIR;
}

bool fs_is_file(const char *path)
{
    return type_of(path) == S_IFREG;
}

bool fs_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    struct stat st;
    /* A small size is not believed: each file in /sys claims a page. */
    bool too_large =
        fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && st.st_size > MAX((int64_t)limit, MIB);
    return (too_large ? refuse_size(limit, err) : fd_read_all(fd, limit, out, err)) ||
           error_wrap(err, "%s", path);
}

bool fs_list(const char *path, struct strv *out, struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    return fd_list(fd, out, err) || error_wrap(err, "%s", path);
}

char *fs_resolve(const char *path)
{
    char *real = realpath(path, NULL);
    SCOPED(freep) char *parent = path_dir(path);
    if (real || str_eq(parent, path)) {
        return real ?: xstrdup(path);
    }
    SCOPED(freep) char *real_parent = fs_resolve(parent);
    return path_join(real_parent, path_base(path));
}

char *fs_readlink(int dir, const char *name)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(dir, name, target, sizeof(target));
    return len < 0 ? NULL : xstrndup(target, (size_t)len);
}

static bool write_file(const char *path, const void *data, size_t len, mode_t mode, bool durable,
                       struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    if (fd < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    if (!fd_write_all(fd, data, len, err)) {
        return error_wrap(err, "%s", path);
    }
    if ((durable && fsync(fd) < 0) || close(TAKE_FD(fd)) < 0) {
        return error_errno(err, errno, "write %s", path);
    }
    return true;
}

bool fs_write(const char *path, const void *data, size_t len, mode_t mode, struct error *err)
{
    return write_file(path, data, len, mode, false, err);
}

bool fs_replace(const char *path, const void *data, size_t len, mode_t mode, struct error *err)
{
    SCOPED(freep) char *draft = xasprintf("%s.%d.new", path, gettid());
    bool ok = write_file(draft, data, len, mode, true, err) &&
              (rename(draft, path) == 0 || error_errno(err, errno, "replace %s", path));
    if (!ok) {
        unlink(draft);
    }
    return ok;
}

bool fs_open_nameless(const char *dir, int *ret_fd, struct error *err)
{
    SCOPED(fd_close) int fd = open(dir, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (fd < 0) { /* not every file system has those */
        SCOPED(freep) char *path = path_join(dir, ".spotter-XXXXXX");
        fd = mkostemp(path, O_CLOEXEC);
        if (fd < 0 || unlink(path) < 0) {
            return error_errno(err, errno, "create a file in %s", dir);
        }
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}

bool fs_mkdirs(const char *path, mode_t mode, struct error *err)
{
    int code = mkdir(path, mode) == 0 ? 0 : errno;
    if (code == ENOENT && *path) {
        SCOPED(freep) char *parent = path_dir(path);
        if (!str_eq(parent, path) && !fs_mkdirs(parent, mode, err)) {
            return false;
        }
        code = mkdir(path, mode) == 0 ? 0 : errno;
    }
    if (code == 0 || fs_is_dir(path)) {
        return true;
    }
    return error_errno(err, code == EEXIST ? ENOTDIR : code, "create folder %s", path);
}

bool fs_open_parent(int root, const char *path, bool create, int *ret_fd, struct error *err)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    if (!path_is_confined(path)) {
        return error_set(err, ERROR_INVALID, "'%s' is not a path inside the folder", path);
    }
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, path, "/");
    SCOPED(fd_close) int dir = openat(root, ".", flags);
    for (size_t i = 0; dir >= 0 && i + 1 < parts.len; i++) {
        SCOPED(fd_close) int parent = dir;
        dir = openat(parent, parts.items[i], flags);
        if (dir < 0 && errno == ENOENT && create &&
            (mkdirat(parent, parts.items[i], 0777) == 0 || errno == EEXIST)) {
            dir = openat(parent, parts.items[i], flags);
        }
    }
    if (dir < 0) {
        return error_errno(err, errno, "open the folder of %s", path);
    }
    *ret_fd = TAKE_FD(dir);
    return true;
}
