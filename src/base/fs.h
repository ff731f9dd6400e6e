/* fs: reads, writes and examines single files, folders and descriptors. Errors name the path; those
 * on a bare descriptor leave that to the caller. Every descriptor returned is close-on-exec. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

bool fd_write_all(int fd, const void *data, size_t len, struct error *err);
bool fd_pwrite_all(int fd, const void *data, size_t len, int64_t offset, struct error *err);

/* Fails with ERROR_CORRUPT if the file ends first. */
bool fd_pread_all(int fd, void *data, size_t len, int64_t offset, struct error *err);

/* Appends all that is left to `out`. More than `limit` bytes is an error. */
bool fd_read_all(int fd, size_t limit, struct buf *out, struct error *err);

/* Copies all that is left, inside the kernel where the file systems allow it. */
bool fd_copy(int from, int to, struct error *err);

/* Adds the names in the folder `dir` to `out`, sorted, without "." and "..". */
bool fd_list(int dir, struct strv *out, struct error *err);

/* These follow links. */
bool fs_exists(const char *path);
bool fs_is_dir(const char *path);
bool fs_is_file(const char *path);

/* As fd_read_all, but a file that is too large may be refused unread. */
bool fs_read(const char *path, size_t limit, struct buf *out, struct error *err);

bool fs_list(const char *path, struct strv *out, struct error *err);

/* The absolute `path` without links, as far as it exists. */
char *fs_resolve(const char *path);

/* The link's target, or NULL with errno set. */
char *fs_readlink(int dir, const char *name);

/* Writes in place, creating the file if need be. */
bool fs_write(const char *path, const void *data, size_t len, mode_t mode, struct error *err);

/* Writes so that readers, and a power cut, leave the old content or the new. */
bool fs_replace(const char *path, const void *data, size_t len, mode_t mode, struct error *err);

/* A file in `dir`, open to read and write, that has no name and so goes when it is closed. */
bool fs_open_nameless(const char *dir, int *ret_fd, struct error *err);

/* Like `mkdir -p`. */
bool fs_mkdirs(const char *path, mode_t mode, struct error *err);

/* Opens the folder that holds `path` below `root`, following no link on the way, and creating
 * what is missing if asked. `path` must be confined (path.h), else ERROR_INVALID. Use the result
 * with path_base(path) and O_NOFOLLOW, and an untrusted name cannot leave `root`. On any other
 * failure errno is that of the step that failed. */
bool fs_open_parent(int root, const char *path, bool create, int *ret_fd, struct error *err);
