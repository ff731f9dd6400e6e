#include "backend/stream/job_stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "backend/stream/piece.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "formats/targz.h"
#include "host/output/artifacts.h"
#include "spec/layout.h"
#include "store/transfer.h"

#define HEAD_MAX_BYTES (32 * MIB)

enum { SEGMENTS_AT_ONCE = 64 };

char *job_stream_uri(const struct spec *spec)
{
    SCOPED(freep) char *own = path_dir(spec->output_uri);
    return xasprintf("%s/" STORE_PRIVATE "/job-%s", own, json_get_str(spec->settings, SETTING_ID));
}

void stream_head_done(struct stream_head *head)
{
    json_decref(head->record);
    buf_done(&head->tail);
    *head = (struct stream_head){0};
}

bool stream_head_parse(struct stream_head *head, const char *data, size_t len, struct error *err)
{
    const char *end = memchr(data, '\n', len);
    SCOPED_JSON json_t *record = end ? json_loadb(data, (size_t)(end - data), 0, NULL) : NULL;
    if (json_get_int(record, "Version", 0) > STREAM_VERSION) {
        return error_set(err, ERROR_INVALID,
                         "the job's stream was written by a newer Spotter; upgrade this one");
    }
    int64_t bytes = json_get_int(record, "Bytes", -1);
    size_t rest = end ? len - (size_t)(end + 1 - data) : 0;
    if (!end || bytes < 0 || (size_t)(bytes % STREAM_SEGMENT_BYTES) != rest ||
        json_array_size(json_object_get(record, "Writers")) == 0) {
        return error_set(err, ERROR_CORRUPT, "the head of the job's stream is damaged");
    }
    stream_head_done(head);
    head->record = TAKE(record);
    head->bytes = bytes;
    buf_add(&head->tail, end + 1, rest);
    return true;
}

bool stream_head_refresh(struct stream_head *head, struct store *store, struct progress *progress,
                         bool *ret_changed, struct error *err)
{
    struct store_object object = {0};
    SCOPED(buf_done) struct buf content = {0};
    if (!store_head(store, STREAM_HEAD, progress, &object, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    bool changed = *object.etag && !str_eq(object.etag, head->object.etag);
    if (changed) {
        if (!store_read(store, STREAM_HEAD, HEAD_MAX_BYTES, &content, progress, &object, err) ||
            !stream_head_parse(head, buf_str(&content), content.len, err)) {
            return false;
        }
        head->object = object;
    }
    if (ret_changed) {
        *ret_changed = changed;
    }
    return true;
}

char *job_stream_segment_key(const json_t *writers, int64_t number)
{
    size_t writer = json_array_size(writers) - 1;
    while (writer > 0 && json_integer_value(json_array_get(writers, writer)) > number) {
        writer--;
    }
    return xasprintf("segments/%08" PRId64 "-%zu", number, writer + 1);
}

struct fetch {
    const struct stream_head *head;
    struct store *store;
    struct progress *progress;
    int64_t first; /* the number of the first of these */
    struct buf segments[SEGMENTS_AT_ONCE];
};

static void fetch_done(struct fetch *fetch)
{
    for (size_t i = 0; i < SEGMENTS_AT_ONCE; i++) {
        buf_done(&fetch->segments[i]);
    }
}

static bool fetch_segment(size_t index, void *arg, struct error *err)
{
    struct fetch *fetch = arg;
    struct buf *segment = &fetch->segments[index];
    int64_t number = fetch->first + (int64_t)index;
    buf_done(segment);
    if (number == fetch->head->bytes / STREAM_SEGMENT_BYTES) {
        buf_add(segment, buf_str(&fetch->head->tail), fetch->head->tail.len);
        return true;
    }
    SCOPED(freep)
    char *key = job_stream_segment_key(json_object_get(fetch->head->record, "Writers"), number);
    return store_read(fetch->store, key, STREAM_SEGMENT_BYTES, segment, fetch->progress, NULL,
                      err) &&
           (segment->len == STREAM_SEGMENT_BYTES ||
            error_set(err, ERROR_CORRUPT, "%s of the job's stream is cut short", key));
}

bool job_stream_fetch(const struct stream_head *head, struct store *store, const char *job_dir,
                      int64_t *cursor, struct progress *progress, struct error *err)
{
    SCOPED(fetch_done)
    struct fetch fetch = {head, store, progress, .first = *cursor / STREAM_SEGMENT_BYTES};
    SCOPED(buf_done) struct buf bytes = {0};
    size_t known = (size_t)(*cursor % STREAM_SEGMENT_BYTES);
    int64_t end = head->bytes / STREAM_SEGMENT_BYTES + 1;
    for (; *cursor < head->bytes && fetch.first < end; fetch.first += SEGMENTS_AT_ONCE) {
        const struct transfer_batch batch = {
            store, (size_t)MIN(end - fetch.first, SEGMENTS_AT_ONCE), fetch_segment, &fetch,
            .item_bytes = STREAM_SEGMENT_BYTES};
        if (!transfer_each(&batch, err)) {
            return false;
        }
        for (size_t i = 0; i < batch.count; i++) {
            buf_add(&bytes, buf_str(&fetch.segments[i]), fetch.segments[i].len);
        }
        buf_consume(&bytes, TAKE_AND_SET(known, 0));
        size_t used;
        if (!piece_apply_all(buf_str(&bytes), bytes.len, job_dir, &used, err)) {
            return false;
        }
        buf_consume(&bytes, used);
        *cursor += (int64_t)used;
        progress_touch(progress);
    }
    return true;
}

bool job_stream_send_source(struct store *store, const char *job_dir, struct progress *progress,
                            struct error *err)
{
    SCOPED(freep) char *source = path_join(job_dir, LAYOUT_SOURCE);
    SCOPED(freep) char *real = fs_resolve(source); /* a trial's is a link */
    return artifacts_pack(real, NULL, store, STREAM_SOURCE, progress, err) ||
           error_wrap(err, "store the code");
}

bool job_stream_fetch_source(struct store *store, const char *job_dir, struct progress *progress,
                             struct error *err)
{
    SCOPED(freep) char *source = path_join(job_dir, LAYOUT_SOURCE);
    SCOPED(freep) char *draft = xasprintf("%s.part", source);
    SCOPED(fd_close) int fd = -1;
    struct store_object object;
    return fs_exists(source) ||
           (tree_remove(draft, err) && fs_open_nameless(job_dir, &fd, err) &&
            store_head(store, STREAM_SOURCE, progress, &object, err) &&
            transfer_fetch(store, STREAM_SOURCE, &object, fd, progress, NULL, err) &&
            targz_unpack(fd, draft, err) &&
            (rename(draft, source) == 0 || error_errno(err, errno, "create %s", source))) ||
           error_wrap(err, "fetch the code");
}

static bool add_key(const char *key, const struct store_object *object, void *keys,
                    struct error *err)
{
    (void)object, (void)err;
    strv_add(keys, key);
    return true;
}

bool job_stream_remove(struct store *store, struct progress *progress, struct error *err)
{
    SCOPED(strv_done) struct strv keys = {0};
    return store_list(store, "", add_key, &keys, progress, err) &&
           store_delete(store, &keys, progress, err);
}
