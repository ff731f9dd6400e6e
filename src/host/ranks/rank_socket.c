#include "host/ranks/rank_socket.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fs.h"
#include "sys/procfs.h"

/* An abstract name. Containers that share a network have the same pids, in other namespaces. */
static struct sockaddr_un address_of(pid_t launcher_supervisor)
{
    struct stat space = {0};
    stat("/proc/self/ns/pid", &space);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "spotter-ranks-%llu-%d",
             (unsigned long long)space.st_ino, launcher_supervisor);
    return address;
}

/* The pid at the other end, or 0 if that is another user's. */
static pid_t peer_of(int link)
{
    struct ucred peer;
    bool known = getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0;
    return known && peer.uid == geteuid() ? peer.pid : 0;
}

bool rank_socket_listen(int *ret_listener, struct error *err)
{
    const struct sockaddr_un address = address_of(getpid());
    SCOPED(fd_close) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0) {
        return error_errno(err, errno, "create a socket for the ranks");
    }
    *ret_listener = TAKE_FD(fd);
    return true;
}

bool rank_socket_accept(int listener, int *ret_link, pid_t *ret_rank_supervisor)
{
    SCOPED(fd_close) int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    pid_t rank_supervisor = link < 0 ? 0 : peer_of(link);
    if (rank_supervisor == 0) {
        return false;
    }
    *ret_rank_supervisor = rank_supervisor;
    *ret_link = TAKE_FD(link);
    return true;
}

static pid_t parent_of(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    return (pid_t)procfs_number(procfs_read(pid, "status", &text), "\nPPid:");
}

bool rank_socket_call(int *ret_link, pid_t *ret_launcher_supervisor, struct error *err)
{
    for (pid_t pid = getppid(); pid > 0; pid = parent_of(pid)) {
        const struct sockaddr_un address = address_of(pid);
        SCOPED(fd_close) int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if (link >= 0 && connect(link, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
            peer_of(link) == pid) {
            *ret_launcher_supervisor = pid;
            *ret_link = TAKE_FD(link);
            return true;
        }
    }
    return error_set(err, ERROR_NOT_FOUND, "the job has ended on this host, or never ran here");
}

void rank_socket_send(int link, const struct rank_message *message, const void *payload, size_t len)
{
    size_t sent = 0;
    do {
        size_t count = MIN(len - sent, (size_t)RANK_PAYLOAD_BYTES);
        struct iovec parts[] = {{(void *)message, sizeof(*message)},
                                {count ? (char *)payload + sent : NULL, count}};
        const struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts)};
        TEMP_FAILURE_RETRY(sendmsg(link, &packet, MSG_NOSIGNAL));
        sent += count;
    } while (sent < len);
}

bool rank_socket_receive(int link, struct rank_packet *ret_packet, size_t *ret_len)
{
    ssize_t len = TEMP_FAILURE_RETRY(recv(link, ret_packet, sizeof(*ret_packet), 0));
    if (len < (ssize_t)sizeof(ret_packet->message)) {
        return false;
    }
    *ret_len = (size_t)len - sizeof(ret_packet->message);
    return true;
}
