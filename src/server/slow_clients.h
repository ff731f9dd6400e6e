/* patience: hangs up on clients that keep a connection by trickling bytes, or by reading an answer
 * that slowly. The HTTP library notices only complete silence. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/vec.h"

/* In so many ticks of waiting for it, a client must move this much, or begin or end a request. */
enum { PATIENCE_TICK_MS = 2000, PATIENCE_TICKS = 30, PATIENCE_BYTES = 16 * 1024 };

struct patience_client;

struct patience {
    pthread_mutex_t lock; /* guards all but a client's atomic fields */
    VEC(struct patience_client *) clients;
};

void patience_init(struct patience *patience);
void patience_done(struct patience *patience);

/* `fd` is a TCP connection, which must stay open until the client is removed. */
struct patience_client *patience_add(struct patience *patience, int fd);
void patience_remove(struct patience *patience, struct patience_client *client);

/* A request has begun or ended. */
void patience_renew(struct patience_client *client);

/* Time in which the server is at work for a client does not count against it. */
void patience_set_serving(struct patience_client *client, bool serving);

/* Call it every PATIENCE_TICK_MS. */
void patience_tick(struct patience *patience);
