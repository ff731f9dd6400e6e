#include "db/db.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/str.h"
#include "db/statement.h"

enum { BUSY_MS = 60000, BUSY_PAUSE_MS = 5, RESERVE_BYTES = 256 * 1024, CURSOR_BATCH = 128 };

/* Entry N takes the schema from version N to N + 1. Released entries never change. */
static const char *const migrations[] = {
    "CREATE TABLE jobs ("
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  name TEXT NOT NULL UNIQUE,"
    "  checkpoints TEXT NOT NULL,"
    "  ended INTEGER NOT NULL,"
    "  state TEXT NOT NULL,"
    "  tags TEXT NOT NULL,"
    "  spec TEXT NOT NULL);"
    "CREATE INDEX jobs_by_checkpoints ON jobs (checkpoints);"
    "CREATE INDEX jobs_unended ON jobs (id) WHERE NOT ended;",

    "ALTER TABLE jobs ADD COLUMN kind TEXT NOT NULL DEFAULT 'training';"
    "ALTER TABLE jobs ADD COLUMN parent INTEGER;"
    "ALTER TABLE jobs ADD COLUMN uid TEXT NOT NULL DEFAULT '';"
    "UPDATE jobs SET uid = lower(hex(randomblob(8)));"
    "CREATE INDEX jobs_by_kind ON jobs (kind, id);"
    "CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;",

    "CREATE TABLE resources ("
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  type TEXT NOT NULL,"
    "  name TEXT NOT NULL,"
    "  busy INTEGER NOT NULL,"
    "  record TEXT NOT NULL,"
    "  UNIQUE (type, name));"
    "CREATE INDEX resources_busy ON resources (type) WHERE busy;",
};

struct db {
    sqlite3 *handle;
    char *path;
    char *reserve;       /* given up on a full disk, so that `ls` and `rm` still work */
    int durable_attempt; /* of the state that was last flushed to the disk */
};

static bool met_full_disk(const struct db *db)
{
    int code = sqlite3_errcode(db->handle);
    int cause = sqlite3_system_errno(db->handle);
    return code == SQLITE_FULL || ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) &&
                                   (cause == ENOSPC || cause == EDQUOT));
}

/* Whether the call that has just failed is worth another try. */
static bool make_room(const struct db *db)
{
    return met_full_disk(db) && unlink(db->reserve) == 0;
}

static void set_room_aside(const struct db *db)
{
    SCOPED(fd_close) int fd = open(db->reserve, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    posix_fallocate(fd, 0, RESERVE_BYTES);
}

static bool fail(const struct db *db, struct error *err)
{
    if (met_full_disk(db)) {
        return error_set(err, ERROR_SYSTEM, "%s: No space left on device; make room on its disk",
                         db->path);
    }
    int code = sqlite3_errcode(db->handle);
    int cause = sqlite3_system_errno(db->handle);
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && cause != 0) {
        error_errno(err, cause, "%s: %s", db->path, sqlite3_errmsg(db->handle));
        err->kind = ERROR_SYSTEM;
        return false;
    }
    return error_set(err, code == SQLITE_CONSTRAINT ? ERROR_CONFLICT : ERROR_SYSTEM, "%s: %s",
                     db->path, sqlite3_errmsg(db->handle));
}

static bool execute(struct db *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db->handle, sql, NULL, NULL, NULL) == SQLITE_OK || fail(db, err);
}

sqlite3_stmt *statement_prepare(struct db *db, const char *sql, const char *types, ...)
{
    sqlite3_stmt *statement = NULL;
    sqlite3_prepare_v2(db->handle, sql, -1, &statement, NULL);
    va_list args;
    va_start(args, types);
    for (int i = 0; statement && types[i]; i++) {
        if (types[i] == 's') {
            sqlite3_bind_text(statement, i + 1, va_arg(args, const char *), -1, SQLITE_STATIC);
        } else {
            sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t));
        }
    }
    va_end(args);
    return statement;
}

bool statement_run(struct db *db, sqlite3_stmt *statement, struct error *err)
{
    return (statement && sqlite3_step(statement) == SQLITE_DONE) || fail(db, err);
}

bool statement_next_row(struct db *db, sqlite3_stmt *statement, struct error *err)
{
    int code = statement ? sqlite3_step(statement) : SQLITE_ERROR;
    if (code == SQLITE_DONE) {
        return error_set(err, ERROR_NOT_FOUND, "the job has been removed");
    }
    return code == SQLITE_ROW || fail(db, err);
}

const char *statement_column_text(sqlite3_stmt *statement, int column)
{
    return (const char *)sqlite3_column_text(statement, column) ?: "";
}

bool statement_column_json(sqlite3_stmt *statement, int column, json_t **ret_json,
                           struct error *err)
{
    const char *text = statement_column_text(statement, column);
    return json_parse(text, strlen(text), ret_json, err);
}

