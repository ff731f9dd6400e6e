/* council: the leader's judgment of whether a job of several hosts has stalled. It lasts as long
 * as the crew, since the leader's own script may end first. On the loop's thread.
 *
 * Each host's watch sends its signs of life through a delegate (watch_delegate.h). When none has
 * come for the limit, the council has all hosts look again, gathers their stacks and declares. */
#pragma once

#include "host/watchdog/watchdog.h"

/* The topics, from a host to the council and then the other way. Ages are in ms. */
#define COUNCIL_STATE "stall.state"       /* {State, AfterMs, WarnMs, Ends, Completed} */
#define COUNCIL_SIGNS "stall.signs"       /* {ProgressAge?, ActiveAge?} */
#define COUNCIL_LOOKED "stall.looked"     /* {Round, Spinning, Notes} */
#define COUNCIL_SURVEYED "stall.surveyed" /* {Round, Finisher, Empty, Report} */
#define COUNCIL_PUZZLED "stall.puzzled"   /* {}: this host has seen only an effect */

#define COUNCIL_NEWS "stall.news"       /* {ProgressAge, WallMs} */
#define COUNCIL_LOOK "stall.look"       /* {Round} */
#define COUNCIL_SURVEY "stall.survey"   /* {Round} */
#define COUNCIL_VERDICT "stall.verdict" /* the report, with only its first group */

enum council_state {
    COUNCIL_UNSTARTED,
    COUNCIL_PREPARING, /* as with pip: the host's watch judges that alone */
    COUNCIL_RUNNING,
    COUNCIL_ENDING,
    COUNCIL_ENDED,
};

struct council;

/* Call it just after crew_start. Returns NULL on any host but the leader, or without a crew.
 * `on_stall`, which may be NULL, is as in watch_options, and takes the place of all hosts' own. */
struct council *council_new(struct loop *loop, struct crew *crew, watch_callback *on_stall,
                            void *arg);

/* Before the crew. Accepts NULL. */
void council_free(struct council *council);

/* As watch_stacks, for all hosts. The report is NULL if no script is running. */
void council_stacks(struct council *council, watch_callback *callback, void *arg);
