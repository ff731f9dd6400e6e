#include "mirror/upload/file_digest.h"

#include <xxhash.h>

#include "base/str.h"

/* One part of the file. */
struct stretch {
    int64_t done;        /* the offset in the file up to which it has been seen */
    XXH3_state_t *block; /* while a block has been seen only in part */
    struct tensor_counter counter;
};

struct file_digest {
    struct store_source inner;
    int64_t size;
    int64_t part_bytes;
    struct tensor_map *tensors;
    struct tensor_counts packed;
    XXH128_canonical_t *sums;
    size_t stretch_count;
    struct stretch stretches[];
};

static size_t count_blocks(int64_t size)
{
    return (size_t)((size + ENTRY_BLOCK_BYTES - 1) / ENTRY_BLOCK_BYTES);
}

struct file_digest *file_digest_new(struct snapshot *snapshot, int64_t size, bool counts_tensors)
{
    int64_t part_bytes = store_part_size(snapshot_file_status(snapshot)->version.size);
    size_t count = (size_t)(size / part_bytes + 1);
    struct file_digest *digest = xcalloc(1, sizeof(*digest) + count * sizeof(struct stretch));
    *digest =
        (struct file_digest){.inner = snapshot_source(snapshot),
                             .size = size,
                             .part_bytes = part_bytes,
                             .sums = xcalloc(count_blocks(size) + 1, sizeof(XXH128_canonical_t)),
                             .stretch_count = count};
    for (size_t i = 0; i < count; i++) {
        digest->stretches[i].done = (int64_t)i * part_bytes;
    }
    if (counts_tensors) {
        int64_t offset;
        int fd = snapshot_begin_read(snapshot, &offset);
        digest->tensors = tensor_map_read(fd, offset, size);
        tensor_map_count_packed(digest->tensors, fd, offset, &digest->packed);
        snapshot_end_read(snapshot);
    }
    return digest;
}

void file_digest_free(struct file_digest *digest)
{
    if (digest) {
        for (size_t i = 0; i < digest->stretch_count; i++) {
            XXH3_freeState(digest->stretches[i].block);
        }
        tensor_map_free(digest->tensors);
        free(digest->sums);
        free(digest);
    }
}

/* The bytes lie in one block. */
static void sum(struct file_digest *digest, struct stretch *stretch, const char *data, size_t len)
{
    XXH128_canonical_t *slot = &digest->sums[stretch->done / ENTRY_BLOCK_BYTES];
    stretch->done += (int64_t)len;
    bool ends_block = stretch->done % ENTRY_BLOCK_BYTES == 0 || stretch->done == digest->size;
    if (ends_block && !stretch->block) {
        XXH128_canonicalFromHash(slot, XXH3_128bits(data, len));
        return;
    }
    if (!stretch->block) {
        stretch->block = XXH3_createState();
        XXH3_128bits_reset(stretch->block);
    }
    XXH3_128bits_update(stretch->block, data, len);
    if (ends_block) {
        XXH128_canonicalFromHash(slot, XXH3_128bits_digest(stretch->block));
        XXH3_freeState(TAKE(stretch->block));
    }
}

static bool read_bytes(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    struct file_digest *digest = arg;
    if (!digest->inner.read(digest->inner.arg, data, len, offset, err)) {
        return false;
    }
    struct stretch *stretch = &digest->stretches[offset / digest->part_bytes];
    for (int64_t end = offset + (int64_t)len; offset <= stretch->done && stretch->done < end;) {
        const char *piece = (const char *)data + (stretch->done - offset);
        size_t piece_len =
            (size_t)MIN(end - stretch->done, ENTRY_BLOCK_BYTES - stretch->done % ENTRY_BLOCK_BYTES);
        tensor_counter_add(&stretch->counter, digest->tensors, piece, piece_len, stretch->done);
        sum(digest, stretch, piece, piece_len);
    }
    return true;
}

struct store_source file_digest_source(struct file_digest *digest)
{
    return (struct store_source){.read = read_bytes, .arg = digest};
}

void file_digest_finish(const struct file_digest *digest, struct entry *entry)
{
    bool is_whole = digest->size > 0;
    entry->counts = digest->packed;
    for (size_t i = 0; i < digest->stretch_count; i++) {
        const struct stretch *stretch = &digest->stretches[i];
        is_whole &= stretch->done == MIN((int64_t)(i + 1) * digest->part_bytes, digest->size);
        entry->counts.values += stretch->counter.counts.values;
        entry->counts.nans += stretch->counter.counts.nans;
        entry->counts.infinities += stretch->counter.counts.infinities;
    }
    struct buf text = {0};
    if (is_whole) {
        str_add_hex(&text, digest->sums, count_blocks(digest->size) * sizeof(*digest->sums));
    }
    free(TAKE_AND_SET(entry->blocks, text.data));
}
