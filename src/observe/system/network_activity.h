/* network_activity: counts the bytes that processes have moved over the network. /proc/PID/io
 * leaves out what goes through send and recv, so a download into memory shows nowhere else. */
#pragma once

#include "base/map.h"
#include "sys/proctree.h"

/* All zeros to begin with. */
struct network_activity {
    struct map totals; /* int64_t, by the name of a socket or of a network namespace */
};

void network_activity_done(struct network_activity *traffic);

/* The bytes since the last call: on the processes' TCP sockets, or, for processes in another
 * network namespace, on its interfaces. What they send to each other is left out. */
int64_t network_activity_sample(struct network_activity *traffic, const struct proctree *tree);
