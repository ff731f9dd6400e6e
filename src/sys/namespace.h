/* namespace: gives a process a private view of the file system and network, without root. Nothing
 * of it shows on the host. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

struct namespace_bind {
    char *source; /* a folder or a file, as the host names it */
    char *target; /* absolute; need not exist */
    bool read_only;
};

struct namespace_view {
    VEC(struct namespace_bind) binds; /* applied in order */
    char *scratch;                    /* a host folder, for stand-ins (see namespace_enter) */
    char *hostname;                   /* NULL keeps the host's */
    bool isolated;                    /* a network of its own, with only loopback */
};

void namespace_view_bind(struct namespace_view *view, const char *source, const char *target,
                         bool read_only);
void namespace_view_done(struct namespace_view *view);

/* An empty folder or file, with the folders on the way. */
bool namespace_make_mount_point(const char *path, bool folder, struct error *err);

/* Whether this process may mount, and join any namespace, without making a user namespace. */
bool namespace_is_administrator(void);

/* Gives this process, which must have one thread, mounts of its own that the host does not see. */
bool namespace_leave_host(struct error *err);

/* Moves this process, which must have one thread, into the view. Ids stay as they are.
 *
 * A target that does not exist cannot be made on the host. Its nearest existing folder is covered
 * by a stand-in below `scratch`, with all its entries bound back in. What is later created directly
 * in such a folder lands in the stand-in. */
bool namespace_enter(const struct namespace_view *view, struct error *err);

/* Moves this process, which must have one thread, into the view that `pid` has entered, if any. */
bool namespace_join(pid_t pid, struct error *err);
