/* pytext: holds Python's strings as C strings.
 *
 * They are UTF-8, except that U+0000 is the bytes C0 80 and a lone surrogate takes three bytes. As
 * in Python's file names, any other invalid byte stands for one of U+DC80 to U+DCFF. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

/* Returns the character at *cursor, which must not be at the end, and moves past it. */
uint32_t pytext_next(const char **cursor);
void pytext_add(struct buf *out, uint32_t code);

/* By code point. */
int pytext_compare(const char *a, const char *b);

/* Whether it can be an argument or a variable: it has no U+0000 and no lone surrogate. */
bool pytext_is_passable(const char *text);

/* str.isprintable and str.upper, as of Python 3.11. */
bool pytext_is_printable(uint32_t code);
char *pytext_upper(const char *text);
