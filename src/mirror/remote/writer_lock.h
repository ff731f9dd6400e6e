/* writer_lock: makes a mirror the one writer of its prefix. A thread of its own keeps the lock
 * alive. Once another writer has taken over, every call fails with ERROR_CONFLICT and names it. */
#pragma once

#include "base/clock.h"
#include "mirror/remote/commit_log.h"

/* A writer that has not written the head for this long is taken for dead. */
#define WRITER_LOCK_LAPSE_MS (30 * SECOND_MS)

struct writer_lock;

/* This process, with a new id. */
struct writer_id writer_lock_identify(void);

/* Only a writer on this machine can be judged. This process counts as dead: its lock is that of an
 * earlier mirror, which could not give it up. */
enum writer_life { WRITER_DEAD, WRITER_UNKNOWN, WRITER_ALIVE };
enum writer_life writer_lock_judge(const struct writer_id *writer);

/* Whether the head is so old that no clock's error can hide a live writer. */
bool writer_lock_is_long_lapsed(const struct store_object *head);

void writer_lock_tell_of_wait(const struct writer_id *other);

/* Fails with ERROR_CONFLICT: "another writer DEED PREFIX". */
bool writer_lock_refuse(const struct store *store, const struct writer_id *other, const char *deed,
                        struct error *err);

/* Loads `records` once they have no live writer; ERROR_CONFLICT names one. A writer on this machine
 * is judged at once, and one elsewhere by whether it renews its lock. Records with a pool are given
 * at once: see membership_disband. */
bool writer_lock_await_vacancy(struct store *store, struct progress *progress,
                               struct commit_log *records, struct error *err);

/* Claims the prefix if it is still as `records` found it. They must outlive the writer, and their
 * head is then the writer's alone. Where there were none, what the prefix holds is commit 0. */
bool writer_lock_take(struct store *store, struct commit_log *records, uint32_t mark,
                      struct progress *progress, struct writer_lock **ret_lock, struct error *err);

/* Leaves the lock to lapse. */
void writer_lock_free(struct writer_lock *lock);

/* A name for a side copy or the like that no writer has used. Any thread may call it. */
char *writer_lock_new_name(struct writer_lock *lock);

/* Commits `count` records, and `pool`, which may be NULL. The caller then applies them to the
 * manifest. After a failure they are not committed, provided that a later call succeeds. Adds the
 * keys that it has no further use for to `garbage`, also after a failure. */
bool writer_lock_commit(struct writer_lock *lock, const struct buf *text, size_t count,
                        json_t *pool, struct strv *garbage, struct progress *progress,
                        struct error *err);

/* Success means that the store's head is ours as we know it, and that nobody may take over for
 * some seconds. Call it before a write that no condition guards. Any thread may. */
bool writer_lock_confirm(struct writer_lock *lock, struct progress *progress, struct error *err);

/* The same, but asks the store however fresh the lock is. */
bool writer_lock_renew(struct writer_lock *lock, struct progress *progress, struct error *err);

bool writer_lock_is_replaced(const struct writer_lock *lock);
bool writer_lock_uses_segment(struct writer_lock *lock, const char *name);

/* Frees the prefix for the next writer. If nothing was ever committed, no record stays. */
bool writer_lock_release(struct writer_lock *lock, struct progress *progress, struct error *err);
