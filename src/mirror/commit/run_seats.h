/* run_seats: begins a run in a head, and takes in what its hosts offer. Pure. */
#pragma once

#include "mirror/remote/head.h"

struct run_plan {
    const char *job; /* or NULL */
    int64_t attempt; /* 0 if it is not known */
    size_t hosts;
    int64_t keep; /* 0 for as many as the run before kept */
    bool keeps_final;
    int64_t wanted; /* as for history_choose; -1 for none but the job's own */
};

/* Ends the head's run, whose waiting parts stay its unfinished save, and begins the next. */
void run_seats_begin(struct head *head, const struct run_plan *plan, uint32_t id);

/* Returns false, and changes nothing, unless the offer is newer than what the head has. */
bool run_seats_absorb(struct head *head, size_t host, const struct seat *offer);

/* Draws the conclusions from how the hosts have left, once their parts are in saves. */
void run_seats_conclude(struct head *head);
