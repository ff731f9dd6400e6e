#include "server/s3/s3_multipart_state.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "aws/wire.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "server/s3/s3_metadata.h"
#include "store/folder.h"

#define UPLOADS_FOLDER ".uploads" /* which no bucket can be called */
#define RECORD "upload.json"
#define RECORD_MAX_BYTES (64 * KIB)
#define UNFINISHED_KEPT_MS (7 * DAY_MS)
#define COMPLETED_KEPT_MS DAY_MS
#define SWEEP_EVERY_MS HOUR_MS

enum { RECORD_VERSION = 1, ID_LEN = 32, ID_RANDOM_BYTES = 10, LOCK_POLL_MS = 20 };

void s3_pending_done(struct s3_pending *upload)
{
    free(upload->id);
    free(upload->bucket);
    free(upload->key);
    free(upload->etag);
    strv_done(&upload->metadata);
    free(upload->algorithm);
    fd_close(&upload->dir);
}

void s3_pendings_done(struct s3_pendings *list)
{
    VEC_EACH(upload, &list->all) {
        s3_pending_done(upload);
    }
    free(list->all.items);
}

struct store *s3_multipart_state_store(const char *store_root)
{
    SCOPED(freep) char *path = path_join(store_root, UPLOADS_FOLDER);
    return folder_open(path);
}

char *s3_multipart_state_part_key(const struct s3_pending *upload, int64_t number)
{
    return xasprintf("%s/%05" PRId64, upload->id, number);
}

static bool write_record(struct store *uploads, const struct s3_pending *upload,
                         struct progress *progress, struct error *err)
{
    SCOPED_JSON json_t *record = json_object();
    json_set_int(record, "Version", RECORD_VERSION);
    json_set_str(record, "Bucket", upload->bucket);
    json_set_str(record, "Key", upload->key);
    json_set_int(record, "CreatedMs", upload->created_ms);
    json_set_str(record, "ETag", upload->etag);
    json_set_str(record, "ChecksumAlgorithm", upload->algorithm);
    json_object_set_new(record, "Composite", json_boolean(upload->composite));
    /* A header need not be UTF-8, as JSON must. */
    SCOPED(freep) char *metadata = s3_metadata_format(&upload->metadata);
    SCOPED(buf_done) struct buf encoded = {0};
    wire_add_encoded(&encoded, metadata ?: "", " :/");
    json_set_str(record, "Metadata", buf_str(&encoded));
    SCOPED(freep) char *text = json_compact(record);
    SCOPED(freep) char *key = path_join(upload->id, RECORD);
    return store_write(uploads, key, text, strlen(text), NULL, progress, NULL, err);
}

static bool read_record(const struct store *uploads, struct s3_pending *upload, struct error *err)
{
    SCOPED(freep) char *path = xasprintf("%s/%s/" RECORD, store_folder(uploads), upload->id);
    SCOPED_JSON json_t *record = NULL;
    if (!json_read(path, RECORD_MAX_BYTES, &record, err)) {
        return false;
    }
    if (json_get_int(record, "Version", 0) != RECORD_VERSION) {
        return error_set(err, ERROR_INVALID,
                         "%s is from a newer Spotter; upgrade, or begin the upload again", path);
    }
    upload->bucket = xstrdup(json_get_str(record, "Bucket") ?: "");
    upload->key = xstrdup(json_get_str(record, "Key") ?: "");
    upload->created_ms = json_get_int(record, "CreatedMs", 0);
    upload->etag = xstrdup(json_get_str(record, "ETag"));
    upload->algorithm = xstrdup(json_get_str(record, "ChecksumAlgorithm"));
    upload->composite = json_get_bool(record, "Composite");
    SCOPED(freep) char *metadata = wire_decode(json_get_str(record, "Metadata") ?: "");
    s3_metadata_parse(metadata, &upload->metadata);
    return true;
}

