/* pyvalue: parses a text as Python's `json` module does, and prints the value as Python does.
 *
 * Scripts see their hyperparameters only after that round trip. jansson cannot stand in: Python has
 * NaN and integers of any size, and prints floats its own way. All text here is pytext.h's. */
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "base/vec.h"

enum pyvalue_kind { PY_NONE, PY_BOOL, PY_INT, PY_FLOAT, PY_STR, PY_LIST, PY_DICT };

enum { PYVALUE_MAX_DEPTH = 500 };

struct pyvalue {
    enum pyvalue_kind kind;
    bool truth;                  /* PY_BOOL */
    double real;                 /* PY_FLOAT */
    char *text;                  /* PY_STR, or the digits of a PY_INT */
    VEC(struct pyvalue *) items; /* PY_LIST and PY_DICT, in the order they were added */
    struct map index;            /* PY_DICT: key to item */
    char *key;                   /* of an item in a PY_DICT */
};

struct pyvalue *pyvalue_new(enum pyvalue_kind kind);
struct pyvalue *pyvalue_bool(bool truth);
struct pyvalue *pyvalue_int(int64_t number);
struct pyvalue *pyvalue_str(const char *text); /* NULL gives None */
struct pyvalue *pyvalue_copy(const struct pyvalue *value);
void pyvalue_free(struct pyvalue *value);
DEFINE_FREEP(struct pyvalue, pyvalue_free)

/* Both take over `item`. A key that is set again keeps its place. */
void pyvalue_append(struct pyvalue *list, struct pyvalue *item);
void pyvalue_set(struct pyvalue *dict, const char *key, struct pyvalue *item);

/* These accept NULL and values of the wrong kind, and then give NULL or false. */
const struct pyvalue *pyvalue_get(const struct pyvalue *dict, const char *key);
const char *pyvalue_get_str(const struct pyvalue *dict, const char *key);
bool pyvalue_has_str(const struct pyvalue *list, const char *text);
bool pyvalue_is_true(const struct pyvalue *value);

/* A dict's items by key, NULL-terminated. The caller frees the array only. */
const struct pyvalue **pyvalue_sorted(const struct pyvalue *dict);

/* json.loads. The error gives the line. */
bool pyvalue_parse(const char *text, struct pyvalue **ret_value, struct error *err);

/* json.dumps, in ASCII, with sorted keys and no spaces. */
char *pyvalue_to_json(const struct pyvalue *value);

/* str() */
char *pyvalue_to_str(const struct pyvalue *value);
