/* kept_folder: says where an attempt keeps its checkpoint files for the next one on this machine,
 * and when they go. mirror/restore/kept.h has what is in such a folder. */
#pragma once

#include "host/attempt/attempt.h"
#include "spec/events.h"

/* Where this attempt keeps its files. */
char *kept_folder_own(const struct attempt *attempt);

/* Where an earlier attempt has kept them, or else the job that this one resumes. NULL if nowhere.
 */
char *kept_folder_find(const struct attempt *attempt);

/* Whether the job may start another attempt by itself, after one that ends like this. */
bool kept_folder_awaits_attempt(const struct attempt *attempt, const struct outcome *outcome);

/* Whether such an attempt should keep its files, for that one or for `spotter resume`. */
bool kept_folder_is_wanted(const struct attempt *attempt, const struct outcome *outcome);

/* Removes the files that this attempt has kept. */
void kept_folder_remove(const struct attempt *attempt);

/* Removes what a restore has left of this job's files, and those of other jobs that have expired.
 */
void kept_folder_clear(const struct attempt *attempt);
