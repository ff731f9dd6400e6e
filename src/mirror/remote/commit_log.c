#include "mirror/remote/commit_log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/crc.h"
#include "mirror/naming/frameworks.h"

/* For the list of another tool's objects. Its records then stay well within
 * COMMIT_LOG_MAX_BYTES. */
#define ADOPTED_MAX_BYTES (512 * MIB)

enum { FORMAT = 1, SHARED_FORMAT = 2, LOAD_TRIES = 3, BYTES_BESIDE_PATH = 128 };

bool commit_log_read(struct store *store, const char *key, struct buf *text,
                     struct progress *progress, struct store_object *ret_object, struct error *err)
{
    bool ok = store_read(store, key, COMMIT_LOG_MAX_BYTES, text, progress, ret_object, err);
    progress->done_bytes -= (int64_t)text->len;
    return ok;
}

bool commit_log_write(struct store *store, const char *key, const void *data, size_t len,
                      const struct store_condition *condition, struct progress *progress,
                      struct store_object *ret_object, struct error *err)
{
    bool ok = store_write(store, key, data, len, condition, progress, ret_object, err);
    progress->done_bytes -= ok ? (int64_t)len : 0;
    return ok;
}

void head_done(struct head *head)
{
    free(head->segments.items);
    buf_done(&head->recent);
    json_decref(head->pool);
    *head = (struct head){0};
}

void writer_format(const struct writer_id *writer, json_t *object)
{
    if (!writer->id[0]) {
        return;
    }
    json_t *json = json_ensure_object(object, "writer");
    json_set_str(json, "id", writer->id);
    json_set_str(json, "host", writer->host);
    json_set_str(json, "pid_space", writer->pid_space);
    json_set_int(json, "pid", writer->pid);
    json_set_int(json, "started", writer->started);
    if (writer->mark) {
        json_set_int(json, "mark", writer->mark);
    }
}

void head_format(const struct head *head, struct buf *out)
{
    SCOPED_JSON json_t *line = json_object();
    json_set_int(line, "format", head->pool ? SHARED_FORMAT : FORMAT);
    json_set_int(line, "commit", head->commit);
    json_set_int(line, "turn", head->turn);
    writer_format(&head->writer, line);
    json_t *segments = json_array();
    VEC_EACH(segment, &head->segments) {
        json_array_append_new(segments, json_pack("{s:s, s:I}", "name", segment->name, "crc32c",
                                                  (json_int_t)segment->crc32c));
    }
    json_object_set_new(line, "journal", segments);
    json_set_int(line, "records", head->record_count);
    json_set_int(line, "crc32c", crc32c_add(0, buf_str(&head->recent), head->recent.len));
    if (head->pool) {
        json_object_set(line, "pool", head->pool);
    }
    manifest_add_line(out, line);
    buf_add(out, buf_str(&head->recent), head->recent.len);
}

void writer_parse(struct writer_id *writer, const json_t *object)
{
    object = json_object_get(object, "writer");
    snprintf(writer->id, sizeof(writer->id), "%s", json_get_str(object, "id") ?: "");
    snprintf(writer->host, sizeof(writer->host), "%s", json_get_str(object, "host") ?: "");
    snprintf(writer->pid_space, sizeof(writer->pid_space), "%s",
             json_get_str(object, "pid_space") ?: "");
    writer->pid = json_get_int(object, "pid", 0);
    writer->started = json_get_int(object, "started", 0);
    writer->mark = (uint32_t)json_get_int(object, "mark", 0);
}

static bool read_segments(const json_t *array, struct head *head)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        struct segment segment = {.crc32c = (uint32_t)json_get_int(item, "crc32c", 0)};
        const char *name = json_get_str(item, "name");
        if (!manifest_is_record_name(name)) {
            return false;
        }
        snprintf(segment.name, sizeof(segment.name), "%s", name);
        VEC_PUSH(&head->segments, segment);
    }
    return json_is_array(array);
}