static bool read_version(struct db *db, size_t *ret_version, struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(db, "PRAGMA user_version", "");
    if (!statement_next_row(db, query, err)) {
        return false;
    }
    size_t version = (size_t)sqlite3_column_int64(query, 0);
    if (version > ARRAY_LEN(migrations)) {
        return error_set(err, ERROR_INVALID,
                         "%s was written by a newer Spotter (format %zu; this one reads up to "
                         "%zu); upgrade this one",
                         db->path, version, ARRAY_LEN(migrations));
    }
    *ret_version = version;
    return true;
}

/* SQLite does not wait for the lock that this change needs. */
static bool switch_to_wal(struct db *db, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + BUSY_MS;
    while (!execute(db, "PRAGMA journal_mode = WAL", err)) {
        if (sqlite3_errcode(db->handle) != SQLITE_BUSY || clock_now_ms() > deadline_ms) {
            return false;
        }
        clock_sleep_ms(BUSY_PAUSE_MS);
    }
    return true;
}

static bool migrate(struct db *db, struct error *err)
{
    size_t version = 0;
    /* Read again under the lock: another process may have done the work meanwhile. */
    if (!switch_to_wal(db, err) || !execute(db, "BEGIN IMMEDIATE", err) ||
        !read_version(db, &version, err)) {
        return false;
    }
    for (; version < ARRAY_LEN(migrations); version++) {
        if (!execute(db, migrations[version], err)) {
            return false;
        }
    }
    SCOPED(freep) char *commit = xasprintf("PRAGMA user_version = %zu; COMMIT", version);
    return execute(db, commit, err);
}

bool db_open(struct db **ret_db, struct error *err)
{
    SCOPED(db_freep) struct db *db = xcalloc(1, sizeof(*db));
    if (!home_path("spotter.db", &db->path, err) || !home_path("reserve", &db->reserve, err)) {
        return false;
    }
    /* Requests hold secrets, and a home that the user has made may be open to others. Closing a
     * descriptor of the file would drop this process's locks on it, so none is opened. */
    mknod(db->path, S_IFREG | 0600, 0);
    if (sqlite3_open(db->path, &db->handle) != SQLITE_OK) {
        return fail(db, err);
    }
    sqlite3_busy_timeout(db->handle, BUSY_MS);
    size_t version = 0;
    bool opened =
        read_version(db, &version, err) || (make_room(db) && read_version(db, &version, err));
    if (!opened || !execute(db, "PRAGMA synchronous = FULL", err) ||
        (version < ARRAY_LEN(migrations) && !migrate(db, err))) {
        return false;
    }
    *ret_db = TAKE(db);
    return true;
}

bool db_check_place(const struct db *db, struct error *err)
{
    enum { LUSTRE_MAGIC = 0x0bd00bd0, GPFS_MAGIC = 0x47504653, BEEGFS_MAGIC = 0x19830326 };
    struct statfs st;
    bool remote =
        statfs(db->path, &st) == 0 &&
        (st.f_type == NFS_SUPER_MAGIC || st.f_type == CEPH_SUPER_MAGIC ||
         st.f_type == LUSTRE_MAGIC || st.f_type == GPFS_MAGIC || st.f_type == BEEGFS_MAGIC);
    return !remote ||
           error_set(err, ERROR_INVALID,
                     "%s is on a network file system, where SQLite is not safe; while no job "
                     "runs, move it to a local disk and leave a link in its place",
                     db->path);
}

void db_free(struct db *db)
{
    if (db) {
        sqlite3_close(db->handle);
        free(db->path);
        free(db->reserve);
        free(db);
    }
}

static char *dump_and_release(json_t *json)
{
    char *text = json_compact(json);
    json_decref(json);
    return text;
}

/* One text for a folder, by whichever links it was named. */
static char *save_name_of(const char *uri)
{
    const char *path = str_after(uri, "file://");
    SCOPED(freep) char *real = path ? fs_resolve(path) : NULL;
    return real ? xasprintf("file://%s", real) : xstrdup(uri);
}

bool db_insert(struct db *db, const struct spec *spec, const struct state *state, int64_t *ret_id,
               struct error *err)
{
    SCOPED(freep) char *spec_text = dump_and_release(spec_to_json(spec));
    SCOPED(freep) char *state_text = dump_and_release(state_to_json(state));
    SCOPED(freep)
    char *tags =
        dump_and_release(json_deep_copy(json_object_get(spec->request, "Tags")) ?: json_array());
    /* A controller writes no checkpoints, so it keeps no job from its place. */
    SCOPED(freep)
    char *place = save_name_of(spec->kind->is_controller ? "" : spec->checkpoints.uri);
    SCOPED_STATEMENT *insert = statement_prepare(
        db,
        "INSERT INTO jobs (name, checkpoints, ended, state, tags, spec, kind, parent, uid) "
        "VALUES (?, ?, 0, ?, ?, ?, ?, nullif(?, 0), ?)",
        "ssssssis", spec->name, place, state_text, tags, spec_text, spec->kind->name,
        spec->parent_row, json_get_str(spec->settings, SETTING_ID) ?: "");
    if (!statement_run(db, insert, err)) {
        return false;
    }
    *ret_id = sqlite3_last_insert_rowid(db->handle);
    set_room_aside(db);
    return true;
}

