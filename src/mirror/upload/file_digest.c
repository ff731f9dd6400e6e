#include "mirror/upload/file_digest.h"

#include "sys/thread.h"

enum { CHUNK_BYTES = 256 << 10, MOST_READERS = 4 };

/* One part of the file. */
struct stretch {
    int64_t done;                /* the offset in the file up to which it has been seen */
    XXH3_state_t *block;         /* while a block has been seen only in part */
    char start[BLOCK_MARK_SPAN]; /* of that block */
    struct tensor_counter counter;
};

struct file_digest {
    struct store_source inner;
    int64_t size;
    int64_t part_bytes;
    struct tensor_map *tensors;
    struct tensor_counts packed;
    struct block_sums blocks;
    size_t stretch_count;
    struct stretch stretches[];
};

struct file_digest *file_digest_new(struct snapshot *snapshot, int64_t size, bool counts_tensors)
{
    int64_t part_bytes = store_part_size(snapshot_file_status(snapshot)->version.size);
    size_t count = (size_t)(size / part_bytes + 1);
    struct file_digest *digest = xcalloc(1, sizeof(*digest) + count * sizeof(struct stretch));
    *digest = (struct file_digest){.inner = snapshot_source(snapshot),
                                   .size = size,
                                   .part_bytes = part_bytes,
                                   .stretch_count = count};
    block_sums_init(&digest->blocks, size);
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
        block_sums_done(&digest->blocks);
        free(digest);
    }
}

/* The bytes lie in one block. */
static void sum(struct file_digest *digest, struct stretch *stretch, const char *data, size_t len)
{
    int64_t block = stretch->done / ENTRY_BLOCK_BYTES;
    size_t seen = (size_t)(stretch->done % ENTRY_BLOCK_BYTES);
    if (seen < BLOCK_MARK_SPAN) {
        memcpy(stretch->start + seen, data, MIN(len, BLOCK_MARK_SPAN - seen));
        digest->blocks.marks[block] = block_mark_of(stretch->start);
    }
    XXH128_canonical_t *slot = &digest->blocks.sums[block];
    stretch->done += (int64_t)len;
    bool ends_block = stretch->done % ENTRY_BLOCK_BYTES == 0 || stretch->done == digest->size;
    if (ends_block && !stretch->block) {
        *slot = block_sum_of(data, len);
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

struct reading {
    struct file_digest *digest;
    struct progress *progress;
};

static bool read_stretch(size_t index, void *arg, struct error *err)
{
    const struct reading *reading = arg;
    struct file_digest *digest = reading->digest;
    struct progress *progress = reading->progress;
    SCOPED(freep) char *chunk = xmalloc(CHUNK_BYTES);
    int64_t end = MIN((int64_t)(index + 1) * digest->part_bytes, digest->size);
    for (int64_t at = (int64_t)index * digest->part_bytes; at < end; at += CHUNK_BYTES) {
        if (!progress_check_local(progress, err) ||
            !read_bytes(digest, chunk, (size_t)MIN(end - at, CHUNK_BYTES), at, err)) {
            return false;
        }
    }
    return true;
}

bool file_digest_read(struct file_digest *digest, struct progress *progress,
                      const struct block_sums **ret_blocks, struct error *err)
{
    if (!thread_each(digest->stretch_count, MIN(thread_cpu_count(), MOST_READERS), read_stretch,
                     &(struct reading){digest, progress}, err)) {
        return false;
    }
    *ret_blocks = &digest->blocks;
    return true;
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
    free(TAKE(entry->blocks));
    free(TAKE(entry->marks));
    if (is_whole) {
        block_sums_format(&digest->blocks, entry);
    }
}
