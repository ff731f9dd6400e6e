#include "mirror/local/sync_state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "mirror/remote/head.h"

#define LEDGER "ledger"
#define GIVEN_UP "given-up"
#define OLD_SEAT "seat" /* beside a ledger of format 1, for one of several hosts */
#define MAX_BYTES ((size_t)2 << 30)
#define DYING_NS (3 * SECOND_NS) /* from the last sign of life until the script is dead too */

enum { FORMAT = 2, SPARE_LINES = 1000, LOCK_TRIES = 20, LOCK_RETRY_MS = 10, BOOT_ID_BYTES = 36 };

static void record_done(struct sync_record *record)
{
    marks_done(&record->whole.marks);
    free(record->base);
    save_place_done(&record->place);
    own_files_done(&record->own);
    *record = (struct sync_record){0};
}

void sync_state_done(struct sync_state *state)
{
    if (state->path) {
        fd_close(&state->lock);
    }
    record_done(&state->record);
    map_done_with(&state->files, free);
    free(state->path);
    free(state->dir);
    free(state->uri);
    free(state->identity);
    free(state->record_text);
    buf_done(&state->notes);
    *state = (struct sync_state){0};
}

/* A folder that was removed and made again may get the same inode, but not the same birth time. */
static char *identify(const struct sync_state *state)
{
    struct statx st = {0};
    statx(AT_FDCWD, state->dir, 0, STATX_INO | STATX_BTIME, &st);
    return xasprintf("%llu %lld.%u %s", (unsigned long long)st.stx_ino,
                     (long long)st.stx_btime.tv_sec, st.stx_btime.tv_nsec, state->uri);
}

const char *sync_state_boot_id(void)
{
    static _Thread_local struct writer_id self;
    if (!self.id[0]) {
        self = writer_id_new();
        self.pid_space[BOOT_ID_BYTES] = '\0';
    }
    return self.pid_space;
}

static json_t *format_names(const struct strv *names)
{
    json_t *array = json_array();
    VEC_EACH(name, names) {
        SCOPED(freep) char *escaped = manifest_escape(*name);
        json_array_append_new(array, json_text(escaped));
    }
    return array;
}

static void parse_names(struct strv *names, const json_t *array)
{
    size_t i;
    const json_t *item;
    json_array_foreach(array, i, item) {
        strv_add_owned(names, manifest_unescape(json_string_value(item)) ?: xstrdup("/"));
    }
}

static char *format_record(const struct sync_record *record)
{
    SCOPED_JSON json_t *line = json_pack(
        "{sI sI sI s[II] s[IIIb] so si sI sb ss so sI so sI}", "run", (json_int_t)record->run,
        "host", (json_int_t)record->host, "hosts", (json_int_t)record->hosts, "stored",
        (json_int_t)record->stored[0], (json_int_t)record->stored[1], "whole",
        (json_int_t)record->whole.serial, (json_int_t)record->whole.batch,
        (json_int_t)record->whole.files, record->whole.is_loss_nan, "marks",
        marks_format(&record->whole.marks), "script", record->script, "died_ns",
        (json_int_t)record->died_ns, "doubt", record->is_in_doubt, "boot", sync_state_boot_id(),
        "patterns", format_names(&record->place.patterns), "since_ns",
        (json_int_t)record->place.since_ns, "own", format_names(&record->own.folders),
        "own_since_ns", (json_int_t)record->own.since_ns);
    manifest_set_name(line, "base", record->base);
    manifest_set_name(line, "place", record->place.folder);
    manifest_set_name(line, "inputs", record->own.inputs);
    return json_compact(line);
}

static int64_t number_at(const json_t *line, const char *key, size_t index)
{
    return json_integer_value(json_array_get(json_object_get(line, key), index));
}

static int64_t count_at(const json_t *line, const char *key, size_t index)
{
    return MIN(MAX(number_at(line, key, index), 0), INT64_MAX / 2);
}

static void parse_record(struct sync_record *record, const json_t *line)
{
    record_done(record);
    int64_t script =
        json_get_int(line, "script", json_get_bool(line, "running") ? SEAT_TAKEN : SEAT_EMPTY);
    *record = (struct sync_record){
        .run = (uint32_t)json_get_int(line, "run", 0),
        .host = (size_t)records_get_count(line, "host"),
        .hosts = (size_t)records_get_count(line, "hosts"),
        .stored = {count_at(line, "stored", 0), count_at(line, "stored", 1)},
        .whole = {count_at(line, "whole", 0), count_at(line, "whole", 1),
                  count_at(line, "whole", 2),
                  json_is_true(json_array_get(json_object_get(line, "whole"), 3))},
        .script = (enum seat_state)MIN(MAX(script, SEAT_EMPTY), SEAT_FAILED),
        .died_ns =
            records_get_count(line, "died_ns")
                ?: MIN(records_get_count(line, "died_ms"), INT64_MAX / SECOND_NS * SECOND_MS / 2) *
                       MILLISECOND_NS,
        .is_in_doubt =
            json_get_bool(line, "doubt") ||
            ((script == SEAT_TAKEN || script == SEAT_FAILED) &&
             !str_eq(json_get_str(line, "boot") ?: sync_state_boot_id(), sync_state_boot_id())),
        .base = manifest_get_name(line, "base"),
        .place = {manifest_get_name(line, "place"),
                  .since_ns = records_get_count(line, "since_ns")},
        .own = {.inputs = manifest_get_name(line, "inputs"),
                .since_ns = records_get_count(line, "own_since_ns")},
    };
    marks_parse(&record->whole.marks, json_object_get(line, "marks"));
    parse_names(&record->place.patterns, json_object_get(line, "patterns"));
    if (json_array_size(json_object_get(line, "own")) % 2 == 0) {
        parse_names(&record->own.folders, json_object_get(line, "own"));
    }
}

