#include "mirror/upload/part_plan.h"

#include "base/units.h"
#include "base/vec.h"

#define COPIED_PART_BYTES (64 * MIB)

void part_plan_done(struct part_plan *plan)
{
    free(plan->items);
    *plan = (struct part_plan){0};
}

/* The last part takes the remainder, so that none is shorter than `part_bytes` unless all is. */
static void add_parts(struct part_plan *plan, struct transfer_part rest, int64_t part_bytes)
{
    plan->copied_bytes += rest.origin ? rest.len : 0;
    while (rest.len > 0) {
        struct transfer_part part = rest;
        part.len = rest.len < 2 * part_bytes ? rest.len : part_bytes;
        VEC_PUSH(plan, part);
        rest.offset += part.len;
        rest.origin_offset += part.len;
        rest.len -= part.len;
    }
}

static struct part_plan plan_with(int64_t size, const struct shared_ranges *shared,
                                  const void *origin, int64_t shortest_copy)
{
    struct part_plan plan = {0};
    int64_t part_bytes = store_part_size(size);
    int64_t planned = 0;
    VEC_EACH(range, shared) {
        /* A change that is too short for a part takes the start of the range after it along. */
        int64_t start = range->offset == planned
                            ? planned
                            : MAX(range->offset, planned + PART_PLAN_SMALLEST_BYTES);
        int64_t end = range->offset + range->len;
        if (end - start >= shortest_copy || (end == size && start == planned)) {
            add_parts(&plan, (struct transfer_part){planned, .len = start - planned}, part_bytes);
            add_parts(&plan,
                      (struct transfer_part){start, end - start, origin,
                                             range->base_offset + start - range->offset},
                      MAX(part_bytes, COPIED_PART_BYTES));
            planned = end;
        }
    }
    add_parts(&plan, (struct transfer_part){planned, .len = size - planned}, part_bytes);
    return plan;
}

struct part_plan part_plan_make(int64_t size, const struct shared_ranges *shared,
                                const void *origin)
{
    /* The loop ends, since parts of store_part_size alone are few enough. */
    for (int64_t shortest_copy = PART_PLAN_SMALLEST_BYTES;; shortest_copy *= 2) {
        struct part_plan plan = plan_with(size, shared, origin, shortest_copy);
        if (plan.len <= STORE_MAX_PARTS) {
            return plan;
        }
        part_plan_done(&plan);
    }
}
