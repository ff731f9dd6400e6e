#include "mirror/upload/block_match.h"

#define BLOCK ((int64_t)ENTRY_BLOCK_BYTES)

enum {
    MOST_SAMPLES = 32,
    BYTES_PER_SAMPLED_BYTE = 256,
    SUMS_PER_SEARCH = 4,
    /* A search is slower than a sum, and a row that can be a part spans at least this many. */
    BLOCKS_PER_SEARCH = PART_PLAN_SMALLEST_BYTES / ENTRY_BLOCK_BYTES - 1,
};

struct reader {
    const struct new_file *file;
    uint8_t *window; /* the bytes that are being searched */
    uint8_t *block;
};

static struct reader reader_for(const struct new_file *file)
{
    return (struct reader){file, xmalloc(BLOCK + BLOCK_MARK_SPAN), xmalloc(BLOCK)};
}

static void reader_done(struct reader *reader)
{
    free(reader->window);
    free(reader->block);
}

static bool read_at(const struct reader *reader, void *data, size_t len, int64_t offset,
                    struct error *err)
{
    const struct new_file *file = reader->file;
    return progress_check_local(file->progress, err) &&
           file->source.read(file->source.arg, data, len, offset, err);
}

static bool sum_at(const struct reader *reader, int64_t offset, XXH128_canonical_t *ret_sum,
                   struct error *err)
{
    if (!read_at(reader, reader->block, BLOCK, offset, err)) {
        return false;
    }
    *ret_sum = block_sum_of(reader->block, BLOCK);
    return true;
}

struct finding {
    struct block_place place;
    int64_t offset;
};

/* Looks for a known block that starts within `len` bytes, at most a block's, from `from` on. */
static bool search(const struct reader *reader, const struct block_index *index, int64_t from,
                   int64_t len, struct finding *ret_finding, struct error *err)
{
    int64_t start = MAX(from, 0);
    int64_t end = MIN(from + len, reader->file->size - BLOCK + 1);
    size_t count = (size_t)MAX(end - start, 0);
    if (count > 0 && !read_at(reader, reader->window, count - 1 + BLOCK_MARK_SPAN, start, err)) {
        return false;
    }
    /* A row of zeros has the same mark at every offset, and gets one try. */
    uint64_t tried[SUMS_PER_SEARCH];
    size_t tries = 0;
    struct finding finding = {0};
    for (size_t at = 0; !finding.place.file && tries < SUMS_PER_SEARCH &&
                        (at = block_index_scan(index, reader->window, at, count)) < count;
         at++) {
        size_t same = 0;
        tried[tries] = block_mark_of(reader->window + at);
        while (tried[same] != tried[tries]) {
            same++;
        }
        if (same == tries) {
            XXH128_canonical_t sum;
            if (!sum_at(reader, start + (int64_t)at, &sum, err)) {
                return false;
            }
            finding = (struct finding){block_index_find(index, sum), start + (int64_t)at};
            tries++;
        }
    }
    *ret_finding = finding;
    return true;
}

static const struct block_sums *most_frequent(const struct block_sums *const *votes, size_t count)
{
    const struct block_sums *winner = NULL;
    for (size_t i = 0, most = 0; i < count; i++) {
        size_t same = 0;
        for (size_t j = 0; j < count; j++) {
            same += votes[j] == votes[i];
        }
        winner = same > most ? votes[i] : winner;
        most = MAX(most, same);
    }
    return winner;
}

bool block_match_guess(const struct block_index *index, const struct new_file *file, int64_t growth,
                       const struct block_sums **ret_base, struct error *err)
{
    int64_t blocks = file->size / BLOCK;
    int64_t samples = MIN(MAX(blocks / 16, MIN(blocks / 8 + 1, 8)), MOST_SAMPLES);
    int64_t needed = (samples + 3) / 4;
    int64_t width = MIN(file->size / BYTES_PER_SAMPLED_BYTE / samples + 1, BLOCK);
    int64_t phase = growth % BLOCK;
    bool has_two_places = MIN(llabs(phase), BLOCK - llabs(phase)) > width / 4;

    SCOPED(reader_done) struct reader reader = reader_for(file);
    const struct block_sums *votes[MOST_SAMPLES];
    int64_t found = 0;
    for (int64_t i = 0; i < samples && found + samples - i >= needed; i++) {
        int64_t from = (2 * i + 1) * blocks / (2 * samples) * BLOCK - width / 2;
        struct finding finding;
        if (!search(&reader, index, from, width, &finding, err) ||
            (!finding.place.file && has_two_places &&
             !search(&reader, index, from + phase, width, &finding, err))) {
            return false;
        }
        votes[found] = finding.place.file;
        found += finding.place.file != NULL;
    }
    *ret_base = found >= needed ? most_frequent(votes, (size_t)found) : NULL;
    return true;
}

