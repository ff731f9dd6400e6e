/* Listing a folder store. Unlike tree_walk, this does not pass over a name that is being
 * replaced. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/vec.h"
#include "store/folder_driver.h"
#include "store/keylock.h"

enum { NFS_LEFTOVER_DIGITS = 24 };

struct listing {
    const struct store *store;
    const char *prefix;
    store_visitor *visit;
    void *arg;
    struct progress *progress;
};

/* NFS keeps a file that was removed while it was open under such a name, until it is closed. */
static bool is_nfs_leftover(const char *name)
{
    const char *digits = str_after(name, ".nfs");
    return digits && strlen(digits) == NFS_LEFTOVER_DIGITS &&
           strspn(digits, "0123456789abcdef") == NFS_LEFTOVER_DIGITS;
}

/* The names in the folder, sorted, with those that are locked. A name may be there twice. */
static bool read_names(int dir, struct strv *names, struct error *err)
{
    SCOPED(strv_done) struct strv entries = {0};
    if (!fd_list(dir, &entries, err)) {
        return false;
    }
    VEC_EACH(entry, &entries) {
        const char *name = str_after(*entry, KEYLOCK_PREFIX) ?: *entry;
        if (path_is_confined(name) && !str_starts(name, DRAFT_PREFIX) && !is_nfs_leftover(name)) {
            strv_add(names, name);
        }
    }
    strv_sort(names);
    return true;
}

/* What was removed meanwhile is no error. */
static bool gone_or_failed(const struct listing *listing, const char *key, struct error *err)
{
    return err->kind == ERROR_NOT_FOUND || folder_name_object(listing->store, key, err);
}

static bool list_folder(const struct listing *listing, int parent, const char *name,
                        const char *path, int depth, struct error *err);

static bool list_name(const struct listing *listing, int dir, const char *name, const char *key,
                      int depth, struct error *err)
{
    bool matches = str_starts(key, listing->prefix);
    const char *rest = str_after(listing->prefix, key);
    if (!matches && !(rest && *rest == '/')) {
        return true;
    }
    struct stat st;
    for (int tries = 1; !keylock_stat(dir, name, &st, err); tries++) {
        if (!draft_try_again(tries, err)) {
            return gone_or_failed(listing, key, err);
        }
    }
    if (S_ISDIR(st.st_mode)) {
        return list_folder(listing, dir, name, key, depth + 1, err);
    }
    struct store_object object = draft_describe(&st);
    return !matches || !S_ISREG(st.st_mode) || listing->visit(key, &object, listing->arg, err);
}

static bool list_folder(const struct listing *listing, int parent, const char *name,
                        const char *path, int depth, struct error *err)
{
    if (depth > TREE_MAX_DEPTH) {
        return error_set(err, ERROR_INVALID, "%s/%s is more than %d folders deep; flatten it",
                         listing->store->folder, path, TREE_MAX_DEPTH);
    }
    /* The root may be a link. */
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC | (depth > 0 ? O_NOFOLLOW : 0);
    SCOPED(fd_close) int dir = -1;
    SCOPED(strv_done) struct strv names = {0};
    for (int tries = 1;; tries++) {
        fd_close(&dir);
        dir = openat(parent, name, flags);
        if (dir < 0 ? error_errno(err, errno, "open") : read_names(dir, &names, err)) {
            break;
        }
        if (!draft_try_again(tries, err)) {
            return gone_or_failed(listing, path, err);
        }
    }
    for (size_t i = 0; i < names.len; i++) {
        const char *child = names.items[i];
        SCOPED(freep) char *key = path_join(path, child);
        bool is_repeat = i > 0 && str_eq(child, names.items[i - 1]);
        progress_touch(listing->progress);
        if (!folder_not_cancelled(listing->progress, err) ||
            (!is_repeat && !list_name(listing, dir, child, key, depth, err))) {
            return false;
        }
    }
    return true;
}

bool folder_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                 struct progress *progress, struct error *err)
{
    struct listing listing = {store, prefix, visit, arg, progress};
    return list_folder(&listing, AT_FDCWD, store->folder, "", 0, err);
}
