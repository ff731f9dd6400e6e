/* barrier: lets each host of a peer group answer once, and the leader then tell all of them a
 * result. */
#pragma once

#include "host/peer/peer_group.h"

struct barrier;

/* Every host makes it before its loop runs, and frees it before the peer group. */
struct barrier *barrier_new(struct peer_group *peers, const char *topic);
void barrier_free(struct barrier *call);

/* These take the reference. Only the leader closes. */
void barrier_answer(struct barrier *call, json_t *answer);
void barrier_close(struct barrier *call, json_t *result);

/* On the leader: whether a host of that presence has yet to answer. */
bool barrier_lacks(const struct barrier *call, enum peer_presence presence);

/* On the leader: by host, and null for one that has not answered. */
const json_t *barrier_answers(const struct barrier *call);

/* NULL until the leader has closed it. */
const json_t *barrier_result(const struct barrier *call);