static void remember(struct sync_state *state, const char *path, const struct held_file *file)
{
    struct held_file *copy = file ? xmalloc(sizeof(*copy)) : NULL;
    if (file) {
        *copy = *file;
    }
    free(file ? map_put(&state->files, path, copy) : map_remove(&state->files, path));
}

static void parse_file(struct sync_state *state, const char *path, const json_t *line)
{
    const struct held_file file = {
        {(enum entry_type)(json_get_int(line, "type", ENTRY_FILE) & 3),
         (uint32_t)json_get_int(line, "mode", 0),
         {(uint64_t)number_at(line, "stamp", 0), number_at(line, "stamp", 1),
          number_at(line, "stamp", 2), number_at(line, "stamp", 3)}},
        (enum habit)MIN(records_get_count(line, "habit"), HABIT_LINGERING),
        records_get_count(line, "serial"),
        records_get_count(line, "batch"),
        records_get_count(line, "removed"),
    };
    /* Format 1 has lines for files in doubt too. */
    if (json_get_bool(line, "held") || !json_object_get(line, "stamp")) {
        remember(state, path, json_get_bool(line, "held") ? &file : NULL);
    }
}

static bool parse_line(const json_t *line, void *arg, struct error *err)
{
    struct sync_state *state = arg;
    if (state->lines++ == 0) {
        if (json_get_int(line, "format", 0) > FORMAT) {
            return error_set(err, ERROR_DENIED, "a newer Spotter wrote it; upgrade Spotter");
        }
        SCOPED(freep) char *identity = manifest_get_name(line, "folder");
        SCOPED(freep) char *own = identify(state);
        state->is_known = str_eq(identity, own);
        return state->is_known || error_set(err, ERROR_INVALID, "it is another folder's");
    }
    SCOPED(freep) char *path = manifest_get_name(line, "path");
    if (path && path_is_confined(path)) {
        parse_file(state, path, line);
    } else {
        parse_record(&state->record, line);
    }
    return true;
}

static bool load(struct sync_state *state, const char *state_dir, struct error *err)
{
    struct stat folder = {0};
    fstat(state->lock, &folder);
    SCOPED(buf_done) struct buf text = {0};
    bool is_read = fs_read(state->path, MAX_BYTES, &text, err);
    /* A kill may have cut the last line short. */
    if (is_read && !manifest_each_line(buf_str(&text), text.len, parse_line, state, err) &&
        err->kind == ERROR_DENIED) {
        return error_wrap(err, "%s", state->path);
    }
    struct sync_record *record = &state->record;
    record->is_in_doubt |= is_read && (text.len == 0 || text.data[0] == '\0');
    if (record->script == SEAT_TAKEN || (record->is_in_doubt && !state->is_known)) {
        record->script = SEAT_FAILED;
        record->died_ns = folder.st_mtim.tv_sec * SECOND_NS + folder.st_mtim.tv_nsec + DYING_NS;
    }
    SCOPED(freep) char *mark = path_join(state_dir, GIVEN_UP);
    state->has_given_up_files = fs_exists(mark);
    SCOPED(freep) char *seat_path = path_join(state_dir, OLD_SEAT);
    SCOPED_JSON json_t *seat = NULL;
    if (state->is_known && record->hosts == 0 && json_read(seat_path, MIB, &seat, err)) {
        record->host = (size_t)records_get_count(seat, "host");
        record->hosts = (size_t)records_get_count(seat, "hosts");
    }
    record->hosts =
        record->host < record->hosts && record->hosts <= HEAD_MAX_HOSTS ? record->hosts : 0;
    return true;
}

