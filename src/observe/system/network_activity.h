/* network_activity: counts the bytes that processes have moved over the network. /proc/PID/io
 * leaves out what goes through send and recv, so a download into memory shows nowhere else. */
#pragma once

#include "base/map.h"
#include "sys/proctree.h"

struct network_bytes {
    int64_t received;
    int64_t sent;
};

/* All zeros to begin with. */
struct network_activity {
    struct map totals;  /* by the name of a socket or of a network namespace */
    struct map changes; /* by pid */
};

void network_activity_done(struct network_activity *traffic);

/* Counts the bytes since the last call: on the processes' TCP sockets, or, for processes in another
 * network namespace, on its interfaces. What they send to each other is left out. */
void network_activity_sample(struct network_activity *traffic, const struct proctree *tree);

/* One process's share of those. What several processes hold counts for the first of them. */
struct network_bytes network_activity_of(const struct network_activity *traffic, pid_t pid);
