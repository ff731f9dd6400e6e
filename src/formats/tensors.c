#include "formats/tensors.h"

#include <string.h>

#include "formats/tensors_map.h"
#include "formats/zip.h"

static void count_values(struct tensor_counts *counts, struct float_type type, const void *data,
                         size_t count)
{
    struct nonfinite found = floats_count(type, data, count);
    counts->values += (int64_t)count;
    counts->nans += found.nans;
    counts->infinities += found.infinities;
}

/* Counts the part of a piece that lies in `range`. */
static void count_range(struct tensor_counter *counter, const struct tensor_range *range,
                        const uint8_t *data, size_t len, int64_t offset)
{
    int64_t start = MAX(range->start, offset);
    int64_t end = MIN(range->end, offset + (int64_t)len);
    if (start >= end) {
        return;
    }
    data += start - offset;
    len = (size_t)(end - start);

    /* The piece may start inside a value, whose first bytes we have unless this is our first. */
    size_t width = floats_width(range->type.kind);
    size_t passed = (size_t)(start - range->start) % width;
    if (passed > 0) {
        size_t rest = MIN(width - passed, len);
        if (counter->carry_len == passed) {
            memcpy(counter->carry + passed, data, rest);
            counter->carry_len += rest;
        }
        if (passed + rest < width) {
            return;
        }
        if (counter->carry_len == width) {
            count_values(&counter->counts, range->type, counter->carry, 1);
        }
        data += rest;
        len -= rest;
    }

    count_values(&counter->counts, range->type, data, len / width);
    counter->carry_len = len % width;
    memcpy(counter->carry, data + len - counter->carry_len, counter->carry_len);
}

/* Returns the index of the first range that ends after `offset`, or the number of ranges. */
static size_t first_range_after(const struct tensor_map *map, int64_t offset)
{
    size_t low = 0;
    size_t high = map->ranges.len;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (map->ranges.items[middle].end <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void tensor_counter_add(struct tensor_counter *counter, const struct tensor_map *map,
                        const void *data, size_t len, int64_t offset)
{
    if (!map) {
        return;
    }
    int64_t end = offset + (int64_t)len;
    for (size_t i = first_range_after(map, offset);
         i < map->ranges.len && map->ranges.items[i].start < end; i++) {
        count_range(counter, &map->ranges.items[i], data, len, offset);
    }
}

static void count_packed(const struct packed_tensor *tensor, int fd, int64_t offset,
                         struct tensor_counts *counts)
{
    enum { PIECE_BYTES = 256 * 1024 };
    SCOPED(zip_inflater_freep)
    struct zip_inflater *inflater = zip_inflater_new(fd, offset + tensor->at, tensor->len);
    SCOPED(freep) uint8_t *piece = xmalloc(PIECE_BYTES);
    struct tensor_counter counter = {.counts = *counts};
    for (int64_t at = 0; at < tensor->range.end;) {
        size_t len =
            zip_inflate(inflater, piece, (uint32_t)MIN(tensor->range.end - at, PIECE_BYTES));
        if (len == 0) {
            break;
        }
        count_range(&counter, &tensor->range, piece, len, at);
        at += (int64_t)len;
    }
    *counts = counter.counts;
}

void tensor_map_count_packed(const struct tensor_map *map, int fd, int64_t offset,
                             struct tensor_counts *counts)
{
    if (!map) {
        return;
    }
    VEC_EACH(tensor, &map->packed) {
        count_packed(tensor, fd, offset, counts);
    }
}
