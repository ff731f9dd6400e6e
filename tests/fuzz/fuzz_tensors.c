/* Tensors: the input as a checkpoint file whose values are counted. */
#include "formats/tensors_map.h"
#include "fuzz.h"

/* Returns the number of values in the ranges, which must lie in the file and in order. */
static int64_t check_ranges(const struct tensor_map *map, size_t len)
{
    int64_t values = 0;
    int64_t previous_end = 0;
    VEC_EACH(range, &map->ranges) {
        int64_t width = (int64_t)floats_width(range->type.kind);
        CHECK(previous_end <= range->start && range->start < range->end);
        CHECK(range->end <= (int64_t)len && (range->end - range->start) % width == 0);
        values += (range->end - range->start) / width;
        previous_end = range->end;
    }
    return values;
}

/* Counts the file that is at `offset` of `fd`, and also in `data`. */
static struct tensor_counts count(int fd, int64_t offset, const char *data, size_t len,
                                  uint64_t seed)
{
    struct tensor_counter counter = {0};
    SCOPED(tensor_map_freep) struct tensor_map *map = tensor_map_read(fd, offset, (int64_t)len);
    if (!map) {
        return counter.counts;
    }
    int64_t at = 0;
    FUZZ_EACH_PIECE(piece, data, len, seed) {
        tensor_counter_add(&counter, map, piece.data, piece.len, at);
        at += (int64_t)piece.len;
    }
    CHECK(counter.counts.values == check_ranges(map, len));
    tensor_map_count_packed(map, fd, offset, &counter.counts);
    return counter.counts;
}

void fuzz_one(char *data, size_t len)
{
    struct tensor_counts alone = count(fuzz_file(data, len), 0, data, len, 0);
    CHECK(alone.nans >= 0 && alone.infinities >= 0);
    CHECK(alone.nans + alone.infinities <= alone.values);

    /* Neither the cutting nor the file's neighbours in a spool make a difference. */
    SCOPED(buf_done) struct buf spool = {0};
    for (int i = 0; i < 3; i++) {
        buf_add(&spool, data, len);
    }
    int fd = fuzz_file(buf_str(&spool), spool.len);
    struct tensor_counts spooled = count(fd, (int64_t)len, data, len, 1 + len);
    CHECK(memcmp(&alone, &spooled, sizeof(alone)) == 0);
}
