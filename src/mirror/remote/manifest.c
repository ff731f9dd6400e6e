#include "mirror/remote/manifest.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/remote/records.h"

enum { MAX_RECORD_NAME_BYTES = 47 };

static const char *const type_names[] = {
    [ENTRY_NONE] = "removed",
    [ENTRY_FILE] = "file",
    [ENTRY_DIR] = "folder",
    [ENTRY_LINK] = "link",
};

static const char *const habit_names[] = {
    [HABIT_APPENDED] = "appended",
    [HABIT_TICKER] = "rewritten",
    [HABIT_DATABASE] = "database",
    [HABIT_LINGERING] = "open",
};

void entry_done(struct entry *entry)
{
    free(TAKE(entry->target));
    free(TAKE(entry->side));
    free(TAKE(entry->blocks));
    free(TAKE(entry->marks));
}

struct entry entry_copy(const struct entry *entry)
{
    struct entry copy = *entry;
    copy.target = xstrdup(entry->target);
    copy.side = xstrdup(entry->side);
    copy.blocks = xstrdup(entry->blocks);
    copy.marks = xstrdup(entry->marks);
    return copy;
}

static void entry_free(void *entry)
{
    if (entry) {
        entry_done(entry);
        free(entry);
    }
}

void manifest_done(struct manifest *manifest)
{
    map_done_with(&manifest->entries, entry_free);
}

struct entry *manifest_get(const struct manifest *manifest, const char *path)
{
    return map_get(&manifest->entries, path);
}

void manifest_apply(struct manifest *manifest, const char *path, struct entry *entry)
{
    struct entry *kept = manifest_get(manifest, path);
    if (!kept) {
        kept = xcalloc(1, sizeof(*kept));
        map_put(&manifest->entries, path, kept);
    }
    entry_done(kept);
    *kept = *entry;
    entry->target = entry->side = entry->blocks = entry->marks = NULL;
    if (kept->type == ENTRY_FILE && !kept->side) {
        /* Another tool or an earlier release stored it, at its path. It needs a name for later. */
        XXH64_hash_t seed = (uint64_t)kept->mtime_ns * 31 + (uint64_t)kept->size;
        kept->side = xasprintf("0-%016" PRIx64, XXH3_64bits_withSeed(path, strlen(path), seed));
    }
}

char *manifest_escape(const char *name)
{
    struct buf out = {0};
    for (size_t left = strlen(name), len; left > 0; name += len, left -= len) {
        uint32_t code;
        len = utf8_decode(name, left, &code);
        if (len == 0 || code == '%' || code < ' ') {
            buf_printf(&out, "%%%02X", (unsigned char)*name);
            len = 1;
        } else {
            buf_add(&out, name, len);
        }
    }
    return buf_take(&out);
}

void manifest_set_name(json_t *line, const char *key, const char *name)
{
    SCOPED(freep) char *escaped = name ? manifest_escape(name) : NULL;
    json_set_str(line, key, escaped);
}

char *manifest_unescape(const char *text)
{
    SCOPED(buf_done) struct buf name = {0};
    for (; text && *text; text++) {
        char c = *text;
        if (c == '%') {
            if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2])) {
                return NULL;
            }
            c = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
        if (c == '\0') {
            return NULL;
        }
        buf_add_char(&name, c);
    }
    return name.len > 0 ? buf_take(&name) : NULL;
}

char *manifest_get_name(const json_t *line, const char *key)
{
    return manifest_unescape(json_get_str(line, key));
}

void manifest_add_line(struct buf *out, const json_t *line)
{
    SCOPED(freep) char *text = json_compact(line);
    buf_add_str(out, text);
    buf_add_char(out, '\n');
}

static json_t *format_record(const char *path, const struct entry *entry)
{
    json_t *line = json_object();
    manifest_set_name(line, "path", path);
    json_set_str(line, "type", type_names[entry->type]);
    if (entry->type != ENTRY_NONE) {
        json_set_int(line, "mode", entry->mode);
        json_set_int(line, "mtime_ns", entry->mtime_ns);
    }
    if (entry->type == ENTRY_FILE) {
        json_set_int(line, "size", entry->size);
    }
    if (entry->has_crc) {
        json_set_int(line, "crc32c", entry->crc32c);
    }
    if (entry->checked) {
        json_object_set_new(line, "checked", json_true());
    }
    if (entry->target) {
        manifest_set_name(line, "target", entry->target);
    }
    json_set_str(line, "side", entry->side);
    json_set_str(line, "habit", habit_names[entry->habit]);
    json_set_str(line, "xxh3", entry->blocks);
    json_set_str(line, "marks", entry->marks);
    if (entry->host > 0) {
        json_set_int(line, "host", entry->host);
    }
    if (entry->batch > 0) {
        json_set_int(line, "batch", entry->batch);
    }
    if (entry->counts.values > 0) {
        const struct tensor_counts *counts = &entry->counts;
        json_object_set_new(line, "floats",
                            json_pack("[III]", (json_int_t)counts->values, (json_int_t)counts->nans,
                                      (json_int_t)counts->infinities));
    }
    return line;
}

