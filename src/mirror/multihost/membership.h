/* seating: how a host comes by its seat on a shared prefix, and how one run gives way to the next.
 * Calls block. */
#pragma once

#include "mirror/multihost/head_poll.h"

/* In the state folder: the seat that the folder's files were written under. */
#define SEATING_FILE "seat"

/* Seats a new lookout, once no other job has the prefix: ERROR_CONFLICT names its writer. */
bool seating_take(struct lookout *lookout, const struct mirror_team *team,
                  struct progress *progress, struct error *err);

/* For a single writer: commits what the prefix's hosts left whole, and ends their run. */
bool seating_disband(const struct lookout_site *site, struct progress *progress, struct error *err);

void seating_remember(const struct lookout *lookout);
bool seating_is_remembered(const char *state_dir);
void seating_forget(const char *state_dir);

/* Makes a new lookout that of the seat that is remembered, without asking the store. */
bool seating_recall(struct lookout *lookout, struct error *err);