struct matcher {
    struct reader reader;
    struct block_index index;
    const struct block_sums *base;
    const struct block_sums *own;
    struct shared_ranges *shared;
    int64_t matched_to; /* the end of the last shared range */
    int64_t shift;      /* its offset in the file, less that in the base */
};

static void matcher_done(struct matcher *matcher)
{
    reader_done(&matcher->reader);
    block_index_done(&matcher->index);
}

/* Whether the file has, at `offset`, the block of the base that the shift puts there. */
static bool compare(const struct matcher *matcher, int64_t offset, bool *ret_is_same,
                    struct error *err)
{
    const struct reader *reader = &matcher->reader;
    int64_t block = (offset - matcher->shift) / BLOCK;
    bool is_same = offset >= matcher->shift && block < matcher->base->size / BLOCK &&
                   offset + BLOCK <= reader->file->size;
    XXH128_canonical_t sum = matcher->own->sums[offset / BLOCK];
    if (is_same && offset % BLOCK != 0) {
        if (!read_at(reader, reader->block, BLOCK_MARK_SPAN, offset, err)) {
            return false;
        }
        is_same = block_mark_of(reader->block) == matcher->base->marks[block];
        if (is_same && !sum_at(reader, offset, &sum, err)) {
            return false;
        }
    }
    *ret_is_same = is_same && memcmp(&sum, &matcher->base->sums[block], sizeof(sum)) == 0;
    return true;
}

static void share(struct matcher *matcher, int64_t offset, int64_t end)
{
    struct shared_ranges *shared = matcher->shared;
    size_t last = shared->len - 1;
    if (shared->len > 0 && offset == matcher->matched_to &&
        shared->items[last].offset - shared->items[last].base_offset == matcher->shift) {
        shared->items[last].len = end - shared->items[last].offset;
    } else {
        VEC_PUSH(shared, (struct shared_range){offset, end - offset, offset - matcher->shift});
    }
    matcher->matched_to = end;
}

/* Takes the shift of a block that a search has found, and shares the row that ends with it. */
static bool follow(struct matcher *matcher, const struct finding *finding, struct error *err)
{
    matcher->shift = finding->offset - (int64_t)finding->place.block * BLOCK;
    int64_t start = finding->offset;
    for (bool is_same = true; is_same && start - BLOCK >= matcher->matched_to;) {
        if (!compare(matcher, start - BLOCK, &is_same, err)) {
            return false;
        }
        start -= is_same ? BLOCK : 0;
    }
    share(matcher, start, finding->offset + BLOCK);
    return true;
}

bool block_match_all(const struct block_sums *base, const struct new_file *file,
                     const struct block_sums *own, struct shared_ranges *shared, struct error *err)
{
    if (block_sums_equal(base, own)) {
        VEC_PUSH(shared, (struct shared_range){.len = file->size});
        return true;
    }
    SCOPED(matcher_done)
    struct matcher matcher = {reader_for(file), .base = base, .own = own, .shared = shared};
    block_index_add(&matcher.index, base);
    for (int64_t at = 0; at + BLOCK <= file->size; at = MAX(at + BLOCK, matcher.matched_to)) {
        bool is_same;
        struct finding finding = {0};
        /* After a change of one block, the next is most often where it was. */
        bool is_due = (at - matcher.matched_to) / BLOCK % BLOCKS_PER_SEARCH == 1;
        if (!compare(&matcher, at, &is_same, err) ||
            (!is_same && is_due &&
             !search(&matcher.reader, &matcher.index, at, BLOCK, &finding, err)) ||
            (finding.place.file && !follow(&matcher, &finding, err))) {
            return false;
        }
        if (is_same) {
            share(&matcher, at, at + BLOCK);
        }
    }
    return true;
}