bool db_find(struct db *db, const char *name, int64_t *ret_id, struct spec **ret_spec,
             struct error *err)
{
    SCOPED_STATEMENT *query =
        statement_prepare(db, "SELECT id, spec FROM jobs WHERE name = ?", "s", name);
    SCOPED_JSON json_t *json = NULL;
    if (!statement_next_row(db, query, err) || !statement_column_json(query, 1, &json, err) ||
        !spec_from_json(json, ret_spec, err)) {
        return false;
    }
    *ret_id = sqlite3_column_int64(query, 0);
    return true;
}

bool db_delete(struct db *db, int64_t id, struct error *err)
{
    SCOPED_STATEMENT *delete = statement_prepare(db, "DELETE FROM jobs WHERE id = ?", "i", id);
    return statement_run(db, delete, err) || (make_room(db) && statement_run(db, delete, err));
}

bool db_read_state(struct db *db, int64_t id, struct state *ret_state, struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(db, "SELECT state FROM jobs WHERE id = ?", "i", id);
    SCOPED_JSON json_t *json = NULL;
    return statement_next_row(db, query, err) && statement_column_json(query, 0, &json, err) &&
           state_from_json(json, ret_state, err);
}

static bool update_state(struct db *db, int64_t id, const struct state *state, struct error *err)
{
    SCOPED(freep) char *text = dump_and_release(state_to_json(state));
    SCOPED_STATEMENT *update =
        statement_prepare(db, "UPDATE jobs SET state = ?, ended = ? WHERE id = ? AND NOT ended",
                          "sii", text, (int64_t)state_has_ended(state), id);
    return statement_run(db, update, err);
}

/* The attempt's number leads to the files that were never stored, so it has to last. Other news
 * comes every second, and must not wait for a disk that checkpoints keep busy. */
bool db_write_state(struct db *db, int64_t id, const struct state *state, struct error *err)
{
    if (state_has_ended(state) || state->attempt != db->durable_attempt) {
        bool ok = update_state(db, id, state, err);
        db->durable_attempt = ok ? state->attempt : db->durable_attempt;
        return ok;
    }
    bool ok = execute(db, "PRAGMA synchronous = NORMAL", err) && update_state(db, id, state, err);
    struct error later;
    return execute(db, "PRAGMA synchronous = FULL", ok ? err : &later) && ok;
}

bool db_read_uid(struct db *db, int64_t id, char **ret_uid, struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(db, "SELECT uid FROM jobs WHERE id = ?", "i", id);
    if (!statement_next_row(db, query, err)) {
        return false;
    }
    *ret_uid = xstrdup(statement_column_text(query, 0));
    return true;
}

bool db_read_tags(struct db *db, int64_t id, json_t **ret_tags, struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(db, "SELECT tags FROM jobs WHERE id = ?", "i", id);
    return statement_next_row(db, query, err) && statement_column_json(query, 0, ret_tags, err);
}

bool db_write_tags(struct db *db, int64_t id, const json_t *tags, struct error *err)
{
    SCOPED(freep) char *text = json_compact(tags);
    SCOPED_STATEMENT *update =
        statement_prepare(db, "UPDATE jobs SET tags = ? WHERE id = ?", "si", text, id);
    return statement_run(db, update, err);
}

bool statement_collect_names(struct db *db, sqlite3_stmt *query, struct strv *out,
                             struct error *err)
{
    while (statement_next_row(db, query, err)) {
        strv_add(out, statement_column_text(query, 0));
    }
    return err->kind == ERROR_NOT_FOUND;
}

bool db_names(struct db *db, struct strv *out, struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(db, "SELECT name FROM jobs ORDER BY id DESC", "");
    return statement_collect_names(db, query, out, err);
}

bool db_unended_before(struct db *db, int64_t id, struct strv *out, struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(
        db, "SELECT name FROM jobs WHERE NOT ended AND id < ? ORDER BY id DESC", "i", id);
    return statement_collect_names(db, query, out, err);
}

bool db_children(struct db *db, int64_t id, struct strv *out, struct error *err)
{
    SCOPED_STATEMENT *query =
        statement_prepare(db, "SELECT name FROM jobs WHERE parent = ? ORDER BY id DESC", "i", id);
    return statement_collect_names(db, query, out, err);
}

