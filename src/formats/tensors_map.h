/* tensors_map: defines the map that tensors_map.c makes and tensors.c counts by. */
#pragma once

#include "base/vec.h"
#include "formats/tensors.h"

/* Holds one or more whole values of one type. */
struct tensor_range {
    int64_t start;
    int64_t end;
    struct float_type type;
};

/* Describes a deflated .npy. Its range is among the inflated bytes. */
struct packed_tensor {
    int64_t at;
    int64_t len;
    struct tensor_range range;
};

struct tensor_map {
    VEC(struct tensor_range) ranges; /* in the file's order, and none overlaps another */
    VEC(struct packed_tensor) packed;
};
