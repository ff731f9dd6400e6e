/* party: runs one host's mirror on a bucket in memory, in step with the test and its fake clock.
 * Only one thread runs at a time. Each party seems to have a machine of its own, on which there are
 * no file events. */
#pragma once

#include <semaphore.h>

#include "memory_store.h"
#include "mirror/mirror.h"

struct party {
    struct mirror *mirror;
    char *dir;
    struct progress progress;
    struct fault fault; /* none at first */

    bool is_watching;
    int go;       /* an eventfd that ends one wait of the watcher's */
    sem_t parked; /* the watcher has begun a wait */
};

/* A test group's setup: stops the clock, silences the log, and puts scratch folders in memory. */
int party_setup(void **state);

/* Its state goes beside `dir`. It must not move afterwards. */
void party_init(struct party *party, struct bucket *bucket, const char *dir, struct mirror_job job,
                struct save_policy policy);

/* Ends the mirror as a kill would. */
void party_done(struct party *party);

bool party_resume(struct party *party, struct error *err);
bool party_finish(struct party *party, enum save_ending ending, struct error *err);

/* Lets time pass, has each party look at its folder once, and does all the work that is due. */
void party_tick(struct party *parties, size_t count, int64_t duration_ms);
