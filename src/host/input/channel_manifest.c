#include "host/input/channel_manifest.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "base/text.h"
#include "base/uri.h"
#include "base/utf8.h"

#define JSON_SPACE " \t\r\n"

/* Numbers are passed on as they were written, so any size will do. */
#define LINE_FLAGS (JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL)

static bool resolve(const char *reference, const char *folder, struct uri *ret_uri,
                    struct error *err)
{
    if (!folder && !str_starts(reference, "s3://")) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is not an S3 URI, and only a local manifest may name local files",
                         reference);
    }
    bool relative = *reference != '/' && !strstr(reference, "://");
    SCOPED(freep) char *text = relative ? path_join(folder, reference) : xstrdup(reference);
    return uri_parse(text, ret_uri, err);
}

static bool add_object(struct channel_list *list, const struct uri *place, const char *text,
                       struct error *err)
{
    if (place->kind == URI_LOCAL) {
        return channel_list_add(list, PIECE_FILE, NULL, text, strlen(text), err);
    }
    struct store *store;
    return channel_list_store(list, place->bucket, &store, err) &&
           store_key_valid(store, text, err) &&
           channel_list_add(list, PIECE_OBJECT, store, text, strlen(text), err);
}

static bool add_name(struct channel_list *list, const struct uri *prefix, const char *name,
                     struct error *err)
{
    if (!name) {
        return error_set(err, ERROR_INVALID,
                         "it is not a string; a manifest has one prefix, and then only names");
    }
    if (!path_is_confined(name)) {
        SCOPED(freep) char *printable = utf8_printable(name);
        return error_set(err, ERROR_INVALID,
                         "'%s' is not a name below the prefix; write one with no empty, '.' or "
                         "'..' part",
                         printable);
    }
    SCOPED(freep)
    char *text = xasprintf("%s%s%s", prefix->path, prefix->kind == URI_LOCAL ? "/" : "", name);
    list->prefix_len = strlen(text) - strlen(name);
    return add_object(list, prefix, text, err);
}

bool channel_manifest_parse(struct channel_list *list, const char *text, size_t len,
                            const char *folder, struct error *err)
{
    SCOPED_JSON json_t *manifest = NULL;
    if (!json_parse(text, len, &manifest, err)) {
        return false;
    }
    const char *written = json_get_str(json_array_get(manifest, 0), "prefix");
    if (!written) {
        return error_set(err, ERROR_INVALID,
                         "it has no prefix; write [{\"prefix\": \"s3://BUCKET/PREFIX/\"}, "
                         "\"NAME\", ...]");
    }
    SCOPED(uri_done) struct uri prefix = {0};
    if (!resolve(written, folder, &prefix, err)) {
        return error_wrap(err, "the prefix");
    }
    list->width = 1;
    for (size_t i = 1; i < json_array_size(manifest); i++) {
        if (!add_name(list, &prefix, json_string_value(json_array_get(manifest, i)), err)) {
            return error_wrap(err, "entry %zu", i);
        }
    }
    return true;
}

struct span {
    const char *start;
    size_t len;
};

/* Reads the key or value that follows the punctuation at *at. */
static json_t *next_token(const char **at, struct span *ret_span)
{
    json_error_t where;
    const char *start = *at + strspn(*at, JSON_SPACE) + 1;
    start += strspn(start, JSON_SPACE);
    json_t *token =
        json_loads(start, LINE_FLAGS | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &where);
    *ret_span = (struct span){start, (size_t)where.position};
    *at = start + where.position;
    return mem_checked(token);
}

/* The text of a member that the valid object `line` has. To print the parsed value instead would
 * turn 0.1 into 0.10000000000000001. */
static struct span find_member(const char *line, const char *name)
{
    for (;;) {
        struct span span;
        SCOPED_JSON json_t *key = next_token(&line, &span);
        json_decref(next_token(&line, &span));
        if (str_eq(json_string_value(key), name)) {
            return span;
        }
    }
}

static bool add_reference(struct channel_list *list, const json_t *value, const char *folder,
                          struct error *err)
{
    const char *reference = json_string_value(value);
    if (str_empty(reference) || strlen(reference) != json_string_length(value)) {
        return error_set(err, ERROR_INVALID, "its name ends in -ref, so its value must be a URI");
    }
    SCOPED(uri_done) struct uri uri = {0};
    return resolve(reference, folder, &uri, err) && add_object(list, &uri, uri.path, err);
}

static bool add_attribute(struct channel_list *list, const char *line, const json_t *object,
                          const char *name, const char *folder, struct error *err)
{
    const json_t *value = json_object_get(object, name);
    if (!value) {
        return error_set(err, ERROR_INVALID, "the line lacks it; check AttributeNames");
    }
    if (str_ends(name, "-ref")) {
        return add_reference(list, value, folder, err);
    }
    struct span span = json_is_string(value)
                           ? (struct span){json_string_value(value), json_string_length(value)}
                           : find_member(line, name);
    return channel_list_add(list, PIECE_VALUE, NULL, span.start, span.len, err);
}

static bool add_line(struct channel_list *list, struct span text, const char *folder,
                     const struct strv *attributes, struct error *err)
{
    SCOPED(freep) char *line = xstrndup(text.start, text.len);
    if (strspn(line, JSON_SPACE) == text.len) {
        return true;
    }
    json_error_t why;
    SCOPED_JSON json_t *object =
        json_loadb(text.start, text.len, LINE_FLAGS | JSON_REJECT_DUPLICATES, &why);
    if (!object && !text_check(text.start, text.len, err)) {
        return false;
    }
    if (!json_is_object(object)) {
        return error_set(err, ERROR_INVALID, "%s; each line must be one JSON object, in UTF-8",
                         object ? "it is an array" : why.text);
    }
    if (strlen(line) < text.len) { /* jansson passes over one that follows a number or a word */
        return error_set(err, ERROR_INVALID, "it holds a NUL byte; the file may be damaged");
    }
    VEC_EACH(name, attributes) {
        if (!add_attribute(list, line, object, *name, folder, err)) {
            return error_wrap(err, "attribute '%s'", *name);
        }
    }
    return true;
}

bool channel_manifest_parse_augmented(struct channel_list *list, const char *text, size_t len,
                                      const char *folder, const struct strv *attributes,
                                      struct error *err)
{
    const char *end = text + len;
    list->width = attributes->len;
    size_t number = 1;
    for (const char *line = text, *stop; line < end; line = stop + 1, number++) {
        line = str_skip_bom(line); /* files that were joined have several */
        stop = memchr(line, '\n', (size_t)(end - line)) ?: end;
        if (!add_line(list, (struct span){line, (size_t)(stop - line)}, folder, attributes, err)) {
            return error_wrap(err, "line %zu", number);
        }
    }
    return true;
}
