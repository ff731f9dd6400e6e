/* floats: counts the NaNs and infinities in an array of floating-point numbers. Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A complex number is two values of one of these kinds. */
enum float_kind {
    FLOAT_NONE,
    FLOAT_64,
    FLOAT_32,
    FLOAT_16,
    FLOAT_BF16,
    FLOAT_8_E5M2,
    FLOAT_8_E4M3, /* This kind and those below have no infinity. */
    FLOAT_8_FNUZ, /* E4M3FNUZ and E5M2FNUZ have the same one NaN. */
    FLOAT_8_E8M0,
};

struct float_type {
    enum float_kind kind;
    bool big_endian;
};

enum { FLOAT_MAX_BYTES = 8 };

struct nonfinite {
    int64_t nans;
    int64_t infinities;
};

/* The bytes in one value. No function here takes FLOAT_NONE. */
size_t floats_width(enum float_kind kind);

/* Looks at `count` values, which need not be aligned, with the best vectors that it can use. */
struct nonfinite floats_count(struct float_type type, const void *data, size_t count);

/* Does the same with the vectors that every processor has, so that a test can reach that code. */
struct nonfinite floats_count_baseline(struct float_type type, const void *data, size_t count);
