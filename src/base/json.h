/* json: adds short forms of the jansson calls that we make most. As there, a getter accepts NULL
 * and values of the wrong type. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/strv.h"

#define SCOPED_JSON SCOPED(json_decrefp)

const char *json_get_str(const json_t *object, const char *key); /* or NULL */
int64_t json_get_int(const json_t *object, const char *key, int64_t otherwise);
bool json_get_bool(const json_t *object, const char *key);
int64_t json_get_ms(const json_t *object, const char *key); /* of a number of seconds; or 0 */

/* The object at `key`, made if it is not there. */
json_t *json_ensure_object(json_t *object, const char *key);

/* A string value from any bytes: invalid UTF-8 is repaired, not refused. */
json_t *json_text(const char *text);

/* A NULL `text` removes the key. */
void json_set_str(json_t *object, const char *key, const char *text);
void json_set_int(json_t *object, const char *key, int64_t value);

json_t *json_from_strings(char *const *items);
void json_to_strings(const json_t *array, struct strv *out);

/* On one line, for the caller to free. */
char *json_compact(const json_t *value);

/* The same, but 0.1 is not written as 0.10000000000000001. */
char *json_shortest(const json_t *value);

/* These skip a byte order mark and refuse repeated keys. Errors give line and column. */
bool json_parse(const char *text, size_t len, json_t **ret_value, struct error *err);
bool json_read(const char *path, size_t limit, json_t **ret_value, struct error *err);

/* As fs_write and fs_replace. */
bool json_write(const char *path, const json_t *value, unsigned mode, struct error *err);
bool json_replace(const char *path, const json_t *value, unsigned mode, struct error *err);