bool db_checkpoint_users(struct db *db, const char *uri, struct strv *out, struct error *err)
{
    SCOPED(freep) char *place = save_name_of(uri);
    /* '0' is the character after '/'. */
    SCOPED_STATEMENT *query =
        statement_prepare(db,
                          "SELECT name FROM jobs WHERE checkpoints = ?1 OR "
                          "(checkpoints > ?1 || '/' AND checkpoints < ?1 || '0') "
                          "ORDER BY id DESC",
                          "s", place);
    return statement_collect_names(db, query, out, err);
}

bool db_specs_after(struct db *db, int64_t id, db_spec_visitor *visit, void *arg, struct error *err)
{
    SCOPED_STATEMENT *query =
        statement_prepare(db, "SELECT id, spec FROM jobs WHERE id > ? ORDER BY id", "i", id);
    while (statement_next_row(db, query, err)) {
        SCOPED_JSON json_t *json = NULL;
        SCOPED(spec_freep) struct spec *spec = NULL;
        if (statement_column_json(query, 1, &json, err) && spec_from_json(json, &spec, err)) {
            visit(sqlite3_column_int64(query, 0), spec, arg);
        }
    }
    return err->kind == ERROR_NOT_FOUND;
}

static const char *const order_columns[] = {
    [DB_BY_ID] = "id",
    [DB_BY_NAME] = "name",
    [DB_BY_STATUS] = "json_extract(state, '$.Status')",
};

/* `condition` may use the cursor's text as ?1 and its id as ?2. A plus keeps SQLite from the index
 * of kinds, which is in the order of ids. */
static bool fetch_names(struct db *db, struct db_cursor *cursor, const char *condition,
                        const char *first, struct error *err)
{
    const char *way = cursor->ascending ? "ASC" : "DESC";
    SCOPED(freep)
    char *sql =
        xasprintf("SELECT name, id, %s FROM jobs WHERE %s AND instr(name, ?3) AND %skind = ?4 "
                  "ORDER BY %s %s, id %s LIMIT %d",
                  order_columns[cursor->by], condition, cursor->by == DB_BY_ID ? "" : "+", first,
                  way, way, CURSOR_BATCH);
    SCOPED(freep) char *start = xstrdup(cursor->text);
    SCOPED_STATEMENT *query =
        statement_prepare(db, sql, "siss", start, cursor->id, cursor->part ?: "",
                          (cursor->kind ?: &job_kind_training)->name);
    while (statement_next_row(db, query, err)) {
        strv_add(&cursor->batch, statement_column_text(query, 0));
        cursor->id = sqlite3_column_int64(query, 1);
        str_assign(&cursor->text, statement_column_text(query, 2));
    }
    return err->kind == ERROR_NOT_FOUND;
}

static bool fetch_batch(struct db *db, struct db_cursor *cursor, struct error *err)
{
    const char *column = order_columns[cursor->by];
    const char *beyond = cursor->ascending ? ">" : "<";
    if (!cursor->text) {
        return fetch_names(db, cursor, "1", column, err);
    }
    /* The status has no index, so all rows are sorted only to find the next one. */
    if (cursor->by == DB_BY_STATUS) {
        SCOPED(freep) char *same = xasprintf("%s = ?1 AND id %s ?2", column, beyond);
        bool ok = fetch_names(db, cursor, same, "id", err);
        if (!ok || cursor->batch.len > 0) {
            return ok;
        }
    }
    SCOPED(freep)
    char *later =
        xasprintf("(%s, id) %s (%s, ?2)", column, beyond, cursor->by == DB_BY_ID ? "?2" : "?1");
    return fetch_names(db, cursor, later, column, err);
}

const char *db_cursor_next(struct db *db, struct db_cursor *cursor, struct error *err)
{
    if (cursor->taken == cursor->batch.len) {
        strv_done(&cursor->batch);
        cursor->taken = 0;
        cursor->failed = !fetch_batch(db, cursor, err);
    }
    bool ended = cursor->failed || cursor->batch.len == 0;
    return ended ? NULL : cursor->batch.items[cursor->taken++];
}

void db_cursor_done(struct db_cursor *cursor)
{
    free(cursor->text);
    strv_done(&cursor->batch);
}

bool db_outlines(struct db *db, db_outline_visitor *visit, void *arg, struct error *err)
{
    SCOPED_STATEMENT *query =
        statement_prepare(db,
                          "SELECT id, name, json_extract(state, '$.Status'), ended, "
                          "tags FROM jobs ORDER BY id DESC",
                          "");
    while (statement_next_row(db, query, err)) {
        visit(&(struct db_outline){sqlite3_column_int64(query, 0), statement_column_text(query, 1),
                                   statement_column_text(query, 2), sqlite3_column_int(query, 3),
                                   statement_column_text(query, 4)},
              arg);
    }
    return err->kind == ERROR_NOT_FOUND;
}
