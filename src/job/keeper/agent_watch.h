/* agent_watch: notices, for the keeper, that an agent has frozen, and says so in the job's state.
 * A running agent touches its event file every few seconds. Only changes of that time are used, so
 * the hosts' clocks may differ. */
#pragma once

#include "job/status/event_reader.h"

/* All zeros to begin with, and for each attempt. */
struct agent_watch {
    struct agent_pulse {
        struct timespec touched;
        int64_t seen_ms; /* when that last changed; 0 until the agent has spoken */
    } * hosts;
    int64_t looked_ms;
    char *message; /* the job's own status message, while ours stands in its place */
};

void agent_watch_done(struct agent_watch *watch);

/* Call it at each tick; it works less often. Returns whether the state has changed. */
bool agent_watch_look(struct agent_watch *watch, const struct event_reader *events, int64_t now_ms);

/* As of the last look; 0 for an agent that has not started, or has ended. */
int64_t agent_watch_silence_ms(const struct agent_watch *watch, size_t host);
