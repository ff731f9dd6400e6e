#include "formats/cursor.h"

#include <string.h>

#include "base/fs.h"

void cursor_init(struct cursor *cursor, int fd, int64_t size)
{
    cursor_init_part(cursor, fd, 0, size);
}

void cursor_init_part(struct cursor *cursor, int fd, int64_t origin, int64_t size)
{
    *cursor = (struct cursor){.fd = fd, .origin = origin, .size = size};
}

void cursor_init_memory(struct cursor *cursor, const void *data, size_t len)
{
    cursor_init(cursor, -1, (int64_t)MIN(len, sizeof(cursor->buffer)));
    memcpy(cursor->buffer, data, (size_t)cursor->size);
    cursor->buffer_end = cursor->size;
}

bool cursor_load(struct cursor *cursor)
{
    int64_t len = MIN(cursor->size - cursor->at, (int64_t)sizeof(cursor->buffer));
    if (len <= 0 || cursor->failed) {
        return false;
    }
    struct error ignored;
    cursor->failed = !fd_pread_all(cursor->fd, cursor->buffer, (size_t)len,
                                   cursor->origin + cursor->at, &ignored);
    cursor->buffer_at = cursor->at;
    cursor->buffer_end = cursor->failed ? cursor->at : cursor->at + len;
    return !cursor->failed;
}

bool cursor_read(struct cursor *cursor, void *data, size_t len)
{
    int64_t start = cursor->at;
    for (size_t done = 0; done < len;) {
        if (cursor_peek(cursor) < 0) {
            cursor->at = start;
            return false;
        }
        size_t part = MIN(len - done, (size_t)(cursor->buffer_end - cursor->at));
        memcpy((uint8_t *)data + done, cursor->buffer + (cursor->at - cursor->buffer_at), part);
        cursor->at += (int64_t)part;
        done += part;
    }
    return true;
}

bool cursor_number(struct cursor *cursor, int bytes, uint64_t *ret_value)
{
    uint8_t data[8] = {0};
    if (!cursor_read(cursor, data, (size_t)bytes)) {
        return false;
    }
    *ret_value = 0;
    for (int i = 0; i < bytes; i++) {
        *ret_value |= (uint64_t)data[i] << 8 * i;
    }
    return true;
}

bool cursor_skip(struct cursor *cursor, uint64_t len)
{
    if (cursor->at > cursor->size || len > (uint64_t)(cursor->size - cursor->at)) {
        return false;
    }
    cursor->at += (int64_t)len;
    return true;
}

bool cursor_take(struct cursor *cursor, const char *text)
{
    int64_t start = cursor->at;
    for (; *text; text++) {
        if (cursor_next(cursor) != (uint8_t)*text) {
            cursor->at = start;
            return false;
        }
    }
    return true;
}

bool cursor_decimal(struct cursor *cursor, uint64_t *ret_value)
{
    enum { MAX_DIGITS = 18 };
    int64_t start = cursor->at;
    uint64_t value = 0;
    for (int c; (c = cursor_peek(cursor)) >= '0' && c <= '9'; cursor->at++) {
        if (cursor->at - start == MAX_DIGITS) {
            cursor->at = start;
            return false;
        }
        value = 10 * value + (uint64_t)(c - '0');
    }
    if (cursor->at > start) {
        *ret_value = value;
    }
    return cursor->at > start;
}

void cursor_skip_space(struct cursor *cursor)
{
    for (int c; (c = cursor_peek(cursor)) == ' ' || c == '\n' || c == '\t' || c == '\r';) {
        cursor->at++;
    }
}

uint64_t cursor_number_at(struct cursor *cursor, int64_t offset, int bytes)
{
    uint64_t value = UINT64_MAX;
    cursor->at = offset;
    cursor_number(cursor, bytes, &value);
    return value;
}

bool cursor_take_at(struct cursor *cursor, uint64_t offset, const char *text)
{
    cursor->at = 0;
    return cursor_skip(cursor, offset) && cursor_take(cursor, text);
}

bool cursor_take_token(struct cursor *cursor, const char *text)
{
    cursor_skip_space(cursor);
    return cursor_take(cursor, text);
}

bool cursor_find(struct cursor *cursor, const char *text, int64_t end)
{
    for (; cursor->at < end && !cursor->failed; cursor->at++) {
        if (cursor_peek(cursor) == (uint8_t)text[0] && cursor_take(cursor, text)) {
            return true;
        }
    }
    return false;
}
