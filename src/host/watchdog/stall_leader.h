/* stall_leader: decides, on the first host, whether a job of several hosts has stalled. It lasts as
 * long as the peer group, since the leader's own script may end first. On the loop's thread.
 *
 * Each host's watchdog sends its signs of life through a follower (stall_follower.h). When none has
 * come for the limit, the stall leader has all hosts look again, gathers their stacks and
 * declares. */
#pragma once

#include "host/watchdog/watchdog.h"

/* The topics, from a host to the stall leader and then the other way. Ages are in ms. */
#define STALL_LEADER_STATE "stall.state"   /* {State, AfterMs, WarnMs, Ends, Completed} */
#define STALL_LEADER_SIGNS "stall.signs"   /* {ProgressAge?, ActiveAge?, RepeatedAge?, PaceMs} */
#define STALL_LEADER_LOOKED "stall.looked" /* {Round, Spinning, Notes} */
#define STALL_LEADER_SURVEYED "stall.surveyed" /* {Round, Finisher, Empty, Report} */
#define STALL_LEADER_PUZZLED "stall.puzzled"   /* {}: this host has seen only an effect */

#define STALL_LEADER_MESSAGES "stall.news"   /* {ProgressAge, WallMs, PaceMs} */
#define STALL_LEADER_LOOK "stall.look"       /* {Round} */
#define STALL_LEADER_SURVEY "stall.survey"   /* {Round} */
#define STALL_LEADER_VERDICT "stall.verdict" /* the report, with only its first group */

enum stall_leader_state {
    STALL_LEADER_UNSTARTED,
    STALL_LEADER_PREPARING, /* as with pip: the host's watchdog judges that alone */
    STALL_LEADER_RUNNING,
    STALL_LEADER_ENDING,
    STALL_LEADER_ENDED,
};

struct stall_leader;

/* Call it just after peer_group_start. Returns NULL on any host but the leader, or without a peer
 * group. `on_stall`, which may be NULL, is as in watchdog_options, and takes the place of all
 * hosts' own. */
struct stall_leader *stall_leader_new(struct loop *loop, struct peer_group *peers,
                                      watchdog_callback *on_stall, void *arg);

/* Before the peer group. Accepts NULL. */
void stall_leader_free(struct stall_leader *leader);

/* As watchdog_stacks, for all hosts. The report is NULL if no script is running. */
void stall_leader_stacks(struct stall_leader *leader, watchdog_callback *callback, void *arg);
