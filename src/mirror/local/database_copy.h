/* database_copy: copies an SQLite database that a script has open, in a consistent state.
 *
 * It takes no lock, so it never makes the script wait or fail, and it puts no file in the folder.
 * It copies the database and its journal as a crash would leave them, and has SQLite recover
 * that. */
#pragma once

#include "base/error.h"

/* The database is `name` in the folder `dir`. The copy is made in `spool_dir`, and has no name once
 * this returns. ERROR_CONFLICT if the database changed during every try. */
bool database_copy(int dir, const char *name, const char *spool_dir, int *ret_fd,
                   struct error *err);

/* If `path` has the name of a database's journal, returns the path of that database; else NULL. */
char *database_of_journal(const char *path);
