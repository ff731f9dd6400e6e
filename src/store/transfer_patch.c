#include "store/transfer_patch.h"

#include "base/mem.h"

enum { CHUNK_BYTES = 256 << 10 };

struct copied_part {
    uint32_t crc32c; /* of the source's bytes */
    bool is_copied;
    bool is_checked;
};

struct patching {
    struct store *store;
    const char *key;
    const struct transfer_patch *patch;
    struct progress *progress;
    struct copied_part *copied; /* by the part's index */
    _Atomic int64_t stored_bytes;
    int64_t size;
};

static bool sum_source(const struct patching *patching, const struct transfer_part *part,
                       uint32_t *ret_crc32c, struct error *err)
{
    const struct store_source *source = patching->patch->source;
    SCOPED(freep) char *chunk = xmalloc(CHUNK_BYTES);
    uint32_t crc = 0;
    for (int64_t done = 0; done < part->len; done += CHUNK_BYTES) {
        size_t len = (size_t)MIN(part->len - done, CHUNK_BYTES);
        if (!source->read(source->arg, chunk, len, part->offset + done, err)) {
            return false;
        }
        crc = crc32c_add(crc, chunk, len);
    }
    *ret_crc32c = crc;
    return true;
}

static bool copy_part(struct store_upload *upload, int number, const struct transfer_part *part,
                      void *arg, struct progress *progress, struct error *err)
{
    const struct patching *patching = arg;
    const struct transfer_patch *patch = patching->patch;
    struct copied_part *copied = &patching->copied[number - 1];
    copied->is_copied =
        copied->is_copied ||
        (sum_source(patching, part, &copied->crc32c, err) &&
         store_upload_copy_part(patching->store, upload, number,
                                &(struct store_part_copy){patch->from, &patch->base,
                                                          part->origin_offset, patch->source,
                                                          part->offset, part->len, copied->crc32c},
                                progress, &copied->is_checked, err));
    return copied->is_copied;
}

static void count_part(const struct transfer_part *part, void *arg)
{
    ((struct patching *)arg)->stored_bytes += part->len;
}

static bool add_to_crc(void *crc, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)offset, (void)err;
    *(uint32_t *)crc = crc32c_add(*(uint32_t *)crc, data, len);
    return true;
}

static bool read_back(size_t index, void *arg, struct error *err)
{
    const struct patching *patching = arg;
    const struct transfer_part *part = &patching->patch->parts[index];
    const struct copied_part *copied = &patching->copied[index];
    if (!copied->is_copied || copied->is_checked) {
        return true;
    }
    uint32_t crc = 0;
    struct store_object object;
    patching->progress->total_bytes += part->len;
    return store_get(patching->store, patching->key,
                     &(struct store_range){part->offset, .len = part->len},
                     &(struct store_sink){add_to_crc, &crc}, patching->progress, &object, err) &&
           ((crc == copied->crc32c && object.size == patching->size) ||
            error_set(err, ERROR_CORRUPT, STORE_COPY_DIFFERS));
}

bool transfer_patch(struct store *store, const char *key, const struct transfer_patch *patch,
                    struct progress *progress, struct store_receipt *ret_receipt, struct error *err)
{
    const struct transfer_part *last = &patch->parts[patch->count - 1];
    SCOPED(freep) struct copied_part *copied = xcalloc(patch->count, sizeof(*copied));
    struct patching patching = {store,    key,    patch,
                                progress, copied, .size = last->offset + last->len};
    const struct transfer_plan plan = {patch->parts,
                                       patch->count,
                                       .source = patch->source,
                                       .copy = copy_part,
                                       .on_stored = count_part,
                                       .arg = &patching};
    const struct transfer_batch checks = {store, patch->count, read_back, &patching,
                                          .item_bytes = TRANSFER_RANGE_BYTES};
    /* One copy goes first, so that nothing is sent in vain to a store that refuses it. */
    size_t first = 0;
    while (!patch->parts[first].origin) {
        first++;
    }
    SCOPED(store_upload_freep) struct store_upload *upload = NULL;
    bool ok = store_upload_begin(store, key, progress, &upload, err) &&
              copy_part(upload, (int)first + 1, &patch->parts[first], &patching, progress, err) &&
              transfer_parts(upload, &plan, progress, err) &&
              store_upload_complete(upload, progress, ret_receipt, err) &&
              transfer_each(&checks, err);
    progress->total_bytes += ok ? 0 : patching.stored_bytes;
    return ok;
}
