#include "observe/system/network_activity.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/str.h"
#include "sys/procfs.h"

/* Columns of /proc/net/dev, counted from the interface's name. */
enum { DEV_RECEIVED = 1, DEV_SENT = 9 };

static int64_t *add_total(struct map *totals, const char *name)
{
    if (!map_has(totals, name)) {
        map_put(totals, name, xcalloc(1, sizeof(int64_t)));
    }
    return map_get(totals, name);
}

static void add_sockets(struct map *totals, pid_t pid)
{
    SCOPED(strv_done) struct strv fds = {0};
    procfs_list(pid, "fd", &fds);
    VEC_EACH(fd, &fds) {
        SCOPED(freep) char *file = xasprintf("fd/%s", *fd);
        SCOPED(freep) char *target = procfs_link(pid, file);
        if (target && str_starts(target, "socket:")) {
            add_total(totals, target);
        }
    }
}

static int64_t interface_bytes(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, procfs_read(pid, "net/dev", &text), "\n");
    int64_t bytes = 0;
    VEC_EACH(line, &lines) {
        SCOPED(strv_done) struct strv columns = {0};
        strv_split(&columns, *line, ": ");
        if (columns.len > DEV_SENT && !str_eq(columns.items[0], "lo")) {
            bytes += strtoll(columns.items[DEV_RECEIVED], NULL, 10) +
                     strtoll(columns.items[DEV_SENT], NULL, 10);
        }
    }
    return bytes;
}

struct census {
    struct map totals;
    struct map ends; /* the totals of the connections, by their two addresses */
};

static char *name_end(const struct inet_diag_msg *socket, bool near)
{
    const struct inet_diag_sockid *id = &socket->id;
    size_t last = socket->idiag_family == AF_INET ? 0 : 3; /* the two ends' families may differ */
    uint32_t addresses[] = {id->idiag_dst[last], id->idiag_src[last]};
    uint16_t ports[] = {id->idiag_dport, id->idiag_sport};
    return xasprintf("%x:%x %x:%x", addresses[near], ports[near], addresses[!near], ports[!near]);
}

/* Between the job's own processes, polling makes steady traffic, and real work shows as CPU use. */
static void drop_if_internal(struct census *census, const struct inet_diag_msg *socket,
                             int64_t *total)
{
    SCOPED(freep) char *near = name_end(socket, true);
    SCOPED(freep) char *far = name_end(socket, false);
    int64_t *other = map_get(&census->ends, far);
    if (other) {
        *other = *total = 0;
    }
    map_put(&census->ends, near, total);
}

static void note_socket(struct census *census, const struct nlmsghdr *message)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(message);
    SCOPED(freep) char *name = xasprintf("socket:[%u]", socket->idiag_inode);
    int64_t *total = map_get(&census->totals, name);
    size_t at = NLMSG_SPACE(sizeof(*socket));
    while (total && at + sizeof(struct rtattr) <= message->nlmsg_len) {
        const struct rtattr *item = (const void *)((const char *)message + at);
        if (item->rta_type == INET_DIAG_INFO) {
            struct tcp_info info = {0}; /* an older kernel's is shorter */
            memcpy(&info, RTA_DATA(item), MIN(sizeof(info), item->rta_len - sizeof(*item)));
            *total = (int64_t)(info.tcpi_bytes_received + info.tcpi_bytes_acked);
            drop_if_internal(census, socket, total);
        }
        at += RTA_ALIGN(MAX(item->rta_len, sizeof(*item)));
    }
}

static void ask_kernel(struct census *census, uint8_t family)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
        {family, IPPROTO_TCP, .idiag_ext = 1 << (INET_DIAG_INFO - 1), .idiag_states = ~0U},
    };
    SCOPED(fd_close) int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0) {
        return;
    }
    /* The kernel writes each part of the answer as the one before is read. */
    _Alignas(struct nlmsghdr) char part[32 * 1024];
    for (ssize_t len; (len = recv(fd, part, sizeof(part), MSG_DONTWAIT)) > 0;) {
        for (struct nlmsghdr *m = (void *)part; NLMSG_OK(m, len); m = NLMSG_NEXT(m, len)) {
            if (m->nlmsg_type == SOCK_DIAG_BY_FAMILY) {
                note_socket(census, m);
            }
        }
    }
}

int64_t network_activity_sample(struct network_activity *traffic, const struct proctree *tree)
{
    struct census census = {0};
    SCOPED(freep) char *ours = procfs_link(getpid(), "ns/net");
    VEC_EACH(node, &tree->nodes) {
        SCOPED(freep) char *theirs = procfs_link(node->pid, "ns/net");
        if (!theirs || str_eq(theirs, ours)) {
            add_sockets(&census.totals, node->pid);
        } else if (!map_has(&census.totals, theirs)) {
            *add_total(&census.totals, theirs) = interface_bytes(node->pid);
        }
    }
    if (census.totals.len > 0) {
        ask_kernel(&census, AF_INET);
        ask_kernel(&census, AF_INET6);
    }
    int64_t bytes = 0;
    MAP_EACH(entry, &census.totals) {
        const int64_t *before = map_get(&traffic->totals, entry->key);
        bytes += MAX(*(int64_t *)entry->value - (before ? *before : 0), 0);
    }
    network_activity_done(traffic);
    traffic->totals = census.totals;
    map_done(&census.ends);
    return bytes;
}

void network_activity_done(struct network_activity *traffic)
{
    map_done_with(&traffic->totals, free);
}
