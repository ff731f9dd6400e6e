/* utf8: decodes UTF-8 strictly, and repairs text that must go into JSON or onto a terminal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

/* The length of the character that starts `text`, or 0 if that is not valid UTF-8. */
size_t utf8_decode(const char *text, size_t len, uint32_t *ret_code);
void utf8_encode(struct buf *out, uint32_t code);

bool utf8_valid(const char *text, size_t len);

/* Characters, with each invalid byte as one. */
size_t utf8_count(const char *text);

/* The length in bytes of the first `count` characters. */
size_t utf8_prefix(const char *text, size_t count);

/* Adds `text` with U+FFFD for each invalid byte. */
void utf8_repair(struct buf *out, const char *text, size_t len);

/* A copy with invalid bytes and control characters as \xNN, for naming an odd file. */
char *utf8_printable(const char *text);
