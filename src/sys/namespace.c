#include "sys/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <mntent.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"

/* Each costs a mount, of which a namespace may have 100,000. */
enum { COVER_MAX_ENTRIES = 20000 };

/* The view is assembled under `root` while the host's paths still mean what they did. */
struct assembly {
    const char *scratch;
    char *root;
    struct strv ours; /* folders of the view in which a mount point may be created */
    int stand_ins;
};

void namespace_view_bind(struct namespace_view *view, const char *source, const char *target,
                         bool read_only)
{
    VEC_PUSH(&view->binds, (struct namespace_bind){xstrdup(source), xstrdup(target), read_only});
}

void namespace_view_done(struct namespace_view *view)
{
    VEC_EACH(bind, &view->binds) {
        free(bind->source);
        free(bind->target);
    }
    free(view->binds.items);
    free(view->scratch);
    free(view->hostname);
    *view = (struct namespace_view){0};
}

static bool write_proc(const char *path, const char *text, struct error *err)
{
    return fs_write(path, text, strlen(text), 0, err);
}

static bool unshare_mounts(struct error *err)
{
    /* Who may mount needs no user namespace, and root would lose its powers in one. */
    if (unshare(CLONE_NEWNS) == 0) {
        return true;
    }
    SCOPED(freep) char *uid_map = xasprintf("%u %u 1", geteuid(), geteuid());
    SCOPED(freep) char *gid_map = xasprintf("%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0) {
        return errno == ENOSPC
                   ? error_set(err, ERROR_DENIED, "user.max_user_namespaces allows no more")
                   : error_errno(err, errno, "create a user namespace");
    }
    return write_proc("/proc/self/setgroups", "deny", err) &&
           write_proc("/proc/self/uid_map", uid_map, err) &&
           write_proc("/proc/self/gid_map", gid_map, err);
}

bool namespace_is_administrator(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    const uint32_t needed = 1U << CAP_SYS_ADMIN | 1U << CAP_SYS_CHROOT | 1U << CAP_SYS_PTRACE;
    return syscall(SYS_capget, &header, held) == 0 && (held[0].effective & needed) == needed;
}

bool namespace_leave_host(struct error *err)
{
    return unshare_mounts(err) && (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 ||
                                   error_errno(err, errno, "mount in a namespace"));
}

static bool unshare_network(struct error *err)
{
    if (unshare(CLONE_NEWNET) < 0) {
        return errno == ENOSPC
                   ? error_set(err, ERROR_DENIED, "user.max_net_namespaces allows no more")
                   : error_errno(err, errno, "create a network namespace");
    }
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return (fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &loopback) == 0) ||
           error_errno(err, errno, "bring up the loopback interface");
}

static bool bind_tree(const char *source, const char *target, struct error *err)
{
    return mount(source, target, NULL, MS_BIND | MS_REC, NULL) == 0 ||
           error_errno(err, errno, "mount %s", source);
}

/* Keeps the flags that a user namespace may not drop. */
static bool remount_read_only(const char *path, struct error *err)
{
    struct statvfs st;
    if (statvfs(path, &st) < 0) {
        return errno == EACCES || errno == ENOENT || error_errno(err, errno, "stat %s", path);
    }
    unsigned long kept = st.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL) == 0 ||
           error_errno(err, errno, "make %s read-only", path);
}

static bool protect_tree(const char *target, struct error *err)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table) {
        return error_errno(err, errno, "open /proc/self/mounts");
    }
    bool ok = true;
    for (const struct mntent *entry; ok && (entry = getmntent(table));) {
        ok = !path_below(entry->mnt_dir, target) || remount_read_only(entry->mnt_dir, err);
    }
    endmntent(table);
    return ok;
}

bool namespace_make_mount_point(const char *path, bool folder, struct error *err)
{
    SCOPED(freep) char *parent = path_dir(path);
    return folder ? fs_mkdirs(path, 0755, err)
                  : fs_mkdirs(parent, 0755, err) && fs_write(path, "", 0, 0644, err);
}

static bool bind_back(const char *original, const char *copy, struct error *err)
{
    struct stat st;
    if (lstat(original, &st) < 0) {
        return true; /* gone since it was listed, or a dead mount */
    }
    if (S_ISLNK(st.st_mode)) {
        SCOPED(freep) char *target = fs_readlink(AT_FDCWD, original);
        return !target || symlink(target, copy) == 0 || error_errno(err, errno, "link %s", copy);
    }
    return namespace_make_mount_point(copy, S_ISDIR(st.st_mode), err) &&
           (bind_tree(original, copy, err) || err->kind == ERROR_NOT_FOUND);
}

