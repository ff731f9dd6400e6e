/* strv: keeps a list of strings that it owns, usable as argv or envp. All zeros is an empty one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/macro.h"

struct strv {
    char **items; /* NULL-terminated once anything has been added */
    size_t len;
    size_t capacity;
};

void strv_done(struct strv *strv);

void strv_add(struct strv *strv, const char *text);
void strv_add_owned(struct strv *strv, char *text);
void strv_addf(struct strv *strv, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* `items` is NULL-terminated, or NULL. */
void strv_extend(struct strv *strv, char *const *items);

/* Adds the non-empty pieces of `text` between any of the `separators`. */
void strv_split(struct strv *strv, const char *text, const char *separators);

bool strv_has(const struct strv *strv, const char *text);
void strv_sort(struct strv *strv);
char *strv_join(const struct strv *strv, const char *separator);

/* The list as an environment of NAME=VALUE items. A NULL value removes the name. */
const char *strv_getenv(const struct strv *env, const char *name);
void strv_setenv(struct strv *env, const char *name, const char *value);
