/* Extending TensorBoard's event files in place. TensorBoard keeps such a file open, so it would
 * never see a new file that took the name. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "store/folder_driver.h"
#include "store/keylock.h"

bool folder_is_event_file(const char *key)
{
    return strstr(path_base(key), "tfevents");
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
        !draft_starts_like(draft, fd, old.st_size, progress)) {
        return true;
    }
    if (!add_rest(fd, &old, draft, new.st_size, progress, &new, err)) {
        return false;
    }
    *ret_extended = true;
    *ret_object = draft_describe(&new);
    return true;
}
