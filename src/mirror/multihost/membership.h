/* membership: joins a host to a shared prefix, and ends an earlier run there. Calls block. */
#pragma once

#include "mirror/multihost/head_poll.h"

/* In the state folder: the seat that the folder's files were written under. */
#define MEMBERSHIP_FILE "seat"

/* Seats a new head poll, once no other job has the prefix: ERROR_CONFLICT names its writer. */
bool membership_take(struct head_poll *poll, const struct mirror_hosts *group,
                     struct progress *progress, struct error *err);

/* For a single writer: commits what the prefix's hosts left whole, and ends their run. */
bool membership_disband(const struct head_poll_site *site, struct progress *progress,
                        struct error *err);

void membership_remember(const struct head_poll *poll);
bool membership_is_remembered(const char *state_dir);
void membership_forget(const char *state_dir);

/* Makes a new head poll that of the seat that is remembered, without asking the store. */
bool membership_recall(struct head_poll *poll, struct error *err);
