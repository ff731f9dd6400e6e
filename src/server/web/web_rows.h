/* web_rows: keeps the rows of the page's list. A row is read when it is first needed. That of a job
 * which has ended stays in memory, so that a search or a sort reads each job only once. */
#pragma once

#include "db/db.h"

struct web_row {
    int64_t id;
    char *name;
    char *stored_tags; /* the one thing about an ended job that can change */
    char *status;
    bool ended;

    /* NULL until web_rows_read. Secrets are masked in both. */
    json_t *facts;
    char *words; /* for a search: the name, each KEY=VALUE and the reason, between newlines */
};

struct web_rows {
    struct db *db;
    VEC(struct web_row *) all; /* newest first */
};

/* Takes the rows for this thread alone, until web_rows_done, which must be called either way. Those
 * of jobs that have not ended are read anew. */
bool web_rows_open(struct web_rows *rows, struct db *db, struct error *err);
void web_rows_done(struct web_rows *rows);

void web_rows_read(const struct web_rows *rows, struct web_row *row);
