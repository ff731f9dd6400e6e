#include "mirror/restore/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/crc.h"
#include "mirror/local/scan.h"
#include "mirror/local/sync_state.h"

#define RECORD "record"
#define MAX_RECORD_BYTES ((size_t)2 << 30)
#define CHUNK_BYTES (256 * KIB)

enum { FORMAT = 1 };

void kept_done(struct kept *kept)
{
    free(kept->dir);
    map_done_with(&kept->files, free);
    free(kept->forecast.folder);
    manifest_done(&kept->forecast.changes);
    *kept = (struct kept){0};
}

char *kept_locate(const struct kept *kept, int64_t number)
{
    return xasprintf("%s/%" PRId64, kept->dir, number);
}

static void remember(struct kept *kept, const char *path, struct kept_file file)
{
    struct kept_file *copy = xmalloc(sizeof(*copy));
    *copy = file;
    free(map_put(&kept->files, path, copy));
}

void kept_add(struct kept *kept, const char *path, int64_t number, const struct entry *entry,
              bool is_sure)
{
    SCOPED(freep) char *file = kept_locate(kept, number);
    struct stat st;
    if (lstat(file, &st) == 0) {
        remember(kept, path,
                 (struct kept_file){number, scan_describe(&st).version, entry->host, entry->batch,
                                    is_sure});
    }
}

bool kept_write(const struct kept *kept, struct error *err)
{
    const struct forecast *forecast = &kept->forecast;
    SCOPED(buf_done) struct buf text = {0};
    SCOPED_JSON json_t *first =
        json_pack("{si ss sI sI sI}", "format", FORMAT, "boot", sync_state_boot_id(), "run",
                  (json_int_t)forecast->run, "serial", (json_int_t)forecast->serial, "pause_ms",
                  (json_int_t)forecast->pause_ms);
    manifest_set_name(first, "folder", forecast->folder);
    manifest_add_line(&text, first);
    MAP_EACH(item, &kept->files) {
        const struct kept_file *file = item->value;
        const struct file_version *version = &file->version;
        SCOPED_JSON json_t *line = json_pack(
            "{sI s[IIII] sI sI sb}", "number", (json_int_t)file->number, "stamp",
            (json_int_t)version->inode, (json_int_t)version->size, (json_int_t)version->mtime_ns,
            (json_int_t)version->ctime_ns, "host", (json_int_t)file->host, "batch",
            (json_int_t)file->batch, "sure", file->is_sure);
        manifest_set_name(line, "kept", item->key);
        manifest_add_line(&text, line);
    }
    manifest_format(&forecast->changes, &text);
    /* No fsync is needed, since nothing in a record is trusted after a reboot. */
    SCOPED(freep) char *path = path_join(kept->dir, RECORD);
    SCOPED(freep) char *draft = xasprintf("%s.new", path);
    return fs_write(draft, text.data, text.len, 0600, err) &&
           (rename(draft, path) == 0 || error_errno(err, errno, "create %s", path));
}

bool kept_exists(const char *dir)
{
    SCOPED(freep) char *path = path_join(dir, RECORD);
    return fs_exists(path);
}

struct reading {
    struct kept *kept;
    bool has_begun;
    bool is_same_boot;
};

static int64_t stamp_at(const json_t *line, size_t index)
{
    return json_integer_value(json_array_get(json_object_get(line, "stamp"), index));
}

static bool parse_line(const json_t *line, void *arg, struct error *err)
{
    struct reading *reading = arg;
    struct forecast *forecast = &reading->kept->forecast;
    if (!TAKE_AND_SET(reading->has_begun, true)) {
        reading->is_same_boot = str_eq(json_get_str(line, "boot"), sync_state_boot_id());
        forecast->run = reading->is_same_boot ? (uint32_t)json_get_int(line, "run", 0) : 0;
        forecast->serial = json_get_int(line, "serial", 0);
        forecast->pause_ms = json_get_int(line, "pause_ms", 0);
        forecast->folder = manifest_get_name(line, "folder");
        return json_get_int(line, "format", 0) == FORMAT ||
               error_set(err, ERROR_INVALID, "it has another format");
    }
    SCOPED(freep) char *path = manifest_get_name(line, "kept");
    if (!path) {
        return manifest_apply_line(line, &forecast->changes, err);
    }
    const struct kept_file file = {
        json_get_int(line, "number", 0),
        {(uint64_t)stamp_at(line, 0), stamp_at(line, 1), stamp_at(line, 2), stamp_at(line, 3)},
        json_get_int(line, "host", 0),
        json_get_int(line, "batch", 0),
        reading->is_same_boot && json_get_bool(line, "sure"),
    };
    remember(reading->kept, path, file);
    return true;
}

bool kept_parse(struct kept *kept, const char *text, size_t len, struct error *err)
{
    return manifest_each_line(text, len, parse_line, &(struct reading){.kept = kept}, err);
}

void kept_read(struct kept *kept, const char *dir)
{
    SCOPED(freep) char *path = path_join(dir, RECORD);
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    if (!fs_read(path, MAX_RECORD_BYTES, &text, &ignored) ||
        !kept_parse(kept, buf_str(&text), text.len, &ignored)) {
        kept_done(kept);
    }
    kept->dir = xstrdup(dir);
}

static bool is_sure(const struct kept_file *file, const struct stat *st, const struct entry *entry)
{
    const struct file_version now = scan_describe(st).version;
    return file->is_sure && file_version_equal(&file->version, &now) && entry->batch > 0 &&
           file->batch == entry->batch && file->host == entry->host &&
           now.mtime_ns == entry->mtime_ns;
}

/* A file with a second name could be changed through that one. */
static bool may_be(const struct stat *st, const struct entry *entry)
{
    return S_ISREG(st->st_mode) && st->st_nlink == 1 && st->st_size == entry->size;
}

bool kept_is_sure(const struct kept *kept, const char *path, const struct entry *entry)
{
    const struct kept_file *file = map_get(&kept->files, path);
    SCOPED(freep) char *from = file ? kept_locate(kept, file->number) : NULL;
    struct stat st;
    return file && lstat(from, &st) == 0 && may_be(&st, entry) && is_sure(file, &st, entry);
}

static bool has_checksum(const char *path, const struct entry *entry)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    SCOPED(freep) char *chunk = xmalloc((size_t)MIN(entry->size + 1, CHUNK_BYTES));
    struct error ignored;
    uint32_t crc = 0;
    for (int64_t at = 0; at < entry->size; at += CHUNK_BYTES) {
        size_t len = (size_t)MIN(entry->size - at, CHUNK_BYTES);
        if (!fd_pread_all(fd, chunk, len, at, &ignored)) {
            return false;
        }
        crc = crc32c_add(crc, chunk, len);
    }
    return crc == entry->crc32c;
}

bool kept_take(const struct kept *kept, const char *path, const struct entry *entry, const char *to)
{
    const struct kept_file *file = map_get(&kept->files, path);
    SCOPED(freep) char *from = file ? kept_locate(kept, file->number) : NULL;
    struct stat st;
    if (!file || lstat(from, &st) < 0 || !may_be(&st, entry)) {
        return false;
    }
    bool needs_checksum = !is_sure(file, &st, entry);
    if ((needs_checksum && (!entry->has_crc || file->version.mtime_ns != entry->mtime_ns)) ||
        rename(from, to) < 0) {
        return false;
    }
    if (needs_checksum && !has_checksum(to, entry)) {
        unlink(to);
        return false;
    }
    chmod(to, entry->mode); /* some file systems have no modes */
    return true;
}
