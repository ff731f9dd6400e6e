#include "mirror/restore/placement.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"

void placement_init(struct placement *placement, struct watched *folder)
{
    *placement = (struct placement){.folder = folder};
    MAP_EACH(item, &folder->tree.nodes) {
        const struct node *node = item->value;
        if (node->source) {
            map_put(&placement->links, node->path, xstrdup(node->source));
        }
    }
}

void placement_done(struct placement *placement)
{
    map_done_with(&placement->links, free);
    free(placement->shelter);
}

/* An entry in a folder that is open. */
struct spot {
    int dir;
    char *path; /* absolute */
    const char *name;
};

static void spot_done(struct spot *spot)
{
    fd_close(&spot->dir);
    free(spot->path);
}

static bool find_spot(const struct placement *placement, const char *path, bool creates,
                      struct spot *spot, struct error *err)
{
    SCOPED(freep) char *above = xstrdup(placement->links.len > 0 ? path : "");
    const char *real = NULL;
    while (*above && !(real = map_get(&placement->links, above))) {
        *(strrchr(above, '/') ?: above) = '\0';
    }
    spot->path =
        real ? path_join(real, path_below(path, above)) : path_join(placement->folder->dir, path);
    spot->name = path_base(spot->path);
    SCOPED(fd_close) int top = real ? open("/", O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    return fs_open_parent(real ? top : scanner_root(placement->folder->scanner),
                          real ? spot->path + 1 : path, creates, &spot->dir, err);
}

static bool copy_across(int dir, const char *name, const char *from, const char *to,
                        struct error *err)
{
    SCOPED(freep) char *parent = path_dir(to);
    struct tree_entry entry = {.dir = dir, .name = name, .path = path_base(to)};
    if (fstatat(dir, name, &entry.st, AT_SYMLINK_NOFOLLOW) < 0) {
        return error_errno(err, errno, "stat");
    }
    return (S_ISDIR(entry.st.st_mode) ? tree_copy(from, to, err)
                                      : tree_copy_entry(&entry, parent, err)) &&
           tree_remove(from, err);
}

bool placement_displace(struct placement *placement, struct node *node, bool is_stored,
                        struct error *err)
{
    struct watched *folder = placement->folder;
    SCOPED(spot_done) struct spot spot = {.dir = -1};
    if (!find_spot(placement, node->path, false, &spot, err)) {
        return false;
    }
    if (is_stored && unlinkat(spot.dir, spot.name, 0) < 0 && errno != ENOENT) {
        return error_errno(err, errno, "remove");
    }
    if (!is_stored) {
        placement->shelter =
            placement->shelter
                ?: xasprintf("%s/displaced/%" PRId64, folder->state_dir, clock_wall_ms());
        SCOPED(freep) char *to = path_join(placement->shelter, node->path);
        SCOPED(freep) char *parent = path_dir(to);
        if (!fs_mkdirs(parent, 0700, err) ||
            (renameat(spot.dir, spot.name, AT_FDCWD, to) < 0 &&
             !copy_across(spot.dir, spot.name, spot.path, to, err))) {
            return error_wrap(err, "move it out of the way");
        }
    }
    file_tree_observe(&folder->tree, node, &(struct file_status){0}, clock_now_ms());
    return true;
}

static void set_mtime(int dir, const char *name, int64_t mtime_ns)
{
    int64_t rest = (mtime_ns % SECOND_NS + SECOND_NS) % SECOND_NS;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {mtime_ns / SECOND_NS - (mtime_ns % SECOND_NS < 0), rest}};
    utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW); /* refused in another user's folder */
}

/* Makes a link again that was followed, if it leads to a folder of the job's own. If not, what
 * stood behind it takes its place. */
static void relink(struct placement *placement, const char *path, const char *target)
{
    const struct own_files *own = &placement->folder->state.record.own;
    SCOPED(spot_done) struct spot spot = {.dir = -1};
    struct error ignored;
    if (own->folders.len == 0 || map_has(&placement->links, path) ||
        !find_spot(placement, path, true, &spot, &ignored) ||
        symlinkat(target, spot.dir, spot.name) < 0) {
        return;
    }
    const struct own_files inside = {own->folders, own->inputs, 0};
    SCOPED(freep) char *real = own_files_resolve(&inside, spot.path);
    SCOPED(freep) char *dir = fs_resolve(placement->folder->dir);
    if (real && own_files_has(&inside, real) && !path_below(real, dir) && !path_below(dir, real)) {
        map_put(&placement->links, path, TAKE(real));
    } else {
        unlinkat(spot.dir, spot.name, 0);
    }
}

bool placement_install(struct placement *placement, const char *path, const struct entry *entry,
                       const char *staged, struct error *err)
{
    if (entry->target && entry->type != ENTRY_LINK) {
        relink(placement, path, entry->target);
    }
    SCOPED(spot_done) struct spot spot = {.dir = -1};
    if (!find_spot(placement, path, true, &spot, err)) {
        return false;
    }
    if (entry->type == ENTRY_DIR) {
        return mkdirat(spot.dir, spot.name, entry->mode | 0700) == 0 || errno == EEXIST ||
               error_errno(err, errno, "create");
    }
    set_mtime(AT_FDCWD, staged, entry->mtime_ns);
    if (renameat(AT_FDCWD, staged, spot.dir, spot.name) == 0) {
        return true;
    }
    return errno == EXDEV ? copy_across(AT_FDCWD, staged, staged, spot.path, err)
                          : error_errno(err, errno, "put in place");
}

void placement_seal(const struct placement *placement, const char *path, const struct entry *entry,
                    bool is_new)
{
    SCOPED(spot_done) struct spot spot = {.dir = -1};
    struct error ignored;
    if (find_spot(placement, path, false, &spot, &ignored)) {
        const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
        SCOPED(fd_close) int fd = is_new ? openat(spot.dir, spot.name, flags) : -1;
        if (fd >= 0) {
            fchmod(fd, entry->mode);
        }
        set_mtime(spot.dir, spot.name, entry->mtime_ns);
    }
}

void placement_remove_dir(const struct placement *placement, const char *path)
{
    SCOPED(spot_done) struct spot spot = {.dir = -1};
    struct error ignored;
    if (find_spot(placement, path, false, &spot, &ignored)) {
        unlinkat(spot.dir, spot.name, AT_REMOVEDIR);
    }
}
