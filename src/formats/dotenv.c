#include "formats/dotenv.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"

#define BLANKS " \t"

/* References could otherwise double a value on each line. */
#define VALUE_MAX_BYTES (128 * KIB)

enum { VARIABLES_MAX = 1000, DEFAULTS_MAX_DEPTH = 8 };

struct reader {
    const char *at;
    const struct strv *outside;
    struct strv *variables;
};

static void skip_blanks(struct reader *reader)
{
    reader->at += strspn(reader->at, BLANKS);
}

static size_t name_len(const char *text)
{
    size_t len = 0;
    while (isalpha((unsigned char)text[len]) || text[len] == '_' ||
           (len > 0 && isdigit((unsigned char)text[len]))) {
        len++;
    }
    return len;
}

static const char *look_up(const struct reader *reader, const char *text, size_t len)
{
    SCOPED(freep) char *name = xstrndup(text, len);
    return strv_getenv(reader->variables, name) ?: strv_getenv(reader->outside, name);
}

/* Returns the brace that ends a default, or else some other character. */
static const char *find_default_end(const char *text)
{
    for (int depth = 1; *text && *text != '\n' && depth <= DEFAULTS_MAX_DEPTH; text++) {
        depth += str_starts(text, "${") - (*text == '}');
        if (depth == 0) {
            return text;
        }
    }
    return "";
}

/* Returns false if the '$' is plain text. An unset $NAME is, since passwords hold such things. */
static bool expand(struct reader *reader, struct buf *value)
{
    bool is_braced = reader->at[1] == '{';
    const char *name = reader->at + 1 + is_braced;
    size_t len = name_len(name);
    const char *known = len > 0 ? look_up(reader, name, len) : NULL;
    const char *otherwise = is_braced ? str_after(name + len, ":-") : NULL;
    const char *end = otherwise ? find_default_end(otherwise) : name + len;
    if (len == 0 || (is_braced ? *end != '}' : !known)) {
        return false;
    }
    if (otherwise && str_empty(known)) {
        for (reader->at = otherwise; reader->at < end && value->len <= VALUE_MAX_BYTES;) {
            if (*reader->at != '$' || !expand(reader, value)) {
                buf_add_char(value, *reader->at++);
            }
        }
    } else {
        buf_add_str(value, known ?: "");
    }
    reader->at = end + is_braced;
    return true;
}

static bool unescape(struct reader *reader, struct buf *value)
{
    static const char letters[] = "ntr\"\\$";
    const char *letter = reader->at[1] ? strchr(letters, reader->at[1]) : NULL;
    if (letter) {
        buf_add_char(value, "\n\t\r\"\\$"[letter - letters]);
        reader->at += 2;
    }
    return letter;
}

/* `quote` is that around the value, or 0. */
static bool take_piece(struct reader *reader, char quote, struct buf *value, struct error *err)
{
    bool is_taken = (*reader->at == '$' && quote != '\'' && expand(reader, value)) ||
                    (*reader->at == '\\' && quote == '"' && unescape(reader, value));
    if (!is_taken) {
        buf_add_char(value, *reader->at++);
    }
    return value->len <= VALUE_MAX_BYTES ||
           error_set(err, ERROR_INVALID, "the value is longer than %s; pass it as a file instead",
                     units_size(VALUE_MAX_BYTES).text);
}

/* Whether only blanks and a comment are left of the line. */
static bool is_at_end(const char *text)
{
    return strchr("#\n", text[strspn(text, BLANKS)]);
}

/* Whether the text of a value starts like "C:\data" or "..\data", and has what would be an escape.
 */
static bool is_mangled_path(const char *text)
{
    bool has_drive = isalpha((unsigned char)text[0]) && text[1] == ':';
    const char *slash = text + (has_drive ? 2 : MIN(strspn(text, "."), 2));
    if (slash == text || slash[0] != '\\' || slash[1] == '\\') {
        return false;
    }
    for (; *slash && !strchr("\"\n", *slash); slash++) {
        if (*slash == '\\' && slash[1] && strchr("ntr\"", slash[1])) {
            return true;
        }
    }
    return false;
}

