/* lookout: what one host has last seen of a shared prefix's head, and so whether it has its seat
 * and may take a turn. One thread at a time uses it. */
#pragma once

#include "base/clock.h"
#include "mirror/multihost/shared_commit.h"

/* The longest time between two looks. */
#define LOOKOUT_IDLE_MS (8 * SECOND_MS)

/* All must outlive the lookout. */
struct lookout_site {
    struct store *store;
    const char *label;
    const char *state_dir;
    int width;
};

struct lookout {
    /* Any thread may read these, once the host is seated. */
    struct lookout_site site;
    struct writer_id self;
    char *run; /* from pool_run; NULL for one that wants no seat */
    size_t host;
    size_t hosts;

    struct head head; /* all zeros if the prefix has none */
    struct store_object object;
    struct pool pool;
    int64_t unchanged_ms; /* since when we have seen this head */
    bool has_changed;     /* we have seen another before it */
    bool has_chores;      /* our last turn could not finish them */
};

void lookout_init(struct lookout *lookout, const struct lookout_site *site);
void lookout_done(struct lookout *lookout);

/* Reads the head. No other call here touches the store. */
bool lookout_refresh(struct lookout *lookout, struct progress *progress, struct error *err);

/* The host's seat in the head, whoever has it; NULL if the head is another run's. */
const struct seat *lookout_seat(const struct lookout *lookout);
bool lookout_is_seated(const struct lookout *lookout);

/* Whether nobody has written the head for so long that its writers count as dead. */
bool lookout_has_lapsed(const struct lookout *lookout);

bool lookout_is_turn_free(const struct lookout *lookout);
bool lookout_is_colleagues_turn(const struct lookout *lookout);
struct turn lookout_next_turn(const struct lookout *lookout, struct progress *progress);

/* How long to wait for the next look: twice as long each time, and at random, so that hosts do not
 * keep meeting. *pause_ms starts as 0. */
int64_t lookout_pause_ms(const struct lookout *lookout, int64_t *pause_ms);
