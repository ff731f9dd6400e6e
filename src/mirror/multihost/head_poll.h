/* head_poll: reads a shared prefix's head, and tells whether this host has its slot and may take a
 * turn. One thread at a time uses it. */
#pragma once

#include "base/clock.h"
#include "mirror/multihost/shared_commit.h"

/* The longest time between two looks. */
#define HEAD_POLL_IDLE_MS (8 * SECOND_MS)

/* All must outlive the head poll. */
struct head_poll_site {
    struct store *store;
    const char *label;
    const char *state_dir;
    int width;
};

struct head_poll {
    /* Any thread may read these, once the host is seated. */
    struct head_poll_site site;
    struct writer_id self;
    char *run; /* from pending_parts_run; NULL for one that wants no seat */
    size_t host;
    size_t hosts;

    struct head head; /* all zeros if the prefix has none */
    struct store_object object;
    struct pending_parts pool;
    int64_t unchanged_ms; /* since when we have seen this head */
    bool has_changed;     /* we have seen another before it */
    bool has_chores;      /* our last turn could not finish them */
};

void head_poll_init(struct head_poll *poll, const struct head_poll_site *site);
void head_poll_done(struct head_poll *poll);

/* Reads the head. No other call here touches the store. */
bool head_poll_refresh(struct head_poll *poll, struct progress *progress, struct error *err);

/* The host's seat in the head, whoever has it; NULL if the head is another run's. */
const struct seat *head_poll_seat(const struct head_poll *poll);
bool head_poll_is_seated(const struct head_poll *poll);

/* Whether nobody has written the head for so long that its writers count as dead. */
bool head_poll_has_lapsed(const struct head_poll *poll);

bool head_poll_is_turn_free(const struct head_poll *poll);
bool head_poll_is_colleagues_turn(const struct head_poll *poll);
struct shared_commit head_poll_next_turn(const struct head_poll *poll, struct progress *progress);

/* How long to wait for the next look: twice as long each time, and at random, so that hosts do not
 * keep meeting. *pause_ms starts as 0. */
int64_t head_poll_pause_ms(const struct head_poll *poll, int64_t *pause_ms);
