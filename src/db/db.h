/* db: keeps the jobs in one SQLite file in the home folder, which every Spotter process shares. */
#pragma once

#include "spec/spec.h"
#include "spec/state.h"

struct db;

/* Creates or migrates the file as need be. Refuses one from a newer Spotter. */
bool db_open(struct db **ret_db, struct error *err);

/* Fails if the file is on a network file system, and says what to do. */
bool db_check_place(const struct db *db, struct error *err);

void db_free(struct db *db);
DEFINE_FREEP(struct db, db_free)

/* A job is found by name but changed by id, because a removed job's name can be used again.
 * A name that is taken gives ERROR_CONFLICT; a job that is not there, ERROR_NOT_FOUND. */
bool db_insert(struct db *db, const struct spec *spec, const struct state *state, int64_t *ret_id,
               struct error *err);
bool db_find(struct db *db, const char *name, int64_t *ret_id, struct spec **ret_spec,
             struct error *err);
bool db_delete(struct db *db, int64_t id, struct error *err);

bool db_read_state(struct db *db, int64_t id, struct state *ret_state, struct error *err);

/* A job that has ended is not changed again. Like every other change to the database, a new attempt
 * and the end survive a power cut. The news in between may be lost. */
bool db_write_state(struct db *db, int64_t id, const struct state *state, struct error *err);

/* Random, so it also tells apart jobs of one name in different homes. */
bool db_read_uid(struct db *db, int64_t id, char **ret_uid, struct error *err);

/* The one part of a job that its owner may change. They start as the request's. */
bool db_read_tags(struct db *db, int64_t id, json_t **ret_tags, struct error *err);
bool db_write_tags(struct db *db, int64_t id, const json_t *tags, struct error *err);

/* Adds names to `out`, newest first: all, those of earlier jobs that have not ended, those that a
 * controller has started, or those of the jobs that use these checkpoints or a folder among them.
 */
bool db_names(struct db *db, struct strv *out, struct error *err);
bool db_unended_before(struct db *db, int64_t id, struct strv *out, struct error *err);
bool db_children(struct db *db, int64_t id, struct strv *out, struct error *err);
bool db_checkpoint_users(struct db *db, const char *uri, struct strv *out, struct error *err);

/* Visits the jobs with an id above `id`, oldest first. The spec is valid during the call. A job
 * that this release cannot read is passed over. */
typedef void db_spec_visitor(int64_t id, const struct spec *spec, void *arg);
bool db_specs_after(struct db *db, int64_t id, db_spec_visitor *visit, void *arg,
                    struct error *err);

/* Goes through the jobs of one kind by `by` and then by id, at a cost that depends on how far it
 * goes. */
struct db_cursor {
    enum db_order { DB_BY_ID, DB_BY_NAME, DB_BY_STATUS } by;
    bool ascending;
    const struct job_kind *kind; /* NULL for training */
    const char *part;            /* that names must have in them, or NULL */
    char *text; /* owned. Unless NULL, it starts after this name or status, and `id` */
    int64_t id;

    bool failed;
    struct strv batch;
    size_t taken;
};

/* A name, which lasts until the next call. NULL at the end, or if the cursor has `failed`. */
const char *db_cursor_next(struct db *db, struct db_cursor *cursor, struct error *err);
void db_cursor_done(struct db_cursor *cursor);

/* Visits all jobs, newest first, with texts that last for the call. Far cheaper than loading them,
 * but a job whose keeper has died has the status that it had then. */
struct db_outline {
    int64_t id;
    const char *name;
    const char *status;
    bool ended;
    const char *tags; /* as they are stored */
};
typedef void db_outline_visitor(const struct db_outline *outline, void *arg);
bool db_outlines(struct db *db, db_outline_visitor *visit, void *arg, struct error *err);
