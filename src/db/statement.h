/* statement: runs SQL, for the files of this folder. db.c implements it. */
#pragma once

#include <sqlite3.h>

#include "db/db.h"

DEFINE_FREEP(sqlite3_stmt, sqlite3_finalize)
#define SCOPED_STATEMENT SCOPED(sqlite3_finalizep) sqlite3_stmt

/* Binds one argument for each letter of `types`: s for a string, i for an int64_t. Strings must
 * outlive the statement. */
sqlite3_stmt *statement_prepare(struct db *db, const char *sql, const char *types, ...);

bool statement_run(struct db *db, sqlite3_stmt *statement, struct error *err);

/* ERROR_NOT_FOUND when there is no further row. */
bool statement_next_row(struct db *db, sqlite3_stmt *statement, struct error *err);

const char *statement_column_text(sqlite3_stmt *statement, int column);
bool statement_column_json(sqlite3_stmt *statement, int column, json_t **ret_json,
                           struct error *err);

/* Adds the first column of every row to `out`. */
bool statement_collect_names(struct db *db, sqlite3_stmt *query, struct strv *out,
                             struct error *err);
