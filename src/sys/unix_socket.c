#include "sys/unix_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/fs.h"

enum { BACKLOG = 64 };

struct parcel {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(UNIX_SOCKET_MAX_FDS * sizeof(int))];
    struct msghdr message;
};

static void parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){.data = {&parcel->byte, 1},
                              .message = {.msg_iov = &parcel->data,
                                          .msg_iovlen = 1,
                                          .msg_control = parcel->control,
                                          .msg_controllen = sizeof(parcel->control)}};
}

/* The address holds while `dir` is open. */
static struct sockaddr_un address_in(int dir, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir, name);
    return address;
}

bool unix_socket_listen(const char *folder, const char *name, mode_t mode, int *ret_listener,
                        struct error *err)
{
    SCOPED(fd_close) int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const struct sockaddr_un address = address_in(dir, name);
    SCOPED(fd_close) int fd = dir < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        chmod(address.sun_path, mode) < 0 || listen(fd, BACKLOG) < 0) {
        return error_errno(err, errno, "create a socket in %s", folder);
    }
    *ret_listener = TAKE_FD(fd);
    return true;
}

int unix_socket_connect(const char *folder, const char *name, int flags)
{
    SCOPED(fd_close) int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const struct sockaddr_un address = address_in(dir, name);
    SCOPED(fd_close) int fd = dir < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    bool is_connected =
        fd >= 0 && connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0;
    return is_connected ? TAKE_FD(fd) : -1;
}

bool unix_socket_send_fds(int link, const int *fds, size_t count)
{
    struct parcel parcel;
    parcel_init(&parcel);
    struct cmsghdr *header = (struct cmsghdr *)parcel.control;
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(count * sizeof(int));
    memcpy(CMSG_DATA(header), fds, count * sizeof(int));
    parcel.message.msg_controllen = count > 0 ? CMSG_SPACE(count * sizeof(int)) : 0;
    return sendmsg(link, &parcel.message, MSG_NOSIGNAL) == 1;
}

bool unix_socket_receive_fds(int link, int *fds, size_t count)
{
    struct parcel parcel;
    parcel_init(&parcel);
    struct cmsghdr *header = (struct cmsghdr *)parcel.control;
    if (recvmsg(link, &parcel.message, MSG_CMSG_CLOEXEC) != 1 ||
        header->cmsg_len != CMSG_LEN(count * sizeof(int))) {
        return false;
    }
    memcpy(fds, CMSG_DATA(header), count * sizeof(int));
    return true;
}
