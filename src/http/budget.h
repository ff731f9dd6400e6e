/* budget: decides which of a process's requests may have a connection. Pure.
 *
 * A request costs one unit for each 64 KiB that it moves, up to a limit. So the units that let
 * hundreds of tiny requests hide a round trip let only a few large ones compete for the link. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/progress.h"

enum {
    BUDGET_UNIT_BYTES = 64 << 10,
    BUDGET_UNITS = 256,
    BUDGET_STREAM_UNITS = 16, /* the most that one request costs */

    /* These connections come on top, whatever is under way. */
    BUDGET_URGENT_RESERVE = 32,
    BUDGET_FLOW_RESERVE = 16,
};

enum budget_lane {
    BUDGET_WAIT,
    BUDGET_SHARED,
    BUDGET_URGENT, /* for a blocked read */
    BUDGET_FLOW,   /* for a flow that has no other request under way, so that none is starved */
};

struct budget_claim {
    const void *flow; /* the same for the requests of one piece of work */
    uint64_t host;    /* the same for the requests to one server */
    enum priority priority;
    int units;

    /* Of a request that is under way. */
    enum budget_lane lane;
    bool is_paused; /* it waits for its own source or sink */
    bool is_silent; /* nothing has moved for a while */
};

int budget_units(int64_t bytes);

/* The connections that requests may share in a process with this limit on its descriptors. */
int budget_connections(uint64_t descriptor_limit);

/* How `claim` may start beside those that are `running`. Ask for the highest priority first. */
enum budget_lane budget_admit(const struct budget_claim *claim,
                              const struct budget_claim *const *running, size_t count,
                              int connections);

/* If so, budget_admit gives both the same answer. */
bool budget_is_same_flow(const struct budget_claim *a, const struct budget_claim *b);
