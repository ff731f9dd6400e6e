/* fuse_mount: mounts FUSE file systems in a job's own mount namespace, for a server outside it.
 *
 * The kernel wants /dev/fuse opened in the user namespace that mounts, so the job's side does both,
 * and hands the device to the server over a socket. No such mount shows on the host, and it ends
 * with its namespace, so no kill can leave one behind. Only the server keeps the device open, so
 * its death fails every read at once. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct fuse_mount {
    int device; /* does not block */
    uid_t user; /* who mounted, as the job's user namespace counts */
    gid_t group;
};

/* For each socket NAME in the folder `sockets`, mounts a read-only file system on `parent`/NAME
 * and sends it there. With a `pid`, this process, which must have one thread, first moves into the
 * namespaces of that one. */
bool fuse_mount_all(const char *sockets, const char *parent, pid_t pid, struct error *err);

/* Takes one from a listening socket that is readable. */
bool fuse_mount_accept(int listener, struct fuse_mount *ret_mount, struct error *err);

/* Tries a mount in a new namespace. This process must have one thread, and is then of no more
 * use. */
bool fuse_mount_probe(struct error *err);