void manifest_format(const struct manifest *manifest, struct buf *out)
{
    MAP_EACH(item, &manifest->entries) {
        SCOPED_JSON json_t *line = format_record(item->key, item->value);
        manifest_add_line(out, line);
    }
}

bool manifest_each_line(const char *text, size_t len, manifest_line_visitor *visit, void *arg,
                        struct error *err)
{
    for (size_t at = 0, number = 1; at < len; number++) {
        const char *end = memchr(text + at, '\n', len - at);
        size_t line_len = end ? (size_t)(end - text) - at : len - at;
        SCOPED_JSON json_t *line = NULL;
        if (!json_parse(text + at, line_len, &line, err) || !visit(line, arg, err)) {
            return error_wrap(err, "record %zu", number);
        }
        at += line_len + 1;
    }
    return true;
}

bool manifest_is_record_name(const char *name)
{
    size_t len = name ? strspn(name, "0123456789abcdef-") : 0;
    return len > 0 && len <= MAX_RECORD_NAME_BYTES && name[len] == '\0';
}

static int64_t count_at(const json_t *array, size_t index)
{
    return MIN(MAX(json_integer_value(json_array_get(array, index)), 0), INT64_C(1) << 40);
}

static bool read_entry(const json_t *line, struct entry *entry)
{
    size_t type = 0;
    while (!str_eq(json_get_str(line, "type"), type_names[type])) {
        if (++type == ARRAY_LEN(type_names)) {
            return false;
        }
    }
    entry->type = (enum entry_type)type;
    entry->mode = (uint32_t)json_get_int(line, "mode", 0) & 0777;
    entry->mtime_ns = json_get_int(line, "mtime_ns", 0);
    entry->host = (uint16_t)json_get_int(line, "host", 0);
    entry->batch = records_get_count(line, "batch");
    entry->target = manifest_get_name(line, "target");
    if (type == ENTRY_LINK) {
        return entry->target != NULL;
    }
    if (type == ENTRY_FILE) {
        int64_t crc = json_get_int(line, "crc32c", -1);
        entry->size = json_get_int(line, "size", -1);
        entry->has_crc = crc >= 0;
        entry->crc32c = (uint32_t)crc;
        entry->checked = json_get_bool(line, "checked");
        entry->side = xstrdup(json_get_str(line, "side"));
        entry->blocks = xstrdup(json_get_str(line, "xxh3"));
        entry->marks = xstrdup(json_get_str(line, "marks"));
        const json_t *floats = json_object_get(line, "floats");
        entry->counts =
            (struct tensor_counts){count_at(floats, 0), count_at(floats, 1), count_at(floats, 2)};
    }
    for (size_t i = 0; i < ARRAY_LEN(habit_names); i++) {
        if (str_eq(json_get_str(line, "habit"), habit_names[i])) {
            entry->habit = (enum habit)i;
        }
    }
    return entry->size >= 0 && (!entry->side || manifest_is_record_name(entry->side));
}

static bool read_record(const json_t *line, char **ret_path, struct entry *entry, struct error *err)
{
    const char *path = *ret_path = manifest_get_name(line, "path");
    if (!path || !read_entry(line, entry)) {
        return error_set(err, ERROR_CORRUPT, "a field is missing or wrong");
    }
    if (!path_is_confined(path)) {
        SCOPED(freep) char *printable = utf8_printable(path);
        return error_set(err, ERROR_CORRUPT, "'%s' is not a path inside the folder", printable);
    }
    return true;
}

bool manifest_apply_line(const json_t *line, void *manifest, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    SCOPED(entry_done) struct entry entry = {0};
    if (!read_record(line, &path, &entry, err)) {
        return false;
    }
    manifest_apply(manifest, path, &entry);
    return true;
}

bool manifest_parse(struct manifest *manifest, const char *text, size_t len, struct error *err)
{
    return manifest_each_line(text, len, manifest_apply_line, manifest, err);
}
