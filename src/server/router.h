/* router: takes each request to its service, and only if it is signed. */
#pragma once

#include "aws/digest.h"
#include "server/core/presigned.h"

struct router {
    struct exchange exchange;
    const struct service *service;
    struct auth auth;
    struct presigned url;
    char *secret_key;
    struct digest body_hash;
    bool hashing;
    bool begun; /* the service must be released */
};

/* `target` is the path and query, as on the wire. */
struct router *router_new(const struct server_config *config, const char *target);
void router_free(struct router *router);

/* In this order, after the method and headers are set. Once there is a reply they do nothing. */
void router_begin(struct router *router);
void router_receive(struct router *router, const char *data, size_t len);
void router_answer(struct router *router);
