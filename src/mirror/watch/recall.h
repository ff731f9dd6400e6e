/* recall: tells a folder that has just been surveyed what the store has of it, what its saves look
 * like, and what an earlier mirror had found out. */
#pragma once

#include "mirror/remote/prefix.h"
#include "mirror/settle/nan_judge.h"
#include "mirror/watch/watched.h"

/* What the store has for this folder. All zeros is nothing. */
struct stored {
    struct file_set files;
    const struct seat *seat; /* if the folder goes on in its earlier run; else NULL */
};

/* Holds each node that the store has, by the sync state or else by its content. A file of a part
 * that was not whole is held, and yet left to be looked into. */
void recall_held(struct watched *folder, const struct stored *stored, struct progress *progress);

/* Takes for deleted the stored files whose folder has become a file, since no save can have
 * both. */
void recall_displaced(struct watched *folder, const struct stored *stored);

/* For a new run, in which serials count from none: notes what is held, and forgets the rest. */
void recall_renumber(struct watched *folder);

/* Looks into the held files, so that an append to one can be told from a rewrite. */
void recall_contents(struct watched *folder);

/* Whether the file is as it was when an earlier mirror committed it. */
bool recall_was_committed(const struct watched *folder, const struct node *node);

/* Teaches the folder the shapes of `start`, which may be NULL, and of the saves before it. `judge`
 * may be NULL. */
bool recall_saves(struct watched *folder, struct segments *segments, const struct head *head,
                  const struct save *start, struct nan_judge *judge, struct progress *progress,
                  struct error *err);

/* Adds the files of a save that an earlier mirror found whole and could not commit, provided that
 * they are all still there. They are not looked into again. */
void recall_vouched(struct watched *folder, struct nodes *vouched);

/* How the folder's last writers ended, as far as is on record. A change since a death is the
 * user's. */
enum save_ending recall_ending(const struct watched *folder);
