/* party: one mirror's state on a bucket in memory, for tests that drive it a request at a time. */
#pragma once

#include "memory_store.h"
#include "mirror/mirror_state.h"

struct party {
    struct mirror_state core;
    struct progress progress;
    struct fault fault; /* none at first */
};

/* A test group's setup: silences the log, and puts scratch folders in memory. */
int party_setup(void **state);

/* Its state goes beside `dir`. It must not move afterwards. */
void party_init(struct party *party, struct bucket *bucket, const char *dir,
                struct mirror_hosts group);
void party_done(struct party *party);

/* One round, as after a clean exit. Claims the prefix first, unless it has a claim or a seat. */
bool party_commit(struct party *party, struct error *err);
