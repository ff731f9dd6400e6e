/* unfinished: keeps local notes of a store's uploads in parts, so that none stays open for good.
 *
 * An open upload costs money and shows in no listing of objects. One is left when its process is
 * killed, when the answer that names it is lost, and when the store is away as it is given up.
 * Others may be writing below the same root, and MinIO lists only the uploads of a whole key, so
 * the keys have to be known. Nothing here can fail an upload. */
#pragma once

#include "store/store.h"

/* Has the store keep its notes in `dir`, which is made when needed. Call before any upload. */
void unfinished_note_in(struct store *store, const char *dir);

/* Aborts the uploads of each key that is noted there, also by an earlier process, or warns that
 * they stay. Call when all uploads have ended. */
void unfinished_abort(struct store *store, struct progress *progress);

/* For drivers, before they begin an upload. Returns the note's path, to be removed once the key is
 * known to have no open upload; or NULL. */
char *unfinished_note(const struct store *store, const char *key);