static bool cover(struct assembly *assembly, const char *folder, struct error *err)
{
    SCOPED(freep) char *stand_in = xasprintf("%s/%d", assembly->scratch, ++assembly->stand_ins);
    SCOPED(freep) char *place = path_join(assembly->root, folder + 1);
    SCOPED(strv_done) struct strv names = {0};
    /* What the view shows there so far stays reachable through this descriptor. */
    SCOPED(fd_close) int old = open(place, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (!fs_list(folder, &names, err) || !fs_mkdirs(stand_in, 0755, err)) {
        return false;
    }
    if (names.len > COVER_MAX_ENTRIES) {
        return error_set(err, ERROR_INVALID, "%s has more than %d entries; choose another path",
                         folder, COVER_MAX_ENTRIES);
    }
    if (!bind_tree(stand_in, place, err)) {
        return false;
    }
    VEC_EACH(name, &names) {
        SCOPED(freep) char *original = xasprintf("/proc/self/fd/%d/%s", old, *name);
        SCOPED(freep) char *copy = path_join(place, *name);
        if (!bind_back(original, copy, err)) {
            return error_wrap(err, "keep %s in %s", *name, folder);
        }
    }
    strv_add(&assembly->ours, folder);
    return true;
}

/* Resolves the links in the part of `target` that exists, which it returns too. */
static char *resolve(const char *target, char **ret_existing)
{
    SCOPED(freep) char *prefix = xstrdup(target);
    char *real;
    while (!(real = realpath(prefix, NULL))) {
        free(TAKE_AND_SET(prefix, path_dir(prefix)));
    }
    *ret_existing = real;
    return path_join(real, path_below(target, prefix));
}

static bool inside_a_bind(const struct namespace_view *view, const struct namespace_bind *bind,
                          const struct namespace_bind **ret_outer)
{
    for (const struct namespace_bind *outer = bind; outer-- > view->binds.items;) {
        if (path_below(bind->target, outer->target)) {
            *ret_outer = outer;
            return true;
        }
    }
    return false;
}

static bool apply(struct assembly *assembly, const struct namespace_view *view,
                  const struct namespace_bind *bind, struct error *err)
{
    /* Below an earlier bind, what the host has at that path is beside the point. */
    const struct namespace_bind *outer = bind;
    while (inside_a_bind(view, outer, &outer)) {
    }
    SCOPED(freep) char *existing = NULL;
    SCOPED(freep) char *base = resolve(outer->target, &existing);
    if (outer == bind && !str_eq(base, existing) && !strv_has(&assembly->ours, existing) &&
        !cover(assembly, existing, err)) {
        return false;
    }
    SCOPED(freep) char *target = path_join(base, path_below(bind->target, outer->target));
    SCOPED(freep) char *place = path_join(assembly->root, target);
    return (fs_exists(place) || namespace_make_mount_point(place, fs_is_dir(bind->source), err)) &&
           bind_tree(bind->source, place, err) && (!bind->read_only || protect_tree(place, err));
}

/* Unlike chroot, this leaves the job able to make namespaces of its own. */
static bool switch_root(const char *root, struct error *err)
{
    if (chdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0) {
        return error_errno(err, errno, "change the root");
    }
    return true;
}

static bool assemble(struct assembly *assembly, const struct namespace_view *view,
                     struct error *err)
{
    if (!bind_tree("/", assembly->root, err)) {
        return false;
    }
    VEC_EACH(bind, &view->binds) {
        if (!apply(assembly, view, bind, err)) {
            return error_wrap(err, "provide %s", bind->target);
        }
    }
    return switch_root(assembly->root, err);
}

bool namespace_enter(const struct namespace_view *view, struct error *err)
{
    SCOPED(freep) char *root = path_join(view->scratch, "root");
    if (!fs_mkdirs(root, 0755, err) || !namespace_leave_host(err) ||
        (view->isolated && !unshare_network(err))) {
        return false;
    }
    /* Some containers allow mounts but no host name. A job does well enough without. */
    if (view->hostname && unshare(CLONE_NEWUTS) == 0) {
        (void)!sethostname(view->hostname, strlen(view->hostname));
    }
    SCOPED(freep) char *real_root = realpath(root, NULL);
    struct assembly assembly = {.scratch = view->scratch, .root = real_root ?: root};
    bool ok = assemble(&assembly, view, err);
    strv_done(&assembly.ours);
    return ok;
}

static bool join(int process, const char *kind, struct error *err)
{
    SCOPED(freep) char *own_path = path_join("/proc/self/ns", kind);
    SCOPED(fd_close) int fd = openat(process, kind, O_RDONLY | O_CLOEXEC);
    struct stat own;
    struct stat other;
    if (stat(own_path, &own) < 0) {
        return true; /* this kernel lacks that kind */
    }
    return (fd >= 0 && fstat(fd, &other) == 0 &&
            (other.st_ino == own.st_ino || setns(fd, 0) == 0)) ||
           error_errno(err, errno, "join the job's %s namespace", kind);
}

/* The user namespace comes first, since it gives the right to join the others. */
bool namespace_join(pid_t pid, struct error *err)
{
    SCOPED(freep) char *path = xasprintf("/proc/%d/ns", pid);
    SCOPED(fd_close) int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    return join(process, "user", err) && join(process, "net", err) && join(process, "uts", err) &&
           join(process, "mnt", err);
}
