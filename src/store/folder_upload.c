/* Uploads in parts to a folder. Each part goes straight to its place in one draft. */
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/vec.h"
#include "store/folder_driver.h"

struct part {
    int64_t len;
    uint32_t crc32c;
    bool sent;
};

struct folder_upload {
    struct store_upload upload;
    char *key;
    struct draft draft;

    pthread_mutex_t lock; /* guards `parts`, and the creation of the draft's file */
    VEC(struct part) parts;
};

void folder_upload_free(struct store_upload *base)
{
    struct folder_upload *upload = (struct folder_upload *)base;
    draft_done(&upload->draft);
    free(upload->parts.items);
    free(upload->key);
    free(upload);
}

bool folder_upload_begin(struct store *store, const char *key, struct progress *progress,
                         struct store_upload **ret_upload, struct error *err)
{
    SCOPED(draft_done) struct draft draft = DRAFT_NONE;
    if (!folder_not_cancelled(progress, err) || !draft_init(&draft, store->folder, err)) {
        return folder_write_failed(store, key, err);
    }
    struct folder_upload *upload = xmalloc(sizeof(*upload));
    *upload = (struct folder_upload){
        .upload = {store},
        .key = xstrdup(key),
        .draft = TAKE_AND_SET(draft, DRAFT_NONE),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    *ret_upload = &upload->upload;
    return true;
}

/* The file is made by the first part, whose source has the mode. Narrowing the mode later would not
 * shut out somebody who had opened the file meanwhile. */
static bool ensure_file(struct folder_upload *upload, uint32_t mode, struct error *err)
{
    bool ok = true;
    pthread_mutex_lock(&upload->lock);
    if (upload->draft.fd < 0) {
        upload->draft.mode = mode;
        ok = folder_create_draft(upload->upload.store, &upload->draft, err);
    }
    pthread_mutex_unlock(&upload->lock);
    return ok;
}

static void record_part(struct folder_upload *upload, int number, struct part part)
{
    pthread_mutex_lock(&upload->lock);
    while (upload->parts.len < (size_t)number) {
        VEC_PUSH(&upload->parts, (struct part){0});
    }
    upload->parts.items[number - 1] = part;
    pthread_mutex_unlock(&upload->lock);
}

bool folder_upload_part(struct store_upload *base, int number, const struct store_source *source,
                        int64_t offset, int64_t len, struct progress *progress, struct error *err)
{
    struct folder_upload *upload = (struct folder_upload *)base;
    struct part part = {.len = len};
    part.sent = ensure_file(upload, source->mode, err) &&
                folder_fill(&upload->draft, source, offset, len, progress, &part.crc32c, err);
    record_part(upload, number, part);
    return part.sent || folder_write_failed(base->store, upload->key, err);
}

/* An empty draft is cloned onto itself, which only a file system that shares blocks allows. */
bool folder_copies_parts(struct store *store)
{
    struct folder *folder = (struct folder *)store;
    SCOPED(draft_done) struct draft draft = DRAFT_NONE;
    struct error ignored;
    if (folder->sharing == SHARING_UNKNOWN && folder_draft(store, &draft, &ignored)) {
        folder->sharing = ioctl(draft.fd, FICLONE, draft.fd) == 0 ? SHARING_BLOCKS : SHARING_NONE;
    }
    return folder->sharing == SHARING_BLOCKS;
}

/* A range that has moved by a fraction of the file system's block cannot be shared. Writing it from
 * the source then costs less than a copy and its check would. */
bool folder_upload_copy_part(struct store *store, struct store_upload *base, int number,
                             const struct store_part_copy *part, struct progress *progress,
                             bool *ret_is_checked, struct error *err)
{
    struct folder_upload *upload = (struct folder_upload *)base;
    SCOPED(fd_close) int from = -1;
    struct store_object object;
    if (!progress_check_local(progress, err) ||
        !folder_open_object(store, part->from, part->base->etag, &from, &object, err)) {
        return folder_name_object(store, part->from, err);
    }
    if (!ensure_file(upload, part->source->mode, err)) {
        return folder_write_failed(store, upload->key, err);
    }
    struct file_clone_range range = {from, (uint64_t)part->from_offset, (uint64_t)part->len,
                                     (uint64_t)part->offset};
    bool is_shared = ioctl(upload->draft.fd, FICLONERANGE, &range) == 0;
    if (is_shared) {
        record_part(upload, number, (struct part){part->len, part->crc32c, true});
        progress_advance(progress, part->len);
    } else if (!folder_upload_part(base, number, part->source, part->offset, part->len, progress,
                                   err)) {
        return false;
    }
    *ret_is_checked = !is_shared;
    return true;
}

static bool join_parts(const struct folder_upload *upload, uint32_t *ret_crc32c, struct error *err)
{
    uint32_t crc = 0;
    int64_t size = 0;
    VEC_EACH(part, &upload->parts) {
        if (!part->sent) {
            return error_set(err, ERROR_INVALID, "part %td was never sent",
                             part - upload->parts.items + 1);
        }
        crc = crc32c_join(crc, part->crc32c, part->len);
        size += part->len;
    }
    if (lseek(upload->draft.fd, 0, SEEK_END) != size) {
        return error_set(err, ERROR_INVALID, "its parts overlap or leave a gap");
    }
    *ret_crc32c = crc;
    return true;
}

bool folder_upload_complete(struct store_upload *base, struct progress *progress,
                            struct store_receipt *ret_receipt, struct error *err)
{
    struct folder_upload *upload = (struct folder_upload *)base;
    struct store_receipt receipt = {0};
    if (!folder_not_cancelled(progress, err) || !ensure_file(upload, 0, err) ||
        !join_parts(upload, &receipt.crc32c, err) ||
        !folder_publish(&upload->draft, upload->key, &(struct store_condition){0}, progress,
                        &receipt.object, err)) {
        return folder_write_failed(base->store, upload->key, err);
    }
    draft_done(&upload->draft);
    *ret_receipt = receipt;
    return true;
}
