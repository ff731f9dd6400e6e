/* slow_clients: hangs up on clients that keep a connection by trickling bytes, or by reading an
 * answer that slowly. The HTTP library notices only complete silence. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/vec.h"

/* In so many ticks of waiting for it, a client must move this much, or begin or end a request. */
enum { SLOW_CLIENTS_TICK_MS = 2000, SLOW_CLIENTS_TICKS = 30, SLOW_CLIENTS_BYTES = 16 * 1024 };

struct slow_clients_client;

struct slow_clients {
    pthread_mutex_t lock; /* guards all but a client's atomic fields */
    VEC(struct slow_clients_client *) clients;
};

void slow_clients_init(struct slow_clients *patience);
void slow_clients_done(struct slow_clients *patience);

/* `fd` is a TCP connection, which must stay open until the client is removed. */
struct slow_clients_client *slow_clients_add(struct slow_clients *patience, int fd);
void slow_clients_remove(struct slow_clients *patience, struct slow_clients_client *client);

/* A request has begun or ended. */
void slow_clients_renew(struct slow_clients_client *client);

/* Time in which the server is at work for a client does not count against it. */
void slow_clients_set_serving(struct slow_clients_client *client, bool serving);

/* Call it every SLOW_CLIENTS_TICK_MS. */
void slow_clients_tick(struct slow_clients *patience);
