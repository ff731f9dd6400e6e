/* schema: checks the shape and limits of a request against a table of its fields. Pure. */
#pragma once

#include "base/json.h"

enum field_type {
    FIELD_ECHOED, /* an object whose members mean nothing off AWS, or are checked elsewhere */
    FIELD_REFUSED,
    FIELD_BOOL,
    FIELD_INT,
    FIELD_NUMBER,
    FIELD_TEXT,
    FIELD_OBJECT,
    FIELD_LIST,
    FIELD_MAP,
};

struct field {
    const char *name;
    enum field_type type;
    bool required;
    int64_t min; /* of a number, or of a count of characters, items or entries */
    int64_t max;
    const char *choices; /* separated by spaces */
    bool (*check)(const char *text, struct error *err);
    const struct field *members; /* of an object, ending with a nameless one */
    const struct field *item;    /* of a list or a map */
    const struct field *key;     /* of a map */
};

#define TEXT(least, most) .type = FIELD_TEXT, .min = (least), .max = (most)
#define ONE_OF(words) TEXT(0, 256), .choices = (words)
#define INT(least, most) .type = FIELD_INT, .min = (least), .max = (most)
#define OBJECT(fields) .type = FIELD_OBJECT, .members = (fields)
#define LIST(most, ...)                                                                            \
    .type = FIELD_LIST, .max = (most), .item = &(const struct field)                               \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define MAP(most, keys, values) .type = FIELD_MAP, .max = (most), .key = &(keys), .item = &(values)
#define NUMBER .type = FIELD_NUMBER
#define BOOL .type = FIELD_BOOL
#define ECHOED .type = FIELD_ECHOED
#define REFUSED .type = FIELD_REFUSED
#define REQUIRED .required = true
#define URI TEXT(1, 4096)

/* `path` is where the value is in its request, or "" for all of it. Errors name the field. */
bool schema_check(const struct field *field, const json_t *value, const char *path,
                  struct error *err);
