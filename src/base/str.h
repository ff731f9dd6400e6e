/* str: tests and converts C strings. Nothing here depends on the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

/* NULL equals only NULL. */
bool str_eq(const char *a, const char *b);

/* True for NULL too. */
static inline bool str_empty(const char *text)
{
    return !text || !*text;
}

/* What follows `prefix`, or NULL if `text` does not start with it. */
const char *str_after(const char *text, const char *prefix);
bool str_starts(const char *text, const char *prefix);
bool str_ends(const char *text, const char *suffix);

/* Cuts white space off both ends, in place. */
char *str_trim(char *text);

/* The text after a leading UTF-8 byte order mark, if it has one. */
const char *str_skip_bom(const char *text);

/* Frees *slot and stores a copy of `text`, which may be NULL or *slot itself. */
void str_assign(char **slot, const char *text);

/* The whole text as a decimal number within the bounds. */
bool str_to_int(const char *text, int64_t min, int64_t max, int64_t *ret_value);

/* Lower-case hexadecimal. */
void str_add_hex(struct buf *out, const void *data, size_t len);

/* `word`, quoted if need be, for a command that a person will paste into a shell. */
void str_add_shell_word(struct buf *out, const char *word);

/* The one of the NULL-terminated `choices` that `typed` is a likely slip for, or NULL. */
const char *str_closest(const char *typed, const char *const *choices);
