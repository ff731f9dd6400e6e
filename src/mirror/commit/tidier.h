/* tidier: runs one pass of tidy.h at a time on a thread, so that no commit waits for a copy. */
#pragma once

#include "mirror/commit/tidy.h"
#include "sys/worker.h"

struct tidier;

/* It wakes `owner` after each pass. */
struct tidier *tidier_new(struct prefix *prefix, const _Atomic int64_t *trusted_until_ms,
                          struct worker *owner);
void tidier_free(struct tidier *tidier);

/* Only while it is not busy. */
void tidier_start(struct tidier *tidier, const struct head *head, bool follows_death, bool is_last);
bool tidier_is_busy(struct tidier *tidier);

/* Returns false while a pass is running. Otherwise tells `head` what the plain copy is, if a pass
 * has ended since that was last stored. */
bool tidier_collect(struct tidier *tidier, struct head *head);

/* Gives up a pass that is failing, since another host writes the head now. */
void tidier_abandon(struct tidier *tidier);

bool tidier_await(struct tidier *tidier, struct progress *progress, struct error *err);
char *tidier_trouble(struct tidier *tidier, bool *has_failed);
