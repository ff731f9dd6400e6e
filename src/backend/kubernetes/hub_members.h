/* hub_members: keeps the hub's links to the pods, and takes in their reports (hub_protocol.h).
 *
 * A host may have several pods at once, since Kubernetes replaces one that is still saving, or only
 * cut off. Its files belong to the pod that has started the last attempt. */
#pragma once

#include "backend/core/backend_cluster.h"
#include "net/link.h"

struct member {
    struct hub_members *members;
    struct link *link;
    json_t *report; /* the last, without its pieces; NULL before the first */
    size_t host;
    int attempt;
    bool is_ready;
    int64_t heard_ms;
};

struct hub_members {
    const struct hub_options *options;
    int started;     /* the last attempt; the owner keeps it up to date */
    bool has_pieces; /* some have come; the owner clears it */
    /* A pod has come or gone, or is ready. `member` is one that has just come, or else NULL. */
    void (*on_change)(struct member *member, void *arg);
    void *arg;

    struct link_listener *listener;
    VEC(struct member *) all; /* the oldest first */
};

/* Its first fields are set, and the rest is zeros. */
bool hub_members_listen(struct hub_members *members, struct loop *loop, struct error *err);
void hub_members_done(struct hub_members *members);

/* Drops those that have been silent for the job's limit. */
void hub_members_expire(struct hub_members *members, int64_t now_ms);

/* Whether it has started the last attempt. */
bool member_is_present(const struct member *member);
bool member_is_leaving(const struct member *member);
const char *member_says(const struct member *member, const char *key); /* never NULL */

/* Takes the reference to `message`, which may be NULL. */
void member_send(const struct member *member, const char *type, json_t *message);

/* Tells it to start the attempt after the last. `start` is that message, as all pods get it. */
void member_start(struct member *member, int attempt, json_t *start);
