/* gate: one request's way from its headers to its service, which it reaches only if it is signed.
 */
#pragma once

#include "aws/digest.h"
#include "server/core/auth.h"

struct gate {
    struct exchange exchange;
    const struct service *service;
    struct auth auth;
    char *secret_key;
    struct digest body_hash;
    bool hashing;
    bool begun; /* the service must be released */
};

/* `target` is the path and query, as on the wire. */
struct gate *gate_new(const struct server_config *config, const char *target);
void gate_free(struct gate *gate);

/* In this order, after the method and headers are set. Once there is a reply they do nothing. */
void gate_begin(struct gate *gate);
void gate_receive(struct gate *gate, const char *data, size_t len);
void gate_answer(struct gate *gate);
