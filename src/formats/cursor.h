/* cursor: reads the start of a file, mostly forwards, through a small buffer and with pread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    int fd;
    int64_t origin; /* the offset in `fd` that every other position counts from */
    int64_t size;   /* nothing beyond is read */
    int64_t at;     /* may be set to anything that is not negative */
    bool failed;    /* a read failed, or the file is shorter than `size` */

    int64_t buffer_at;
    int64_t buffer_end;
    uint8_t buffer[16 * 1024];
};

void cursor_init(struct cursor *cursor, int fd, int64_t size);

/* Treats the `size` bytes of `fd` from `origin` on as a file of their own. */
void cursor_init_part(struct cursor *cursor, int fd, int64_t origin, int64_t size);

/* Treats a copy of `data` as the file. What does not fit in the buffer is left out. */
void cursor_init_memory(struct cursor *cursor, const void *data, size_t len);

/* Fills the buffer from `at`. False at the end. */
bool cursor_load(struct cursor *cursor);

/* The next byte, or -1 at the end. */
static inline int cursor_peek(struct cursor *cursor)
{
    bool loaded = cursor->at >= cursor->buffer_at && cursor->at < cursor->buffer_end;
    return loaded || cursor_load(cursor) ? cursor->buffer[cursor->at - cursor->buffer_at] : -1;
}

static inline int cursor_next(struct cursor *cursor)
{
    int byte = cursor_peek(cursor);
    cursor->at += byte >= 0;
    return byte;
}

/* These move on only if they succeed. A number is little-endian, of at most 8 bytes. */
bool cursor_read(struct cursor *cursor, void *data, size_t len);
bool cursor_number(struct cursor *cursor, int bytes, uint64_t *ret_value);
bool cursor_skip(struct cursor *cursor, uint64_t len);
bool cursor_take(struct cursor *cursor, const char *text);

/* Takes a decimal number below 10^18. */
bool cursor_decimal(struct cursor *cursor, uint64_t *ret_value);

/* Passes spaces, tabs and line ends. */
void cursor_skip_space(struct cursor *cursor);

/* Takes `text` after any white space. */
bool cursor_take_token(struct cursor *cursor, const char *text);

/* Moves past the next `text` that starts before `end`. */
bool cursor_find(struct cursor *cursor, const char *text, int64_t end);

/* These move to `offset` first. The number is UINT64_MAX if the file ends before it does. */
uint64_t cursor_number_at(struct cursor *cursor, int64_t offset, int bytes);
bool cursor_take_at(struct cursor *cursor, uint64_t offset, const char *text);
