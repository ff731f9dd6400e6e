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

struct total {
    pid_t pid;
    struct network_bytes bytes;
};

static struct network_bytes *add_total(struct map *totals, const char *name, pid_t pid)
{
    struct total *total = map_get(totals, name);
    if (!total) {
        total = xmalloc(sizeof(*total));
        *total = (struct total){.pid = pid};
        map_put(totals, name, total);
    }
    return &total->bytes;
}

static void add_sockets(struct map *totals, pid_t pid)
{
    SCOPED(strv_done) struct strv fds = {0};
    procfs_list(pid, "fd", &fds);
    VEC_EACH(fd, &fds) {
        SCOPED(freep) char *file = xasprintf("fd/%s", *fd);
        SCOPED(freep) char *target = procfs_link(pid, file);
        if (target && str_starts(target, "socket:")) {
            add_total(totals, target, pid);
        }
    }
}

static struct network_bytes interface_bytes(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, procfs_read(pid, "net/dev", &text), "\n");
    struct network_bytes bytes = {0};
    VEC_EACH(line, &lines) {
        SCOPED(strv_done) struct strv columns = {0};
        strv_split(&columns, *line, ": ");
        if (columns.len > DEV_SENT && !str_eq(columns.items[0], "lo")) {
            bytes.received += strtoll(columns.items[DEV_RECEIVED], NULL, 10);
            bytes.sent += strtoll(columns.items[DEV_SENT], NULL, 10);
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
                             struct network_bytes *total)
{
    SCOPED(freep) char *near = name_end(socket, true);
    SCOPED(freep) char *far = name_end(socket, false);
    struct network_bytes *other = map_get(&census->ends, far);
    if (other) {
        *other = *total = (struct network_bytes){0};
    }
    map_put(&census->ends, near, total);
}

static void note_socket(struct census *census, const struct nlmsghdr *message)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(message);
    SCOPED(freep) char *name = xasprintf("socket:[%u]", socket->idiag_inode);
    struct total *total = map_get(&census->totals, name);
    size_t at = NLMSG_SPACE(sizeof(*socket));
    while (total && at + sizeof(struct rtattr) <= message->nlmsg_len) {
        const struct rtattr *item = (const void *)((const char *)message + at);
        if (item->rta_type == INET_DIAG_INFO) {
            struct tcp_info info = {0}; /* an older kernel's is shorter */
            memcpy(&info, RTA_DATA(item), MIN(sizeof(info), item->rta_len - sizeof(*item)));
            total->bytes = (struct network_bytes){(int64_t)info.tcpi_bytes_received,
                                                  (int64_t)info.tcpi_bytes_acked};
            drop_if_internal(census, socket, &total->bytes);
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

void network_activity_sample(struct network_activity *traffic, const struct proctree *tree)
{
    struct census census = {0};
    SCOPED(freep) char *ours = procfs_link(getpid(), "ns/net");
    VEC_EACH(node, &tree->nodes) {
        SCOPED(freep) char *theirs = procfs_link(node->pid, "ns/net");
        if (!theirs || str_eq(theirs, ours)) {
            add_sockets(&census.totals, node->pid);
        } else if (!map_has(&census.totals, theirs)) {
            *add_total(&census.totals, theirs, node->pid) = interface_bytes(node->pid);
        }
    }
    if (census.totals.len > 0) {
        ask_kernel(&census, AF_INET);
        ask_kernel(&census, AF_INET6);
    }
    struct map changes = {0};
    MAP_EACH(entry, &census.totals) {
        const struct total *now = entry->value;
        const struct total *before = map_get(&traffic->totals, entry->key) ?: &(struct total){0};
        SCOPED(freep) char *key = xasprintf("%d", now->pid);
        struct network_bytes *change = add_total(&changes, key, now->pid);
        change->received += MAX(now->bytes.received - before->bytes.received, 0);
        change->sent += MAX(now->bytes.sent - before->bytes.sent, 0);
    }
    network_activity_done(traffic);
    *traffic = (struct network_activity){census.totals, changes};
    map_done(&census.ends);
}

struct network_bytes network_activity_of(const struct network_activity *traffic, pid_t pid)
{
    SCOPED(freep) char *key = xasprintf("%d", pid);
    const struct total *change = map_get(&traffic->changes, key);
    return change ? change->bytes : (struct network_bytes){0};
}

void network_activity_done(struct network_activity *traffic)
{
    map_done_with(&traffic->totals, free);
    map_done_with(&traffic->changes, free);
}
