/* wire: spells names, bytes and times as AWS protocols do. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

/* Percent-encodes all but letters, digits, "-._~" and the characters in `keep`. */
void wire_add_encoded(struct buf *out, const char *text, const char *keep);

/* Adds "name=value" to a query or a form, after an "&" unless it is the first. */
void wire_add_param(struct buf *query, const char *name, const char *value);

/* Undoes percent-encoding, and reads "+" as a space. NULL if the result would hold a NUL. */
char *wire_decode(const char *text);

/* At most 64 bytes. Returned by value, like units_text. */
struct wire_text {
    char text[92];
};

struct wire_text wire_base64(const void *data, size_t len);

/* "2025-01-31T14:05:09Z", with or without a fraction, or with an offset such as "+01:00". */
bool wire_parse_time(const char *text, int64_t *ret_wall_ms);
