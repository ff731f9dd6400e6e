/* history: decides which of a prefix's saves are kept, and which one a restore takes. Pure. */
#pragma once

#include "mirror/remote/head.h"

struct save *history_find(const struct head *head, int64_t number);

/* The newest whole save whose numbers are finite, or NULL. It is what the plain copy shows. */
struct save *history_safe(const struct head *head);

/* The last save of the head's run that is not unfinished, or NULL. */
struct save *history_newest_of_run(const struct head *head);

/* Whether the job has made a whole save here. */
bool history_has_job(const struct head *head, const char *job);

/* The save from which `job`, which may be NULL, goes on; or NULL. That is its own newest safe save,
 * else save `wanted` if that is not 0, else the newest safe one. A save that this job has failed to
 * load is passed over for the one before. If it has failed on several and none is left, the fault
 * is its own, and it gets the first again. */
struct save *history_choose(const struct head *head, const char *job, int64_t wanted);

/* Adds a save with the next number, or with `number` if that is not 0. */
struct save *history_add(struct head *head, int64_t number);
void history_remove(struct head *head, int64_t number);

/* Drops the saves that need not be kept. */
void history_prune(struct head *head);
