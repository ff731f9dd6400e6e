/* catalog: keeps what the API has besides jobs, such as models and pipelines, as JSON objects that
 * are found by type and name. The database's version covers their form. */
#pragma once

#include "db/db.h"

/* A record in which this is true has work pending, and is found quickly. */
#define CATALOG_BUSY "Busy"

/* A name that is taken gives ERROR_CONFLICT; a record that is not there, ERROR_NOT_FOUND. */
bool catalog_add(struct db *db, const char *type, const char *name, const json_t *record,
                 struct error *err);
bool catalog_read(struct db *db, const char *type, const char *name, json_t **ret_record,
                  struct error *err);

/* Neither minds if the record is gone. */
bool catalog_write(struct db *db, const char *type, const char *name, const json_t *record,
                   struct error *err);
bool catalog_delete(struct db *db, const char *type, const char *name, struct error *err);

/* Add names to `out`, newest first: those that start with `prefix`, or those that are busy. */
bool catalog_names(struct db *db, const char *type, const char *prefix, struct strv *out,
                   struct error *err);
bool catalog_busy(struct db *db, const char *type, struct strv *out, struct error *err);
