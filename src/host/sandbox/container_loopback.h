/* container_loopback: lets a container that has a loopback of its own reach this machine's.
 *
 * Under rootless Docker the "host" network is the engine's, where 127.0.0.1 does not lead to a
 * local store or to `spotter serve`. The first process then listens on the ports that the job's
 * variables name and hands those sockets to the proxy, which relays each connection. */
#pragma once

#include <stdint.h>

#include "base/strv.h"

enum { CONTAINER_LOOPBACK_MAX_PORTS = 16 };

/* Adds the ports of the URLs on 127.0.0.1 or localhost among the values of `env`. Pure. */
void container_loopback_ports(const struct strv *env, struct strv *out);

/* A number that tells this process's network namespace from others; 0 if it is not known. */
int64_t container_loopback_network(void);

/* From inside. Returns the listening socket, or -1. */
int container_loopback_listen(const char *port);
