/* keylock: guards one name in a folder store while its file is compared and replaced.
 *
 * The lock is on an empty file beside the object, which exists only while the lock is held, or if
 * its holder was killed. It cannot be on the object itself: NFS renames onto an open file in two
 * steps, and between them the name is missing. A reader who has the object open causes the same
 * gap, so the lock also tells readers that a missing name is about to come back.
 *
 * On a file system without locks, every taker goes ahead. Errors leave naming the object to the
 * caller. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/progress.h"

/* The key's name follows. This starts with DRAFT_PREFIX, so no key has it. */
#define KEYLOCK_PREFIX ".spotter-draft-lock-"

struct keylock {
    int dir; /* not owned */
    int fd;
    char name[NAME_MAX + 1];
};

#define KEYLOCK_NONE ((struct keylock){.dir = -1, .fd = -1})

/* Waits for as long as `progress` allows. `lock` is KEYLOCK_NONE, and `dir` must stay open. */
bool keylock_take(struct keylock *lock, int dir, const char *name, struct progress *progress,
                  struct error *err);
void keylock_done(struct keylock *lock);

/* Removes the lock file of `name` if a dead writer has left one. */
void keylock_clear(int dir, const char *name);

/* As lstat, but a name that is being replaced is waited for, up to a second (ERROR_TRANSIENT),
 * and one whose NFS handle has gone stale is looked up again. */
bool keylock_stat(int dir, const char *name, struct stat *ret_st, struct error *err);
