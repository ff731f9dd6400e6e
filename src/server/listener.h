/* listener: serves HTTP on one port, with libmicrohttpd and a thread for each connection. */
#pragma once

#include "server/core/server_config.h"
#include "server/slow_clients.h"

struct listener;

/* Binds "ADDRESS:PORT". Port 0 takes a free one. Connections wait until listener_start. */
bool listener_open(const char *address, struct listener **ret_listener, struct error *err);

/* How a client on this machine reaches it. */
char *listener_url(const struct listener *listener);
bool listener_is_loopback(const struct listener *listener);

bool listener_start(struct listener *listener, const struct server_config *config,
                    struct error *err);

/* Call it every SLOW_CLIENTS_TICK_MS. */
void listener_tick(struct listener *listener);

/* Waits for the requests that are being answered. */
void listener_free(struct listener *listener);
DEFINE_FREEP(struct listener, listener_free)
