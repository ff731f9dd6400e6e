/* records: names the objects in which a mirror keeps its own records, and reads and writes them.
 * docs/internals/formats.md describes them. */
#pragma once

#include "base/json.h"
#include "store/store.h"

#define RECORDS_HOME STORE_PRIVATE "/hosts/main/"
#define RECORDS_HEAD RECORDS_HOME "head"
#define RECORDS_JOURNAL RECORDS_HOME "journal/"
#define RECORDS_SIDE RECORDS_HOME "side/"
#define RECORDS_OFFERS RECORDS_HOME "offers/"
#define RECORDS_INTENT RECORDS_HOME "intent"

/* The name of a segment that was written before the prefix had a head starts with this. */
#define RECORDS_ADOPTED "0-"

#define RECORDS_MAX_BYTES ((size_t)1 << 30)

/* For records that are missing or damaged. */
#define RECORDS_HINT "to take the prefix as it is, delete its " STORE_PRIVATE "/"

/* Like store_read into an empty `text`, and store_write, but `progress` counts only users'
 * files. */
bool records_read(struct store *store, const char *key, struct buf *text, struct progress *progress,
                  struct store_object *ret_object, struct error *err);
bool records_write(struct store *store, const char *key, const struct buf *text,
                   const struct store_condition *condition, struct progress *progress,
                   struct store_object *ret_object, struct error *err);

char *records_side_key(const char *name);

/* Puts the object's place in front of the error. Returns false. */
bool records_name_error(const struct store *store, const char *key, struct error *err);

/* A number of a record that cannot be negative, or so large that adding to it overflows. */
int64_t records_get_count(const json_t *object, const char *key);

/* Side copies and segments are named after who wrote them for which part, so that whoever tidies
 * the prefix can tell garbage from what is still on its way to the head. */
struct record_name {
    uint32_t run;
    uint32_t host;  /* RECORD_NAME_HEAD for a segment that the head's writer made */
    int64_t serial; /* of the host's part, or the head's turn */
};

enum { RECORD_NAME_HEAD = 0xffff };

/* Returns a name that has not been used. Any thread may call it. */
char *record_name_new(struct record_name origin);
bool record_name_parse(const char *name, struct record_name *ret_origin);
