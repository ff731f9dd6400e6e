/* buf: holds bytes in a buffer that grows. All zeros is an empty one. A NUL always follows the
 * content. */
#pragma once

#include <stddef.h>

#include "base/macro.h"

struct buf {
    char *data; /* NULL until something is added; buf_str never is */
    size_t len;
    size_t capacity;
};

void buf_done(struct buf *buf);

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_add_str(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char c);
void buf_printf(struct buf *buf, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Returns room for `len` more bytes. Fill some, then call buf_set_len. */
char *buf_reserve(struct buf *buf, size_t len);
void buf_set_len(struct buf *buf, size_t len);

/* Removes the first `len` bytes. */
void buf_consume(struct buf *buf, size_t len);

const char *buf_str(const struct buf *buf);

/* Hands the content to the caller, never as NULL, and leaves the buffer empty. */
char *buf_take(struct buf *buf);