bool sync_state_open(struct sync_state *state, const char *state_dir, const char *dir,
                     const char *uri, struct error *err)
{
    if (!fs_mkdirs(state_dir, 0700, err)) {
        return false;
    }
    *state = (struct sync_state){.lock = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                                 .path = path_join(state_dir, LEDGER),
                                 .dir = xstrdup(dir),
                                 .uri = xstrdup(uri)};
    if (state->lock < 0) {
        return error_errno(err, errno, "open %s", state_dir);
    }
    /* A process that was just killed takes a moment to let go. */
    for (int tries = 0; flock(state->lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
         tries++) {
        if (tries == LOCK_TRIES) {
            return error_set(err, ERROR_CONFLICT,
                             "another writer is already mirroring %s to %s; stop it first", dir,
                             uri);
        }
        clock_sleep_ms(LOCK_RETRY_MS);
    }
    return load(state, state_dir, err);
}

void sync_state_reset(struct sync_state *state)
{
    struct sync_record *record = &state->record;
    marks_done(&record->whole.marks);
    *record =
        (struct sync_record){.base = record->base, .place = record->place, .own = record->own};
    map_done_with(&state->files, free);
    free(TAKE(state->identity));
    SCOPED(freep) char *state_dir = path_dir(state->path);
    SCOPED(freep) char *seat_path = path_join(state_dir, OLD_SEAT);
    unlink(seat_path);
}

/* A new name, unlike a line in the ledger, is on the disk before any rename that follows it. */
bool sync_state_give_up_files(struct sync_state *state, struct error *err)
{
    SCOPED(freep) char *state_dir = path_dir(state->path);
    SCOPED(freep) char *mark = path_join(state_dir, GIVEN_UP);
    sync_state_flush(state);
    state->has_given_up_files = fs_write(mark, "", 0, 0600, err);
    return state->has_given_up_files;
}

void sync_state_show_life(const struct sync_state *state)
{
    futimens(state->lock, NULL);
}

static void add_file(struct buf *out, const char *path, const struct held_file *file)
{
    SCOPED(freep) char *escaped = manifest_escape(path);
    SCOPED_JSON json_t *name = json_text(escaped);
    SCOPED(freep) char *quoted = json_compact(name);
    buf_printf(out, "{\"path\":%s", quoted);
    if (file) {
        const struct file_version *version = &file->status.version;
        buf_printf(
            out,
            ",\"held\":true,\"type\":%d,\"mode\":%u,\"habit\":%d,\"serial\":%jd,\"batch\":%jd,"
            "\"stamp\":[%jd,%jd,%jd,%jd]",
            file->status.type, file->status.mode, file->habit, (intmax_t)file->serial,
            (intmax_t)file->batch, (intmax_t)version->inode, (intmax_t)version->size,
            (intmax_t)version->mtime_ns, (intmax_t)version->ctime_ns);
        if (file->removed) {
            buf_printf(out, ",\"removed\":%jd", (intmax_t)file->removed);
        }
    }
    buf_add_str(out, "}\n");
}

void sync_state_note(struct sync_state *state, const char *path, const struct held_file *file)
{
    remember(state, path, file);
    if (state->identity) {
        add_file(&state->notes, path, file);
        state->lines++;
    }
}

static bool write_all(const struct sync_state *state, const char *path, struct error *err)
{
    SCOPED(freep) char *identity = identify(state);
    SCOPED(freep) char *record = format_record(&state->record);
    SCOPED_JSON json_t *first = json_pack("{si}", "format", FORMAT);
    SCOPED(buf_done) struct buf text = {0};
    manifest_set_name(first, "folder", identity);
    manifest_add_line(&text, first);
    buf_printf(&text, "%s\n", record);
    MAP_EACH(item, &state->files) {
        add_file(&text, item->key, item->value);
    }
    SCOPED(freep) char *draft = xasprintf("%s.new", path);
    return fs_write(draft, text.data, text.len, 0600, err) &&
           (rename(draft, path) == 0 || error_errno(err, errno, "replace %s", path));
}

static bool append(const struct sync_state *state, struct error *err)
{
    SCOPED(fd_close) int fd = open(state->path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", state->path);
    }
    return fd_write_all(fd, state->notes.data, state->notes.len, err) ||
           error_wrap(err, "%s", state->path);
}

void sync_state_flush(struct sync_state *state)
{
    SCOPED(freep) char *identity = identify(state);
    SCOPED(freep) char *record = format_record(&state->record);
    if (!str_eq(record, state->record_text)) {
        buf_printf(&state->notes, "%s\n", record);
        state->lines++;
        record = TAKE_AND_SET(state->record_text, record);
    }
    bool is_stale =
        !str_eq(identity, state->identity) || state->lines > 2 * state->files.len + SPARE_LINES;
    struct error err;
    bool ok = is_stale ? write_all(state, state->path, &err)
                       : state->notes.len == 0 || append(state, &err);
    state->lines = is_stale ? state->files.len : state->lines;
    str_assign(&state->identity, ok ? identity : NULL);
    buf_done(&state->notes);
    if (!ok && !TAKE_AND_SET(state->has_warned, true)) {
        log_warning("%s; the next mirror of %s will have to read every file", err.text, state->dir);
    }
}

void sync_state_export(const struct sync_state *state, const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, LEDGER);
    struct error ignored;
    if (fs_mkdirs(state_dir, 0700, &ignored)) {
        write_all(state, path, &ignored);
    }
}
