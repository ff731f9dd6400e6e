/* port_relay: passes a listener's connections on to a port of this process's loopback. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

/* False if the text is no port. */
bool port_relay_address(const char *port, struct sockaddr_in *ret_address);

/* It takes the listener, and runs on threads of its own until the process ends. */
void port_relay_start(int listener, const char *port);
