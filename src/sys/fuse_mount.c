#include "sys/fuse_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/vec.h"
#include "sys/namespace.h"
#include "sys/unix_socket.h"

enum { HANDOVER_TIMEOUT_S = 60 };

/* `devices` is the host's /dev, since a container has its own. Others may read the mount because an
 * image may run as any user; they cannot reach it from outside the namespace. */
static bool mount_on(int devices, const char *target, int *ret_device, struct error *err)
{
    SCOPED(fd_close) int device = openat(devices, "fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (device < 0) {
        return error_errno(err, errno, "open /dev/fuse");
    }
    SCOPED(freep)
    char *options = xasprintf("fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other", device,
                              S_IFDIR, geteuid(), getegid());
    if (mount("spotter", target, "fuse.spotter", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOATIME,
              options) < 0) {
        return error_errno(err, errno, "mount a FUSE file system");
    }
    *ret_device = TAKE_FD(device);
    return true;
}

static bool hand_over(int link, int device, struct error *err)
{
    const struct fuse_mount facts = {-1, geteuid(), getegid()};
    return (send(link, &facts, sizeof(facts), MSG_NOSIGNAL) == sizeof(facts) &&
            unix_socket_send_fds(link, &device, 1)) ||
           error_errno(err, errno, "hand the mount to its server");
}

bool fuse_mount_all(const char *sockets, const char *parent, pid_t pid, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    SCOPED(fd_close) int devices = open("/dev", O_PATH | O_DIRECTORY | O_CLOEXEC);
    VEC(int) links = {0};
    bool ok = fs_list(sockets, &names, err);
    for (size_t i = 0; ok && i < names.len; i++) {
        VEC_PUSH(&links, unix_socket_connect(sockets, names.items[i], 0));
        ok = links.items[i] >= 0 || error_errno(err, errno, "reach the server in %s", sockets);
    }
    ok = ok && (pid == 0 || namespace_join(pid, err));
    for (size_t i = 0; i < links.len; i++) {
        SCOPED(freep) char *target = path_join(parent, names.items[i]);
        SCOPED(fd_close) int link = links.items[i];
        SCOPED(fd_close) int device = -1;
        ok = ok && ((mount_on(devices, target, &device, err) && hand_over(link, device, err)) ||
                    error_wrap(err, "provide %s", target));
    }
    free(links.items);
    return ok;
}

bool fuse_mount_accept(int listener, struct fuse_mount *ret_mount, struct error *err)
{
    const struct timeval limit = {.tv_sec = HANDOVER_TIMEOUT_S};
    SCOPED(fd_close) int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct fuse_mount facts;
    if (link < 0 || setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) < 0 ||
        recv(link, &facts, sizeof(facts), MSG_WAITALL) != sizeof(facts) ||
        !unix_socket_receive_fds(link, &facts.device, 1)) {
        return error_set(err, ERROR_CANCELLED, "the job has not handed its mount over");
    }
    *ret_mount = facts;
    return true;
}

bool fuse_mount_probe(struct error *err)
{
    if (!namespace_leave_host(err)) {
        return false;
    }
    SCOPED(fd_close) int devices = open("/dev", O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED(fd_close) int device = -1;
    return mount_on(devices, "/dev", &device, err); /* a folder that is sure to exist */
}
