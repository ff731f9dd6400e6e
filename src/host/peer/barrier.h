/* rollcall: each host of a crew answers once, and the leader may then tell all a result. */
#pragma once

#include "host/peer/peer_group.h"

struct rollcall;

/* Every host makes it before its loop runs, and frees it before the crew. */
struct rollcall *rollcall_new(struct crew *crew, const char *topic);
void rollcall_free(struct rollcall *call);

/* These take the reference. Only the leader closes. */
void rollcall_answer(struct rollcall *call, json_t *answer);
void rollcall_close(struct rollcall *call, json_t *result);

/* On the leader: whether a host of that presence has yet to answer. */
bool rollcall_lacks(const struct rollcall *call, enum crew_presence presence);

/* On the leader: by host, and null for one that has not answered. */
const json_t *rollcall_answers(const struct rollcall *call);

/* NULL until the leader has closed it. */
const json_t *rollcall_result(const struct rollcall *call);
