#include "formats/toml.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/utf8.h"

enum { MAX_DEPTH = 64 };

/* Each reader below moves `*at` past what it has read, and on failure leaves it near the fault. */
static bool read_pair(const char **at, json_t *table, int depth);

static bool take(const char **at, const char *text)
{
    const char *rest = str_after(*at, text);
    *at = rest ?: *at;
    return rest != NULL;
}

static void skip_spaces(const char **at)
{
    *at += strspn(*at, " \t");
}

static void skip_lines(const char **at)
{
    for (*at += strspn(*at, " \t\r\n"); **at == '#'; *at += strspn(*at, " \t\r\n")) {
        *at += strcspn(*at, "\n");
    }
}

static bool read_escape(const char **at, struct buf *out)
{
    static const char letters[] = "btnfre\"\\";
    static const char meanings[] = "\b\t\n\f\r\033\"\\";
    const char *letter = **at ? strchr(letters, **at) : NULL;
    if (letter) {
        buf_add_char(out, meanings[letter - letters]);
        (*at)++;
        return true;
    }
    if (isspace((unsigned char)**at)) {
        *at += strspn(*at, " \t\r\n");
        return true;
    }
    size_t digits = take(at, "x") ? 2 : take(at, "u") ? 4 : take(at, "U") ? 8 : 0;
    if (digits == 0 || strspn(*at, "0123456789abcdefABCDEF") < digits) {
        return false;
    }
    SCOPED(freep) char *hex = xstrndup(*at, digits);
    unsigned long code = strtoul(hex, NULL, 16);
    *at += digits;
    utf8_encode(out, (uint32_t)MIN(code, 0x10ffffUL));
    return true;
}

static bool read_string(const char **at, struct buf *out)
{
    char quote = **at;
    const char triple[] = {quote, quote, quote, '\0'};
    bool is_long = take(at, triple);
    if (!is_long) {
        (*at)++;
    } else if (!take(at, "\n")) {
        take(at, "\r\n");
    }
    /* Of four or five quotes in a row, the last three close a long string. */
    while (is_long ? !str_starts(*at, triple) || (*at)[3] == quote : **at != quote) {
        if (!**at || (**at == '\n' && !is_long)) {
            return false;
        }
        if (quote != '"' || !take(at, "\\")) {
            buf_add_char(out, *(*at)++);
        } else if (!read_escape(at, out)) {
            return false;
        }
    }
    *at += is_long ? 3 : 1;
    return true;
}

static bool read_key_part(const char **at, struct buf *out)
{
    if (**at == '"' || **at == '\'') {
        return read_string(at, out) && utf8_valid(buf_str(out), out->len);
    }
    while (isalnum((unsigned char)**at) || **at == '_' || **at == '-') {
        buf_add_char(out, *(*at)++);
    }
    return out->len > 0;
}

/* The table called `name`, made if need be. Of an array of tables, it is the last. */
static json_t *enter(json_t *table, const char *name)
{
    if (!json_object_get(table, name)) {
        json_object_set_new(table, name, json_object());
    }
    json_t *inner = json_object_get(table, name);
    inner = json_is_array(inner) ? json_array_get(inner, json_array_size(inner) - 1) : inner;
    return json_is_object(inner) ? inner : NULL;
}

/* Returns the table that holds a dotted key's last part, which is left in `name`. */
static json_t *read_key(const char **at, json_t *table, struct buf *name, int *depth)
{
    for (; table && ++*depth <= MAX_DEPTH; buf_consume(name, name->len)) {
        skip_spaces(at);
        if (!read_key_part(at, name)) {
            break;
        }
        skip_spaces(at);
        if (!take(at, ".")) {
            return table;
        }
        table = enter(table, buf_str(name));
    }
    return NULL;
}

static json_t *read_value(const char **at, int depth);

/* Reads the members of an array or an inline table, and takes the reference to `whole`. */
static json_t *read_members(const char **at, json_t *whole, int depth)
{
    const char *end = json_is_array(whole) ? "]" : "}";
    for (skip_lines(at); !take(at, end); skip_lines(at)) {
        bool ok = json_is_array(whole)
                      ? json_array_append_new(whole, read_value(at, depth + 1)) == 0
                      : read_pair(at, whole, depth);
        if (ok) {
            skip_lines(at);
        }
        if (!ok || !(take(at, ",") || **at == *end)) {
            json_decref(whole);
            return NULL;
        }
    }
    return whole;
}

static json_t *read_value(const char **at, int depth)
{
    if (depth > MAX_DEPTH) {
        return NULL;
    }
    if (take(at, "[")) {
        return read_members(at, json_array(), depth);
    }
    if (take(at, "{")) {
        return read_members(at, json_object(), depth);
    }
    if (**at == '"' || **at == '\'') {
        SCOPED(buf_done) struct buf text = {0};
        return read_string(at, &text) ? json_text(buf_str(&text)) : NULL;
    }
    if (take(at, "true")) {
        return json_true();
    }
    if (take(at, "false")) {
        return json_false();
    }
    if (!isdigit((unsigned char)**at) && **at != '+' && **at != '-' && !str_starts(*at, "inf") &&
        !str_starts(*at, "nan")) {
        return NULL;
    }
    SCOPED(freep) char *word = xstrndup(*at, strcspn(*at, ",]}#\r\n"));
    *at += strlen(word);
    return json_text(str_trim(word));
}

static bool read_pair(const char **at, json_t *table, int depth)
{
    SCOPED(buf_done) struct buf name = {0};
    json_t *holder = read_key(at, table, &name, &depth);
    if (!holder || !take(at, "=") || json_object_get(holder, buf_str(&name))) {
        return false;
    }
    skip_spaces(at);
    return json_object_set_new(holder, buf_str(&name), read_value(at, depth)) == 0;
}

/* Reads what follows a header's first bracket, and returns the table that the header opens. */
static json_t *read_header(const char **at, json_t *root)
{
    bool is_array = take(at, "[");
    SCOPED(buf_done) struct buf name = {0};
    json_t *holder = read_key(at, root, &name, &(int){0});
    if (!holder || !take(at, is_array ? "]]" : "]")) {
        return NULL;
    }
    if (is_array && !json_object_get(holder, buf_str(&name))) {
        json_object_set_new(holder, buf_str(&name), json_array());
    }
    if (is_array) {
        json_array_append_new(json_object_get(holder, buf_str(&name)), json_object());
    }
    return enter(holder, buf_str(&name));
}

bool toml_parse(const char *text, json_t **ret_table, struct error *err)
{
    SCOPED_JSON json_t *root = json_object();
    json_t *table = root;
    const char *at = str_skip_bom(text);
    for (skip_lines(&at); *at; skip_lines(&at)) {
        bool is_header = take(&at, "[");
        table = is_header ? read_header(&at, root) : table;
        bool ok = is_header ? table != NULL : read_pair(&at, table, 0);
        skip_spaces(&at);
        if (!ok || strcspn(at, "#\r\n") > 0) {
            size_t line = 1;
            for (const char *c = text; c < at; c++) {
                line += *c == '\n';
            }
            return error_set(err, ERROR_INVALID, "line %zu is not valid TOML", line);
        }
    }
    *ret_table = TAKE(root);
    return true;
}
