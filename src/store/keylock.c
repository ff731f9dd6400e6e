#include "store/keylock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"

#define REPLACEMENT_WAIT_MS SECOND_MS

enum {
    POLL_MS = 2,
    MISSES_TO_BELIEVE = 2, /* a writer may finish between one miss and the look at its lock */
    OPEN_FLAGS = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
};

/* Names that are cut short may share a lock, which does no harm. */
static struct keylock lock_of(int dir, const char *name)
{
    struct keylock lock = {.dir = dir, .fd = -1};
    snprintf(lock.name, sizeof(lock.name), KEYLOCK_PREFIX "%.*s",
             (int)(sizeof(lock.name) - sizeof(KEYLOCK_PREFIX)), name);
    return lock;
}

/* A holder removes the file before it lets go, so the lock on a file that no longer has the name
 * is worth nothing. Opening the name again makes NFS ask the server, which stat would not. */
static bool is_current(const struct keylock *lock, int fd)
{
    SCOPED(fd_close) int named = openat(lock->dir, lock->name, O_RDONLY | OPEN_FLAGS);
    struct stat ours;
    struct stat theirs;
    return named >= 0 && fstat(fd, &ours) == 0 && fstat(named, &theirs) == 0 &&
           ours.st_ino == theirs.st_ino;
}

/* Keeps `fd`, which is open for writing, if it gets the lock. Otherwise it closes it. */
static bool try_hold(struct keylock *lock, int fd)
{
    bool is_busy = fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0 &&
                   (errno == EAGAIN || errno == EACCES);
    if (is_busy || !is_current(lock, fd)) {
        close(fd);
        return false;
    }
    lock->fd = fd;
    return true;
}

/* Returns a descriptor, or -1 with errno set. EAGAIN means that another writer came between. */
static int open_or_create(const struct keylock *lock)
{
    int fd = openat(lock->dir, lock->name, O_RDWR | O_CREAT | O_EXCL | OPEN_FLAGS, 0666);
    if (fd >= 0) {
        fchmod(fd, 0666); /* whoever may write in the folder must be able to lock it */
        return fd;
    }
    if (errno != EEXIST) {
        return -1;
    }
    fd = openat(lock->dir, lock->name, O_RDWR | OPEN_FLAGS);
    if (fd < 0 && (errno == ENOENT || errno == ESTALE || errno == EACCES)) {
        errno = EAGAIN;
    }
    return fd;
}

bool keylock_take(struct keylock *lock, int dir, const char *name, struct progress *progress,
                  struct error *err)
{
    *lock = lock_of(dir, name);
    for (;;) {
        int fd = open_or_create(lock);
        if (fd < 0 && errno != EAGAIN) {
            return error_errno(err, errno, "create its lock file");
        }
        if (fd >= 0 && try_hold(lock, fd)) {
            return true;
        }
        if (!progress_sleep(progress, POLL_MS, err)) {
            return error_wrap(err, "another process holds a lock on it");
        }
    }
}

void keylock_done(struct keylock *lock)
{
    if (lock->fd >= 0) {
        unlinkat(lock->dir, lock->name, 0);
        fd_close(&lock->fd);
    }
}

void keylock_clear(int dir, const char *name)
{
    SCOPED(keylock_done) struct keylock lock = lock_of(dir, name);
    int fd = openat(dir, lock.name, O_RDWR | OPEN_FLAGS);
    if (fd >= 0) {
        try_hold(&lock, fd);
    }
}

enum holder { HOLDER_NONE, HOLDER_ALIVE, HOLDER_UNKNOWN };

static enum holder holder_of(int dir, const char *name)
{
    struct keylock lock = lock_of(dir, name);
    SCOPED(fd_close) int fd = openat(dir, lock.name, O_RDONLY | OPEN_FLAGS);
    struct flock probe = {.l_type = F_WRLCK};
    if (fd < 0) {
        return HOLDER_NONE;
    }
    if (fcntl(fd, F_OFD_GETLK, &probe) < 0) {
        return HOLDER_UNKNOWN;
    }
    return probe.l_type == F_UNLCK ? HOLDER_NONE : HOLDER_ALIVE;
}

bool keylock_stat(int dir, const char *name, struct stat *ret_st, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + REPLACEMENT_WAIT_MS;
    for (int misses = 0; fstatat(dir, name, ret_st, AT_SYMLINK_NOFOLLOW) < 0;) {
        int code = errno;
        if (code != ENOENT && code != ESTALE) {
            return error_errno(err, code, "open");
        }
        enum holder holder = holder_of(dir, name);
        misses = holder == HOLDER_NONE ? misses + 1 : 0;
        bool is_late = clock_now_ms() > deadline_ms;
        if (misses == MISSES_TO_BELIEVE || (is_late && holder == HOLDER_UNKNOWN)) {
            return error_errno(err, code, "open");
        }
        if (is_late && holder == HOLDER_ALIVE) {
            return error_set(err, ERROR_TRANSIENT, "another process is still replacing it");
        }
        if (holder != HOLDER_NONE) {
            clock_sleep_ms(POLL_MS);
        }
    }
    return true;
}
