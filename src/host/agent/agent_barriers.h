/* team: the points at which the agents of one attempt wait for each other.
 * For a job on one host the team is NULL, and every call returns at once. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/peer/peer_group.h"

struct team;

struct team_options {
    void (*on_alarm)(const struct crew_alarm *alarm, void *arg);
    bool (*is_ending)(void *arg); /* asked after each alarm, and after each loop_quit */
    void *arg;
};

bool team_join(struct loop *loop, const struct attempt *attempt, const struct team_options *options,
               struct team **ret_team, struct error *err);
void team_leave(struct team *team);

struct crew *team_crew(const struct team *team);

/* As crew_raise. */
void team_raise(struct team *team, enum crew_cause cause, int64_t span_ms);

/* Runs the loop until every host has its inputs and checkpoints, or this one is ending. So all
 * restore the same commit, and no script times out on a host that is still downloading. */
void team_await_start(struct team *team);

/* Says that this host is done. The leader then runs the loop until the others are, or are gone,
 * and adds the names of those whose share of the model is stored. */
void team_await_end(struct team *team, bool share_stored, struct strv *sharers);