static bool read_count(const json_t *line, const char *key, int64_t *ret_count)
{
    *ret_count = json_get_int(line, key, -1);
    return *ret_count >= 0 && *ret_count < INT64_MAX / 2;
}

bool head_parse(struct head *head, const char *text, size_t len, struct error *err)
{
    const char *end = memchr(text, '\n', len);
    size_t line_len = end ? (size_t)(end - text) + 1 : len;
    SCOPED_JSON json_t *line = NULL;
    if (!json_parse(text, line_len, &line, err)) {
        err->kind = ERROR_CORRUPT;
        return error_wrap(err, "it is damaged");
    }
    int64_t format = json_get_int(line, "format", 0);
    head->pool = json_incref(json_object_get(line, "pool"));
    int known = head->pool ? SHARED_FORMAT : FORMAT;
    if (format > known) {
        return error_set(err, ERROR_INVALID,
                         "a newer Spotter wrote it in format %" PRId64
                         ", and this one reads format %d; upgrade Spotter",
                         format, known);
    }
    buf_add(&head->recent, text + line_len, len - line_len);
    writer_parse(&head->writer, line);
    if (format != known || !read_count(line, "commit", &head->commit) ||
        !read_count(line, "turn", &head->turn) ||
        !read_count(line, "records", &head->record_count) ||
        !read_segments(json_object_get(line, "journal"), head) ||
        json_get_int(line, "crc32c", -1) != crc32c_add(0, text + line_len, len - line_len)) {
        return error_set(err, ERROR_CORRUPT, "it is damaged: a field or its checksum is wrong");
    }
    return true;
}

static bool name_record(const struct store *store, const char *key, struct error *err)
{
    SCOPED(freep) char *location = store_locate(store, key);
    return error_wrap(err, "%s", location);
}

bool head_read(struct store *store, struct progress *progress, struct head *head,
               struct store_object *ret_object, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    return commit_log_read(store, COMMIT_LOG_HEAD, &text, progress, ret_object, err) &&
           (head_parse(head, buf_str(&text), text.len, err) ||
            name_record(store, COMMIT_LOG_HEAD, err));
}

void commit_log_done(struct commit_log *records)
{
    head_done(&records->head);
    manifest_done(&records->manifest);
    free(records->refused_key);
    *records = (struct commit_log){0};
}

char *commit_log_aside_prefix(const char *name)
{
    return xasprintf(COMMIT_LOG_ASIDE "%s-%.6s/", units_utc("%Y%m%dT%H%M%SZ", clock_wall_ms()).text,
                     name);
}

char *commit_log_aside_key(const struct store *store, const char *prefix, const char *path,
                           const char *name)
{
    SCOPED(freep) char *escaped = manifest_escape(path);
    SCOPED(freep) char *key = xasprintf("%s%s", prefix, escaped);
    struct error ignored;
    return store_key_valid(store, key, &ignored) ? TAKE(key) : xasprintf("%s%s", prefix, name);
}

bool commit_log_is_plain_key(const char *key)
{
    return !frameworks_is_ignored(key) && !strstr(key, "/" STORE_PRIVATE "/");
}

struct adoption {
    const struct store *store;
    struct commit_log *records;
    size_t bytes;
};

static void adopt_entry(struct adoption *adoption, const char *path, struct entry *entry)
{
    struct manifest *manifest = &adoption->records->manifest;
    size_t before = manifest->entries.len;
    manifest_apply(manifest, path, entry);
    adoption->bytes += (manifest->entries.len - before) * (strlen(path) + BYTES_BESIDE_PATH);
}

/* A folder gets the time of its newest file, because frameworks rotate folders by their times. */
static void adopt_folders(struct adoption *adoption, const char *key, int64_t mtime_ns)
{
    SCOPED(freep) char *path = xstrdup(key);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        const struct entry *known = manifest_get(&adoption->records->manifest, path);
        if (!known || (known->type == ENTRY_DIR && known->mtime_ns < mtime_ns)) {
            adopt_entry(adoption, path,
                        &(struct entry){.type = ENTRY_DIR, .mode = 0755, .mtime_ns = mtime_ns});
        }
    }
}

