/* Each function moves the cursor past what it has read, and leaves it at the fault if it fails. */
#include <math.h>
#include <string.h>

#include "base/str.h"
#include "contract/pytext.h"
#include "contract/pyvalue.h"

#define DIGITS "0123456789"

/* After a failure, `at` and `depth` are where it happened. */
static struct pyvalue *parse_value(const char **at, int *depth);

static void skip_space(const char **at)
{
    *at += strspn(*at, " \t\n\r");
}

static bool take(const char **at, const char *word)
{
    const char *rest = str_after(*at, word);
    if (rest) {
        *at = rest;
    }
    return rest != NULL;
}

static bool take_token(const char **at, const char *token)
{
    skip_space(at);
    return take(at, token);
}

/* Reads \uXXXX if it is there and within the bounds. */
static bool take_code(const char **at, uint32_t min, uint32_t max, uint32_t *ret_code)
{
    const char *digits = str_after(*at, "\\u");
    char hex[5] = "";
    if (digits) {
        memcpy(hex, digits, strnlen(digits, 4));
    }
    uint32_t code = (uint32_t)strtoul(hex, NULL, 16);
    if (strspn(hex, DIGITS "abcdefABCDEF") != 4 || code < min || code > max) {
        return false;
    }
    *at += 6;
    *ret_code = code;
    return true;
}

static bool parse_escape(const char **at, struct buf *out)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    uint32_t code;
    uint32_t low;
    if (take_code(at, 0, 0xffff, &code)) {
        if (code >= 0xd800 && code <= 0xdbff && take_code(at, 0xdc00, 0xdfff, &low)) {
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
        pytext_add(out, code);
        return true;
    }
    const char *letter = memchr(letters, (*at)[1], sizeof(letters) - 1);
    if (letter) {
        buf_add_char(out, meanings[letter - letters]);
        *at += 2;
    }
    return letter != NULL;
}

static char *parse_string(const char **at)
{
    if (!take_token(at, "\"")) {
        return NULL;
    }
    SCOPED(buf_done) struct buf text = {0};
    while (!take(at, "\"")) {
        if ((unsigned char)**at < 0x20) {
            return NULL;
        }
        if (**at != '\\') {
            buf_add_char(&text, *(*at)++);
        } else if (!parse_escape(at, &text)) {
            return NULL;
        }
    }
    return buf_take(&text);
}

static struct pyvalue *new_float(double real)
{
    struct pyvalue *value = pyvalue_new(PY_FLOAT);
    value->real = real;
    return value;
}

static struct pyvalue *parse_number(const char **at)
{
    const char *digits = *at + (**at == '-');
    const char *whole_end = digits + (*digits == '0' ? 1 : strspn(digits, DIGITS));
    if (whole_end == digits) {
        return NULL;
    }
    const char *end = whole_end;
    if (*end == '.' && strspn(end + 1, DIGITS) > 0) {
        end += 1 + strspn(end + 1, DIGITS);
    }
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        size_t len = strspn(exponent, DIGITS);
        end = len > 0 ? exponent + len : end;
    }
    SCOPED(freep) char *text = xstrndup(*at, (size_t)(end - *at));
    *at = end;
    if (end != whole_end) {
        return new_float(strtod(text, NULL));
    }
    struct pyvalue *value = pyvalue_new(PY_INT);
    value->text = xstrdup(str_eq(text, "-0") ? "0" : text);
    return value;
}

static bool parse_item(const char **at, struct pyvalue *container, int *depth)
{
    SCOPED(freep) char *key = NULL;
    if (container->kind == PY_DICT) {
        key = parse_string(at);
        if (!key || !take_token(at, ":")) {
            return false;
        }
    }
    struct pyvalue *item = parse_value(at, depth);
    if (!item) {
        return false;
    }
    if (key) {
        pyvalue_set(container, key, item);
    } else {
        pyvalue_append(container, item);
    }
    return true;
}

static struct pyvalue *parse_container(const char **at, enum pyvalue_kind kind, int *depth)
{
    const char *closer = kind == PY_DICT ? "}" : "]";
    SCOPED(pyvalue_freep) struct pyvalue *container = pyvalue_new(kind);
    if (take_token(at, closer)) {
        return TAKE(container);
    }
    ++*depth;
    do {
        if (*depth > PYVALUE_MAX_DEPTH || !parse_item(at, container, depth)) {
            return NULL;
        }
    } while (take_token(at, ","));
    --*depth;
    return take_token(at, closer) ? TAKE(container) : NULL;
}

static struct pyvalue *parse_value(const char **at, int *depth)
{
    static const struct {
        const char *word;
        struct pyvalue value;
    } constants[] = {
        {"null", {.kind = PY_NONE}},
        {"true", {.kind = PY_BOOL, .truth = true}},
        {"false", {.kind = PY_BOOL}},
        {"NaN", {.kind = PY_FLOAT, .real = NAN}},
        {"Infinity", {.kind = PY_FLOAT, .real = INFINITY}},
        {"-Infinity", {.kind = PY_FLOAT, .real = -INFINITY}},
    };
    skip_space(at);
    for (size_t i = 0; i < ARRAY_LEN(constants); i++) {
        if (take(at, constants[i].word)) {
            return pyvalue_copy(&constants[i].value);
        }
    }
    if (**at == '[' || **at == '{') {
        return parse_container(at, *(*at)++ == '{' ? PY_DICT : PY_LIST, depth);
    }
    if (**at != '"') {
        return parse_number(at);
    }
    SCOPED(freep) char *text = parse_string(at);
    return text ? pyvalue_str(text) : NULL;
}

bool pyvalue_parse(const char *text, struct pyvalue **ret_value, struct error *err)
{
    const char *at = text;
    int depth = 0;
    SCOPED(pyvalue_freep) struct pyvalue *value = parse_value(&at, &depth);
    if (depth > PYVALUE_MAX_DEPTH) {
        return error_set(err, ERROR_INVALID, "nested more than %d levels deep; flatten it",
                         PYVALUE_MAX_DEPTH);
    }
    if (value) {
        skip_space(&at);
    }
    if (!value || *at) {
        size_t line = 1;
        size_t column = 1;
        for (const char *c = text; c < at; c++) {
            line += *c == '\n';
            column = *c == '\n' ? 1 : column + ((*c & 0xc0) != 0x80);
        }
        return error_set(err, ERROR_INVALID, "not valid JSON at line %zu, column %zu", line,
                         column);
    }
    *ret_value = TAKE(value);
    return true;
}
