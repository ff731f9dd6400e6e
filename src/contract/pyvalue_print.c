#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "contract/pytext.h"
#include "contract/pyvalue.h"

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
};

static bool reads_back(struct decimal decimal, double real)
{
    char text[40];
    snprintf(text, sizeof(text), "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return strtod(text, NULL) == real;
}

/* The fewest digits that read back as `real`, which is finite and not negative. */
static struct decimal shortest(double real)
{
    for (int precision = 0;; precision++) {
        char text[40];
        snprintf(text, sizeof(text), "%.*e", precision, real);
        struct decimal decimal = {0};
        const char *at = text;
        for (; *at != 'e'; at++) {
            decimal.digits =
                *at == '.' ? decimal.digits : 10 * decimal.digits + (uint64_t)(*at - '0');
        }
        decimal.exponent = (int)strtol(at + 1, NULL, 10) - precision;
        if (reads_back(decimal, real)) {
            return decimal;
        }
        /* The gap above a power of two is twice that below, so the farther neighbour may fit. */
        decimal.digits++;
        if (reads_back(decimal, real)) {
            return decimal;
        }
    }
}

static void add_float(struct buf *out, double real, const char *nan, const char *infinity)
{
    static const char zeros[] = "0000000000000000";
    if (isnan(real)) {
        buf_add_str(out, nan);
        return;
    }
    buf_add_str(out, signbit(real) ? "-" : "");
    if (isinf(real)) {
        buf_add_str(out, infinity);
        return;
    }
    struct decimal decimal = shortest(fabs(real));
    char digits[24];
    int len = snprintf(digits, sizeof(digits), "%" PRIu64, decimal.digits);
    int point = len + decimal.exponent;
    if (point < -3 || point > 16) {
        buf_printf(out, "%c%s%se%+03d", digits[0], len > 1 ? "." : "", digits + 1, point - 1);
    } else if (point <= 0) {
        buf_printf(out, "0.%.*s%s", -point, zeros, digits);
    } else if (point >= len) {
        buf_printf(out, "%s%.*s.0", digits, point - len, zeros);
    } else {
        buf_printf(out, "%.*s.%s", point, digits, digits + point);
    }
}

/* Adds a backslash and a letter if `code` is one of `meanings`. */
static bool add_escape(struct buf *out, uint32_t code, const char *meanings, const char *letters)
{
    const char *meaning = code > 0 && code < 0x80 ? strchr(meanings, (int)code) : NULL;
    if (meaning) {
        buf_printf(out, "\\%c", letters[meaning - meanings]);
    }
    return meaning != NULL;
}

static void add_json_string(struct buf *out, const char *text)
{
    buf_add_char(out, '"');
    while (*text) {
        uint32_t code = pytext_next(&text);
        if (add_escape(out, code, "\"\\\b\f\n\r\t", "\"\\bfnrt")) {
            continue;
        }
        if (code >= 0x20 && code < 0x7f) {
            buf_add_char(out, (char)code);
        } else if (code < 0x10000) {
            buf_printf(out, "\\u%04x", code);
        } else {
            buf_printf(out, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10),
                       0xdc00 + (code & 0x3ff));
        }
    }
    buf_add_char(out, '"');
}

static void add_repr_string(struct buf *out, const char *text)
{
    char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
    buf_add_char(out, quote);
    while (*text) {
        uint32_t code = pytext_next(&text);
        if (add_escape(out, code, "\\\n\r\t", "\\nrt")) {
            continue;
        }
        if (code == (uint32_t)quote) {
            buf_printf(out, "\\%c", quote);
        } else if (pytext_is_printable(code)) {
            pytext_add(out, code);
        } else {
            buf_printf(out,
                       code < 0x100     ? "\\x%02x"
                       : code < 0x10000 ? "\\u%04x"
                                        : "\\U%08x",
                       code);
        }
    }
    buf_add_char(out, quote);
}

struct notation {
    const char *none, *yes, *no, *nan, *infinity, *comma, *colon;
    bool sorts_keys;
    void (*add_string)(struct buf *out, const char *text);
};

static const struct notation json_notation = {
    "null", "true", "false", "NaN", "Infinity", ",", ":", true, add_json_string,
};
static const struct notation repr_notation = {
    "None", "True", "False", "nan", "inf", ", ", ": ", false, add_repr_string,
};

static void add_value(struct buf *out, const struct pyvalue *value,
                      const struct notation *notation);

static void add_container(struct buf *out, const struct pyvalue *container,
                          const struct notation *notation)
{
    bool dict = container->kind == PY_DICT;
    SCOPED(freep)
    const struct pyvalue **sorted = dict && notation->sorts_keys ? pyvalue_sorted(container) : NULL;
    buf_add_char(out, dict ? '{' : '[');
    for (size_t i = 0; i < container->items.len; i++) {
        const struct pyvalue *item = sorted ? sorted[i] : container->items.items[i];
        buf_add_str(out, i > 0 ? notation->comma : "");
        if (dict) {
            notation->add_string(out, item->key);
            buf_add_str(out, notation->colon);
        }
        add_value(out, item, notation);
    }
    buf_add_char(out, dict ? '}' : ']');
}

static void add_value(struct buf *out, const struct pyvalue *value, const struct notation *notation)
{
    switch (value->kind) {
    case PY_NONE:
        buf_add_str(out, notation->none);
        break;
    case PY_BOOL:
        buf_add_str(out, value->truth ? notation->yes : notation->no);
        break;
    case PY_INT:
        buf_add_str(out, value->text);
        break;
    case PY_FLOAT:
        add_float(out, value->real, notation->nan, notation->infinity);
        break;
    case PY_STR:
        notation->add_string(out, value->text);
        break;
    case PY_LIST:
    case PY_DICT:
        add_container(out, value, notation);
        break;
    }
}

char *pyvalue_to_json(const struct pyvalue *value)
{
    struct buf out = {0};
    add_value(&out, value, &json_notation);
    return buf_take(&out);
}

char *pyvalue_to_str(const struct pyvalue *value)
{
    if (value->kind == PY_STR) {
        return xstrdup(value->text);
    }
    struct buf out = {0};
    add_value(&out, value, &repr_notation);
    return buf_take(&out);
}