static bool adopt_object(const char *key, const struct store_object *object, void *arg,
                         struct error *err)
{
    struct adoption *adoption = arg;
    struct commit_log *records = adoption->records;
    bool is_folder = object->size == 0 && (!*key || str_ends(key, "/"));
    SCOPED(freep) char *path = xstrndup(key, strlen(key) - (is_folder && *key));
    if (!*path || !commit_log_is_plain_key(key)) {
        return true;
    }
    if (!path_is_confined(path)) {
        str_assign(&records->refused_key, key);
        return true;
    }
    struct entry entry = {.type = ENTRY_FILE, .mode = 0644, .size = object->size};
    if (__builtin_mul_overflow(object->modified_ms, 1000000, &entry.mtime_ns)) {
        entry.mtime_ns = 0;
    }
    adopt_folders(adoption, key, entry.mtime_ns);
    if (!is_folder) {
        adopt_entry(adoption, path, &entry);
    }
    if (adoption->bytes <= ADOPTED_MAX_BYTES) {
        return true;
    }
    SCOPED(freep) char *location = store_locate(adoption->store, "");
    return error_set(
        err, ERROR_INVALID,
        "%s holds too much to be taken for checkpoints: the list of its first %zu files "
        "and folders has reached the limit of %s; name a prefix that holds nothing else",
        location, records->manifest.entries.len, units_size(ADOPTED_MAX_BYTES).text);
}

static bool load_segment(struct store *store, const struct segment *segment,
                         struct progress *progress, struct manifest *manifest, struct error *err)
{
    SCOPED(freep) char *key = xasprintf(COMMIT_LOG_JOURNAL "%s", segment->name);
    SCOPED(buf_done) struct buf text = {0};
    if (!commit_log_read(store, key, &text, progress, NULL, err)) {
        return false;
    }
    bool ok = crc32c_add(0, buf_str(&text), text.len) == segment->crc32c
                  ? manifest_parse(manifest, buf_str(&text), text.len, err)
                  : error_set(err, ERROR_CORRUPT, "it is damaged: its checksum is wrong");
    return ok || name_record(store, key, err);
}

bool commit_log_load_head(struct store *store, struct progress *progress,
                          struct commit_log *records, struct error *err)
{
    commit_log_done(records);
    records->exist = head_read(store, progress, &records->head, &records->object, err);
    struct adoption adoption = {.store = store, .records = records};
    return records->exist || (err->kind == ERROR_NOT_FOUND &&
                              store_list(store, "", adopt_object, &adoption, progress, err));
}

bool commit_log_load_manifest(struct store *store, struct progress *progress,
                              struct commit_log *records, struct error *err)
{
    VEC_EACH(segment, &records->head.segments) {
        if (!load_segment(store, segment, progress, &records->manifest, err)) {
            return false;
        }
    }
    const struct buf *recent = &records->head.recent;
    return manifest_parse(&records->manifest, buf_str(recent), recent->len, err) ||
           name_record(store, COMMIT_LOG_HEAD, err);
}

static bool load_once(struct store *store, struct progress *progress, struct commit_log *records,
                      struct error *err)
{
    return commit_log_load_head(store, progress, records, err) &&
           (!records->exist || commit_log_load_manifest(store, progress, records, err));
}

bool commit_log_load(struct store *store, struct progress *progress, struct commit_log *records,
                     struct error *err)
{
    /* A live writer may compact the journal as we read it. */
    for (int tries = 1; !load_once(store, progress, records, err); tries++) {
        if (err->kind != ERROR_NOT_FOUND && err->kind != ERROR_CORRUPT) {
            return false;
        }
        if (tries == LOAD_TRIES) {
            return error_hint(err, COMMIT_LOG_HINT);
        }
    }
    return true;
}
