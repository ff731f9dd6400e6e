#include "http/budget.h"

#include "base/macro.h"

/* A request takes a socket, a file and its folder, and most descriptors are left to others. */
enum { DESCRIPTORS_PER_CONNECTION = 8, FEWEST_CONNECTIONS = 4 };

/* What is under way, as far as it stands in the way of one request. */
struct tally {
    int units;
    int in_lane[BUDGET_FLOW + 1];
    bool has_flow;
};

int budget_units(int64_t bytes)
{
    return (int)MIN((MAX(bytes, 1) - 1) / BUDGET_UNIT_BYTES + 1, BUDGET_STREAM_UNITS);
}

int budget_connections(uint64_t descriptor_limit)
{
    uint64_t allowed = descriptor_limit / DESCRIPTORS_PER_CONNECTION;
    return (int)MIN(MAX(allowed, FEWEST_CONNECTIONS), BUDGET_UNITS);
}

/* All background work counts as one flow, so that it cannot fill the reserve. */
bool budget_is_same_flow(const struct budget_claim *a, const struct budget_claim *b)
{
    return a->host == b->host && a->priority == b->priority &&
           (a->flow == b->flow || a->priority == PRIORITY_BACKGROUND);
}

/* A dead server holds up only its own requests. A slow source or sink holds up only its own flow
 * and lower priorities, and one that is stuck, perhaps in a request of its own, holds up nobody. */
static bool gives_way(const struct budget_claim *running, const struct budget_claim *claim)
{
    if (running->is_silent) {
        return running->is_paused || running->host != claim->host;
    }
    return running->is_paused && claim->priority >= running->priority &&
           !budget_is_same_flow(running, claim);
}

static struct tally tally_for(const struct budget_claim *claim,
                              const struct budget_claim *const *running, size_t count)
{
    struct tally tally = {0};
    for (size_t i = 0; i < count; i++) {
        const struct budget_claim *other = running[i];
        if (!gives_way(other, claim)) {
            tally.units += other->lane == BUDGET_SHARED ? other->units : 0;
            tally.in_lane[other->lane]++;
            tally.has_flow |= budget_is_same_flow(claim, other);
        }
    }
    return tally;
}

/* A request's own size does not count, or small ones could keep a large one waiting for ever. */
enum budget_lane budget_admit(const struct budget_claim *claim,
                              const struct budget_claim *const *running, size_t count,
                              int connections)
{
    struct tally tally = tally_for(claim, running, count);
    int quarters = claim->priority == PRIORITY_BACKGROUND ? 3 : 4;
    /* Paused and silent requests still hold descriptors. */
    bool has_descriptor = count < 2 * (size_t)connections;
    if (has_descriptor && tally.units < BUDGET_UNITS * quarters / 4 &&
        tally.in_lane[BUDGET_SHARED] < connections * quarters / 4) {
        return BUDGET_SHARED;
    }
    if (claim->priority == PRIORITY_URGENT) {
        return tally.in_lane[BUDGET_URGENT] < BUDGET_URGENT_RESERVE ? BUDGET_URGENT : BUDGET_WAIT;
    }
    return !tally.has_flow && tally.in_lane[BUDGET_FLOW] < BUDGET_FLOW_RESERVE ? BUDGET_FLOW
                                                                               : BUDGET_WAIT;
}
