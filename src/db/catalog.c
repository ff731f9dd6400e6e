#include "db/catalog.h"

#include "db/statement.h"

static bool store(struct db *db, const char *sql, const char *type, const char *name,
                  const json_t *record, struct error *err)
{
    SCOPED(freep) char *text = json_compact(record);
    SCOPED_STATEMENT *change = statement_prepare(
        db, sql, "ssis", type, name, (int64_t)json_get_bool(record, CATALOG_BUSY), text);
    return statement_run(db, change, err);
}

bool catalog_add(struct db *db, const char *type, const char *name, const json_t *record,
                 struct error *err)
{
    return store(db, "INSERT INTO resources (type, name, busy, record) VALUES (?, ?, ?, ?)", type,
                 name, record, err);
}

bool catalog_write(struct db *db, const char *type, const char *name, const json_t *record,
                   struct error *err)
{
    return store(db, "UPDATE resources SET busy = ?3, record = ?4 WHERE type = ?1 AND name = ?2",
                 type, name, record, err);
}

bool catalog_read(struct db *db, const char *type, const char *name, json_t **ret_record,
                  struct error *err)
{
    SCOPED_STATEMENT *query = statement_prepare(
        db, "SELECT record FROM resources WHERE type = ? AND name = ?", "ss", type, name);
    return statement_next_row(db, query, err) && statement_column_json(query, 0, ret_record, err);
}

bool catalog_delete(struct db *db, const char *type, const char *name, struct error *err)
{
    SCOPED_STATEMENT *delete = statement_prepare(
        db, "DELETE FROM resources WHERE type = ? AND name = ?", "ss", type, name);
    return statement_run(db, delete, err);
}

bool catalog_names(struct db *db, const char *type, const char *prefix, struct strv *out,
                   struct error *err)
{
    /* Names are ASCII, so none has a byte above that of the last character here. */
    SCOPED_STATEMENT *query =
        statement_prepare(db,
                          "SELECT name FROM resources WHERE type = ?1 AND "
                          "name BETWEEN ?2 AND ?2 || char(127) ORDER BY id DESC",
                          "ss", type, prefix);
    return statement_collect_names(db, query, out, err);
}

bool catalog_busy(struct db *db, const char *type, struct strv *out, struct error *err)
{
    SCOPED_STATEMENT *query =
        statement_prepare(db,
                          "SELECT name FROM resources INDEXED BY resources_busy WHERE type = ? AND "
                          "busy ORDER BY id DESC",
                          "s", type);
    return statement_collect_names(db, query, out, err);
}
