/* agent_barriers: makes the agents of one attempt wait for each other, before the script and after
 * the uploads. For a job on one host the handle is NULL, and every call returns at once. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/peer/peer_group.h"

struct agent_barriers;

struct agent_barriers_options {
    void (*on_alarm)(const struct peer_alarm *alarm, void *arg);
    bool (*is_ending)(void *arg); /* asked after each alarm, and after each loop_quit */
    void *arg;
};

bool agent_barriers_join(struct loop *loop, const struct attempt *attempt,
                         const struct agent_barriers_options *options,
                         struct agent_barriers **ret_barriers, struct error *err);
void agent_barriers_leave(struct agent_barriers *barriers);

struct peer_group *agent_barriers_peers(const struct agent_barriers *barriers);

/* As peer_group_raise. */
void agent_barriers_raise(struct agent_barriers *barriers, enum peer_cause cause, int64_t span_ms);

/* Runs the loop until every host has its inputs and checkpoints, or this one is ending. So all
 * restore the same commit, and no script times out on a host that is still downloading. */
void agent_barriers_await_start(struct agent_barriers *barriers);

/* Says that this host is done. The leader then runs the loop until the others are, or are gone,
 * and adds the names of those whose share of the model is stored. */
void agent_barriers_await_end(struct agent_barriers *barriers, bool share_stored,
                              struct strv *sharers);
