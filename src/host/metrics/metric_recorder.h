/* gather: fills a host's metric file while its script runs, from the output, from event files and
 * from the kernel's counters. No failure here harms the job: each costs a warning. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/process/supervisor.h"

struct gather;

/* Blocks, so call it on a worker; all the rest is for the loop's thread. */
struct gather *gather_new(const struct attempt *attempt);
void gather_free(struct gather *gather);

/* `env` is what the supervisor's command was given. */
void gather_start(struct gather *gather, struct loop *loop, struct supervisor *supervisor,
                  const struct strv *env);
void gather_output(struct gather *gather, int fd, const char *data, size_t len);

/* Comes before the supervisor is freed. */
void gather_script_ended(struct gather *gather);

/* The time that is left belongs to the checkpoints: gather_finish, now or later, gets a moment. */
void gather_yield(struct gather *gather);

/* Runs the loop until all that the script has left is in the file, for some seconds at most. */
void gather_finish(struct gather *gather, bool hurry);
