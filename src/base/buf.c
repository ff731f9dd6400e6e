#include "base/buf.h"

#include <assert.h>
#include <string.h>

#include "base/mem.h"

void buf_done(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

char *buf_reserve(struct buf *buf, size_t len)
{
    if (!buf->data || buf->capacity - buf->len <= len) {
        buf->capacity = MAX(buf->len + len + 1, MAX(2 * buf->capacity, 64));
        buf->data = xreallocarray(buf->data, buf->capacity, 1);
        buf->data[buf->len] = '\0';
    }
    return buf->data + buf->len;
}

void buf_set_len(struct buf *buf, size_t len)
{
    assert(len == 0 || len < buf->capacity);
    buf->len = len;
    if (buf->data) {
        buf->data[len] = '\0';
    }
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
    if (len > 0) {
        memcpy(buf_reserve(buf, len), data, len);
        buf_set_len(buf, buf->len + len);
    }
}

void buf_add_str(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_add_char(struct buf *buf, char c)
{
    buf_add(buf, &c, 1);
}

void buf_printf(struct buf *buf, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    char *text = xvasprintf(fmt, args);
    va_end(args);
    buf_add_str(buf, text);
    free(text);
}

void buf_consume(struct buf *buf, size_t len)
{
    assert(len <= buf->len);
    if (len > 0) {
        memmove(buf->data, buf->data + len, buf->len - len);
        buf_set_len(buf, buf->len - len);
    }
}

const char *buf_str(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

char *buf_take(struct buf *buf)
{
    buf_reserve(buf, 0);
    char *data = buf->data;
    *buf = (struct buf){0};
    return data;
}
