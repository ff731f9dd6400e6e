#include "base/text.h"

#include <string.h>

#include "base/fs.h"
#include "base/str.h"
#include "base/utf8.h"

#define JSON_SPACE " \t\r\n"

static bool starts(const char *text, size_t len, const char *prefix)
{
    return len >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

bool text_check(const char *text, size_t len, struct error *err)
{
    if (starts(text, len, "\xff\xfe") || starts(text, len, "\xfe\xff")) {
        return error_set(err, ERROR_INVALID, "the text is UTF-16; save it as UTF-8");
    }
    return !memchr(text, '\0', len) ||
           error_set(err, ERROR_INVALID,
                     "the text has NUL bytes, as UTF-16 and binary files do; save it as UTF-8");
}

bool text_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    if (!fs_read(path, limit, out, err)) {
        return false;
    }
    if (!text_check(buf_str(out), out->len, err)) {
        return error_wrap(err, "%s", path);
    }
    buf_consume(out, (size_t)(str_skip_bom(buf_str(out)) - buf_str(out)));
    return true;
}

static bool closes_next(const char *text, size_t len)
{
    while (len > 0 && strchr(JSON_SPACE, *text)) {
        text++;
        len--;
    }
    return len > 0 && (*text == '}' || *text == ']');
}

/* These two look at the first character of `text`. */
static const char *slip_in_string(const char *text, size_t len)
{
    if (*text == '\n' || *text == '\r') {
        return "a string runs past the end of its line; close it with a straight quote, or write "
               "the break as \\n";
    }
    bool bad_escape = *text == '\\' && len > 1 && !strchr("\"\\/bfnrtu", text[1]);
    return bad_escape ? "a backslash in a string must be doubled" : NULL;
}

static const char *slip_between_strings(const char *text, size_t len)
{
    static const struct {
        const char *marks[6];
        const char *slip;
    } slips[] = {
        {{"//", "/*", "#"}, "JSON has no comments; remove this one"},
        {{"\u201c", "\u201d", "\u201e", "\u2018", "\u2019"},
         "a curly quote; type a straight double quote"},
        {{"'"}, "a single quote; strings take double quotes"},
        {{"\u00a0", "\u202f", "\u3000", "\u200b", "\ufeff"},
         "an invisible character, such as a no-break space; delete it"},
        {{"True", "False", "None"}, "a word of Python's; write true, false or null"},
        {{"```"}, "a Markdown fence; remove that line"},
    };
    for (size_t i = 0; i < ARRAY_LEN(slips); i++) {
        for (const char *const *mark = slips[i].marks; *mark; mark++) {
            if (**mark == *text && starts(text, len, *mark)) {
                return slips[i].slip;
            }
        }
    }
    bool last_comma = *text == ',' && closes_next(text + 1, len - 1);
    return last_comma ? "a comma follows the last item; remove it" : NULL;
}

bool text_check_json(const char *text, size_t len, size_t stop, struct error *err)
{
    if (!text_check(text, len, err)) {
        return false;
    }
    bool quoted = false;
    bool escaped = false;
    for (size_t at = 0, size; at < len && at <= stop; at += size) {
        uint32_t code;
        size = utf8_decode(text + at, len - at, &code);
        const char *slip = size == 0 ? "the text is not UTF-8; save it as that"
                           : escaped ? NULL
                           : quoted  ? slip_in_string(text + at, len - at)
                                     : slip_between_strings(text + at, len - at);
        if (slip) {
            return error_set(err, ERROR_INVALID, "%s", slip);
        }
        quoted ^= !escaped && code == '"';
        escaped = quoted && !escaped && code == '\\';
    }
    return len > 0 || error_set(err, ERROR_INVALID, "the text is empty");
}