static void sweep_now_and_then(struct store *uploads)
{
    static _Atomic int64_t due_ms;
    if (clock_now_ms() >= due_ms) {
        due_ms = clock_now_ms() + SWEEP_EVERY_MS;
        SCOPED(s3_pendings_done) struct s3_pendings list = {0};
        struct error ignored;
        s3_multipart_state_list(uploads, &list, &ignored);
    }
}

bool s3_multipart_state_create(struct store *uploads, struct s3_pending *upload,
                               struct progress *progress, struct error *err)
{
    sweep_now_and_then(uploads);
    SCOPED(freep) char *noise = random_hex(ID_RANDOM_BYTES);
    upload->created_ms = clock_wall_ms();
    upload->id = xasprintf("%012" PRIx64 "%s", (uint64_t)upload->created_ms, noise);
    return write_record(uploads, upload, progress, err);
}

static bool open_folder(const struct store *uploads, const char *id, struct s3_pending *upload,
                        struct error *err)
{
    if (strlen(id) != ID_LEN || strspn(id, "0123456789abcdef") != ID_LEN) {
        return error_set(err, ERROR_NOT_FOUND, "not the id of an upload");
    }
    SCOPED(freep) char *key = path_join(id, RECORD);
    upload->id = xstrdup(id);
    return folder_open_parent(uploads, key, &upload->dir, err);
}

/* Where there are no locks, it goes on without. */
static bool is_busy(const struct s3_pending *upload, bool alone)
{
    return flock(upload->dir, (alone ? LOCK_EX : LOCK_SH) | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

bool s3_multipart_state_open(struct store *uploads, const char *id, bool alone,
                             struct progress *progress, struct s3_pending *upload,
                             struct error *err)
{
    if (!open_folder(uploads, id, upload, err)) {
        return false;
    }
    while (is_busy(upload, alone)) {
        if (!progress_sleep(progress, LOCK_POLL_MS, err)) {
            return error_wrap(err, "another request is working on the upload");
        }
    }
    return read_record(uploads, upload, err);
}

bool s3_multipart_state_mark_complete(struct store *uploads, struct s3_pending *upload,
                                      const char *etag, struct progress *progress,
                                      struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    str_assign(&upload->etag, etag);
    if (!write_record(uploads, upload, progress, err) || !fd_list(upload->dir, &names, err)) {
        return false;
    }
    VEC_EACH(name, &names) {
        if (!str_eq(*name, RECORD)) {
            unlinkat(upload->dir, *name, 0);
        }
    }
    return true;
}

bool s3_multipart_state_remove(struct store *uploads, const char *id, struct error *err)
{
    SCOPED(freep) char *path = store_locate(uploads, id);
    return tree_remove(path, err);
}

static bool has_expired(const struct s3_pending *upload)
{
    struct stat st;
    return fstat(upload->dir, &st) == 0 &&
           clock_wall_ms() - draft_describe(&st).modified_ms >
               (upload->etag ? COMPLETED_KEPT_MS : UNFINISHED_KEPT_MS);
}

static int by_key_and_id(const void *left, const void *right)
{
    const struct s3_pending *a = left;
    const struct s3_pending *b = right;
    return strcmp(a->key, b->key) ?: strcmp(a->id, b->id);
}

bool s3_multipart_state_list(struct store *uploads, struct s3_pendings *list, struct error *err)
{
    SCOPED(strv_done) struct strv ids = {0};
    if (!fs_list(store_folder(uploads), &ids, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    VEC_EACH(id, &ids) {
        SCOPED(s3_pending_done) struct s3_pending upload = S3_PENDING_NONE;
        struct error ignored;
        if (!open_folder(uploads, *id, &upload, &ignored)) {
            continue;
        }
        bool readable = read_record(uploads, &upload, &ignored);
        if (has_expired(&upload) && !is_busy(&upload, true)) {
            s3_multipart_state_remove(uploads, *id, &ignored);
        } else if (readable && !upload.etag) {
            fd_close(&upload.dir);
            VEC_PUSH(&list->all, TAKE_AND_SET(upload, S3_PENDING_NONE));
        }
    }
    VEC_SORT(&list->all, by_key_and_id);
    return true;
}
