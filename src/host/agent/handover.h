/* handover: lets the keeper start the next attempt while this agent is still storing its results.
 * predecessor.h is the other side. */
#pragma once

#include "formats/logfile.h"
#include "host/agent/event_writer.h"
#include "host/attempt/attempt.h"
#include "sys/loop.h"

/* All zeros until it is prepared. */
struct handover {
    const struct attempt *attempt;
    struct event_writer *events;
    struct outcome outcome; /* the script's */
    int wake;               /* an eventfd */
    struct loop_source *source;
    struct logfile_writer *late_log;
};

/* `attempt` and `events` must outlive it. */
void handover_prepare(struct handover *handover, struct loop *loop, const struct attempt *attempt,
                      struct event_writer *events, const struct outcome *outcome);
void handover_done(struct handover *handover);

/* Any thread may call this. If it fails, the next attempt only starts later. */
void handover_release(const struct handover *handover);
