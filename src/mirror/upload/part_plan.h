/* part_plan: cuts a file into the parts of an upload, of which the store copies as many as its
 * rules allow from an object that it has. Pure. */
#pragma once

#include "store/transfer.h"

#define PART_PLAN_SMALLEST_BYTES (INT64_C(5) << 20) /* of every part but the last */

/* Bytes of the file that the other object has too. */
struct shared_range {
    int64_t offset;
    int64_t len;
    int64_t base_offset;
};

/* In the file's order, without overlaps. */
struct shared_ranges {
    struct shared_range *items;
    size_t len;
    size_t capacity;
};

struct part_plan {
    struct transfer_part *items;
    size_t len;
    size_t capacity;
    int64_t copied_bytes;
};

/* The parts that are copied get `origin`, which is not NULL. */
struct part_plan part_plan_make(int64_t size, const struct shared_ranges *shared,
                                const void *origin);
void part_plan_done(struct part_plan *plan);