static bool read_quoted(struct reader *reader, struct buf *value, struct error *err)
{
    char quote = *reader->at++;
    if (quote == '"' && is_mangled_path(reader->at)) {
        return error_set(err, ERROR_INVALID,
                         "the value looks like a Windows path, but in double quotes \\n, \\t, \\r "
                         "and \\\" are escapes; put it in single quotes");
    }
    while (*reader->at && *reader->at != quote) {
        if (!take_piece(reader, quote, value, err)) {
            return false;
        }
    }
    if (!*reader->at || !is_at_end(++reader->at)) {
        return error_set(err, ERROR_INVALID,
                         "the value starts with %c but does not end with the next one; put quotes "
                         "around the whole value",
                         quote);
    }
    return true;
}

/* The reader is at the equals sign. */
static bool read_value(struct reader *reader, struct buf *value, struct error *err)
{
    reader->at++;
    skip_blanks(reader);
    if (*reader->at == '"' || *reader->at == '\'') {
        return read_quoted(reader, value, err);
    }
    /* A '#' starts a comment only after a blank. */
    const char *end = reader->at;
    for (const char *c = end; *c && *c != '\n' && !(*c == '#' && strchr(BLANKS, c[-1])); c++) {
        end = strchr(BLANKS, *c) ? end : c + 1;
    }
    while (reader->at < end) {
        if (!take_piece(reader, 0, value, err)) {
            return false;
        }
    }
    return true;
}

static bool read_variable(struct reader *reader, struct error *err)
{
    const char *exported = str_after(reader->at, "export");
    size_t gap = exported ? strspn(exported, BLANKS) : 0;
    if (gap > 0 && name_len(exported + gap) > 0) {
        reader->at = exported + gap;
    }
    size_t len = name_len(reader->at);
    SCOPED(freep) char *name = xstrndup(reader->at, len);
    SCOPED(buf_done) struct buf value = {0};
    reader->at += len;
    skip_blanks(reader);
    const char *inherited = is_at_end(reader->at) ? look_up(reader, name, len) : NULL;
    if (inherited) {
        buf_add_str(&value, inherited);
    } else if (len == 0 || *reader->at != '=') {
        return error_set(err, ERROR_INVALID,
                         "write it as NAME=VALUE, with a name of letters, digits and '_'");
    } else if (!read_value(reader, &value, err)) {
        return false;
    }
    if (!utf8_valid(buf_str(&value), value.len)) {
        return error_set(err, ERROR_INVALID, "the value is not UTF-8; save the file as UTF-8");
    }
    strv_setenv(reader->variables, name, buf_str(&value));
    return reader->variables->len <= VARIABLES_MAX ||
           error_set(err, ERROR_INVALID, "there are more than %d variables", VARIABLES_MAX);
}

static char *with_unix_lines(const char *text)
{
    struct buf clean = {0};
    for (const char *c = text; *c; c++) {
        if (!str_starts(c, "\r\n")) {
            buf_add(&clean, *c == '\r' ? "\n" : c, 1);
        }
    }
    return buf_take(&clean);
}

bool dotenv_parse(const char *text, const struct strv *outside, struct strv *variables,
                  struct error *err)
{
    SCOPED(freep) char *clean = with_unix_lines(text);
    struct reader reader = {clean, outside, variables};
    for (size_t number = 1; *reader.at;) {
        const char *start = reader.at;
        skip_blanks(&reader);
        if (!is_at_end(reader.at) && !read_variable(&reader, err)) {
            return error_wrap(err, "line %zu", number);
        }
        reader.at += strcspn(reader.at, "\n");
        reader.at += *reader.at == '\n';
        for (; start < reader.at; start++) {
            number += *start == '\n';
        }
    }
    return true;
}
