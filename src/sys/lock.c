#include "sys/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/fs.h"

bool lock_take(const char *path, int *ret_fd, struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    bool taken = fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
    if (!taken && errno != EAGAIN && errno != EACCES) {
        return error_errno(err, errno, "lock %s", path);
    }
    struct stat st;
    /* A lock on a file that its last holder removed would protect nothing. */
    if (!taken || fstat(fd, &st) < 0 || st.st_nlink == 0) {
        return error_set(err, ERROR_CONFLICT, "%s is held by another process", path);
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}

bool lock_await(const char *path, int64_t idle_timeout_ms, int *ret_fd, struct error *err)
{
    enum { POLL_MS = 10 };
    int64_t deadline_ms = clock_now_ms() + idle_timeout_ms;
    while (!lock_take(path, ret_fd, err)) {
        if (err->kind != ERROR_CONFLICT || clock_now_ms() > deadline_ms) {
            return false;
        }
        clock_sleep_ms(POLL_MS);
    }
    return true;
}

bool lock_is_held(const char *path)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return errno != ENOENT;
    }
    struct flock probe = {.l_type = F_WRLCK};
    return fcntl(fd, F_OFD_GETLK, &probe) < 0 || probe.l_type != F_UNLCK;
}

/* The name is that of an abstract socket, which never listens. */
bool lock_take_name(const char *name, int *ret_fd, struct error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    SCOPED(fd_close) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0) {
        return errno == EADDRINUSE
                   ? error_set(err, ERROR_CONFLICT, "%s is held by another process", name)
                   : error_errno(err, errno, "lock %s", name);
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}
