#include "aws/wire.h"

#include <assert.h>
#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/mem.h"

void wire_add_encoded(struct buf *out, const char *text, const char *keep)
{
    for (; *text; text++) {
        unsigned char c = (unsigned char)*text;
        if (isalnum(c) || strchr("-._~", c) || strchr(keep, c)) {
            buf_add_char(out, *text);
        } else {
            buf_printf(out, "%%%02X", c);
        }
    }
}

void wire_add_param(struct buf *query, const char *name, const char *value)
{
    if (query->len > 0) {
        buf_add_char(query, '&');
    }
    wire_add_encoded(query, name, "");
    buf_add_char(query, '=');
    wire_add_encoded(query, value, "");
}

char *wire_decode(const char *text)
{
    SCOPED(buf_done) struct buf out = {0};
    for (; *text; text++) {
        char c = *text;
        if (c == '+') {
            c = ' ';
        } else if (c == '%' && isxdigit((unsigned char)text[1]) &&
                   isxdigit((unsigned char)text[2])) {
            c = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
        if (c == '\0') {
            return NULL;
        }
        buf_add_char(&out, c);
    }
    return buf_take(&out);
}

struct wire_text wire_base64(const void *data, size_t len)
{
    struct wire_text encoded;
    assert(len <= 64);
    EVP_EncodeBlock((unsigned char *)encoded.text, data, (int)len);
    return encoded;
}

bool wire_parse_time(const char *text, int64_t *ret_wall_ms)
{
    struct tm tm = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &tm) : NULL;
    if (!rest) {
        return false;
    }
    int64_t fraction_ms = 0;
    if (*rest == '.') {
        for (int scale = 100; isdigit((unsigned char)*++rest); scale /= 10) {
            fraction_ms += (*rest - '0') * scale;
        }
    }
    struct tm zone = {0};
    rest = *rest ? strptime(rest, "%z", &zone) : rest;
    if (!rest || *rest) {
        return false;
    }
    *ret_wall_ms = (timegm(&tm) - zone.tm_gmtoff) * SECOND_MS + fraction_ms;
    return true;
}
