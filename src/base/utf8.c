#include "base/utf8.h"

#include <string.h>

size_t utf8_decode(const char *text, size_t len, uint32_t *ret_code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (len == 0) {
        return 0;
    }
    if (bytes[0] < 0x80) {
        *ret_code = bytes[0];
        return 1;
    }
    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || size > len) {
        return 0;
    }
    uint32_t code = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    if (code < least[size] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) {
        return 0;
    }
    *ret_code = code;
    return size;
}

void utf8_encode(struct buf *out, uint32_t code)
{
    static const uint32_t lead[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buf_add_char(out, (char)(lead[more] | code >> (6 * more)));
    while (more-- > 0) {
        buf_add_char(out, (char)(0x80 | (code >> (6 * more) & 0x3f)));
    }
}

/* The length of the longest prefix that is valid. */
static size_t valid_span(const char *text, size_t len)
{
    size_t at = 0;
    uint32_t code;
    for (size_t size; (size = utf8_decode(text + at, len - at, &code)) > 0;) {
        at += size;
    }
    return at;
}

static size_t step(const char *text)
{
    uint32_t code;
    return utf8_decode(text, strnlen(text, 4), &code) ?: 1;
}

bool utf8_valid(const char *text, size_t len)
{
    return valid_span(text, len) == len;
}

size_t utf8_count(const char *text)
{
    size_t count = 0;
    for (; *text; text += step(text)) {
        count++;
    }
    return count;
}

size_t utf8_prefix(const char *text, size_t count)
{
    size_t len = 0;
    for (; text[len] && count > 0; count--) {
        len += step(text + len);
    }
    return len;
}

void utf8_repair(struct buf *out, const char *text, size_t len)
{
    for (size_t at = 0; at < len; at++) {
        size_t valid = valid_span(text + at, len - at);
        buf_add(out, text + at, valid);
        at += valid;
        if (at < len) {
            utf8_encode(out, 0xfffd);
        }
    }
}

char *utf8_printable(const char *text)
{
    struct buf out = {0};
    while (*text) {
        uint32_t code;
        size_t size = utf8_decode(text, strnlen(text, 4), &code);
        if (size == 0 || code < 0x20 || (code >= 0x7f && code < 0xa0)) {
            buf_printf(&out, "\\x%02x", (unsigned char)*text++);
        } else {
            buf_add(&out, text, size);
            text += size;
        }
    }
    return buf_take(&out);
}
