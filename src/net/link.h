/* link: carries JSON messages over TCP between two processes of one job, on the loop's thread.
 *
 * Each side proves that it knows the secret, which never crosses the wire, and every message is
 * signed. Nothing is encrypted. A peer that has not proved itself within LINK_GREETING_MS is
 * dropped, and the owner of a listener never hears of it. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/units.h"
#include "sys/loop.h"

#define LINK_GREETING_MS (10 * SECOND_MS)
#define LINK_MESSAGE_MAX_BYTES (8 * MIB)

struct link;
struct link_listener;

/* Never called from inside another link_ function. Each may free the link. */
struct link_handlers {
    void (*on_open)(struct link *link, void *arg); /* both sides are proved; may be NULL */
    void (*on_message)(struct link *link, const json_t *message, void *arg);
    /* The last call; the link must then be freed. `why->kind` is ERROR_DENIED for a wrong secret.
     */
    void (*on_close)(struct link *link, const struct error *why, void *arg);
};

struct link_options {
    const char *secret;
    const char *purpose; /* both sides must give the same: "peer group" */
    const struct link_handlers *handlers;
    void *arg;
};

/* One try. `host` is an IPv4 address, or a name, whose lookup blocks. A failure comes as on_close.
 */
struct link *link_dial(struct loop *loop, const char *host, int port,
                       const struct link_options *options);

/* `address` is numeric, or NULL for all. Each link becomes the caller's at its on_open. */
bool link_listen(struct loop *loop, const char *address, int port,
                 const struct link_options *options, struct link_listener **ret_listener,
                 struct error *err);
void link_listener_free(struct link_listener *listener);

/* Replaces the `arg` of this link's handlers. */
void link_set_arg(struct link *link, void *arg);

/* Queues the message, also before on_open. Never blocks; too long a queue closes the link. */
void link_send(struct link *link, const json_t *message);

/* Accepts NULL. Free links and listeners before their loop. */
void link_free(struct link *link);
