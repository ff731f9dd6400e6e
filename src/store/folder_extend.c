/* Extending TensorBoard's event files in place. TensorBoard keeps such a file open, so it would
 * never see a new file that took the name. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/units.h"
#include "store/folder_driver.h"
#include "store/keylock.h"

#define COMPARE_BYTES (256 * KIB)

bool folder_is_event_file(const char *key)
{
    return strstr(path_base(key), "tfevents");
}

static bool same_start(int a, int b, int64_t len, struct progress *progress)
{
    SCOPED(freep) char *of_a = xmalloc(COMPARE_BYTES);
    SCOPED(freep) char *of_b = xmalloc(COMPARE_BYTES);
    struct error ignored;
    for (int64_t at = 0; at < len; at += COMPARE_BYTES) {
        size_t step = (size_t)MIN(len - at, COMPARE_BYTES);
        progress_touch(progress);
        if (!fd_pread_all(a, of_a, step, at, &ignored) ||
            !fd_pread_all(b, of_b, step, at, &ignored) || memcmp(of_a, of_b, step) != 0) {
            return false;
        }
    }
    return true;
}

/* A file that has another name must not change, and one with another mode may be open to a reader
 * for whom the new bytes are not meant. */
static bool may_extend(const struct stat *old, const struct stat *new)
{
    return old->st_mode == new->st_mode && old->st_nlink == 1 && old->st_size <= new->st_size;
}

static bool add_rest(int fd, const struct stat *old, const struct draft *draft, int64_t size,
                     struct progress *progress, struct stat *ret_st, struct error *err)
{
    const struct draft file = {.root = -1, .fd = fd};
    if (draft_append(&file, draft->fd, old->st_size, size - old->st_size, progress, err) &&
        draft_seal(&file, old, ret_st, err)) {
        return true;
    }
    if (ftruncate(fd, old->st_size) == 0) {
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, old->st_mtim});
    }
    return false;
}

bool folder_extend(const struct draft *draft, const char *key, struct progress *progress,
                   bool *ret_extended, struct store_object *ret_object, struct error *err)
{
    const char *name = path_base(key);
    SCOPED(fd_close) int dir = -1;
    SCOPED(keylock_done) struct keylock lock = KEYLOCK_NONE;
    struct stat old;
    struct stat new;
    *ret_extended = false;
    if (!fs_open_parent(draft->root, key, false, &dir, err) ||
        fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(old.st_mode)) {
        return true;
    }
    if (!keylock_take(&lock, dir, name, progress, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    SCOPED(fd_close) int fd = openat(dir, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &old) < 0 || fstat(draft->fd, &new) < 0 || !may_extend(&old, &new) ||
        !same_start(fd, draft->fd, old.st_size, progress)) {
        return true;
    }
    if (!add_rest(fd, &old, draft, new.st_size, progress, &new, err)) {
        return false;
    }
    *ret_extended = true;
    *ret_object = draft_describe(&new);
    return true;
}
