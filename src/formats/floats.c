/* In every kind, a value is not finite if certain of its bits have a certain pattern, and is
 * infinite if some more bits do too. So one loop serves all kinds of one width, and the other byte
 * order costs nothing: the pattern is swapped in place of the data. */
#include "formats/floats.h"

#include <string.h>

#include "base/macro.h"

/* A value matches if `(value & mask) == bits`. */
struct pattern {
    uint64_t mask;
    uint64_t bits;
};

static const struct layout {
    size_t width;
    struct pattern nonfinite;
    struct pattern infinite; /* all zeros if the kind has no infinity */
} layouts[] = {
    [FLOAT_64] = {8, {0x7ff0000000000000, 0x7ff0000000000000}, {INT64_MAX, 0x7ff0000000000000}},
    [FLOAT_32] = {4, {0x7f800000, 0x7f800000}, {INT32_MAX, 0x7f800000}},
    [FLOAT_16] = {2, {0x7c00, 0x7c00}, {INT16_MAX, 0x7c00}},
    [FLOAT_BF16] = {2, {0x7f80, 0x7f80}, {INT16_MAX, 0x7f80}},
    [FLOAT_8_E5M2] = {1, {0x7c, 0x7c}, {INT8_MAX, 0x7c}},
    [FLOAT_8_E4M3] = {1, {0x7f, 0x7f}, {0, 0}},
    [FLOAT_8_FNUZ] = {1, {0xff, 0x80}, {0, 0}},
    [FLOAT_8_E8M0] = {1, {0xff, 0xff}, {0, 0}},
};

/* Returns how many of the `count` values at `data` match. */
typedef size_t matcher(const uint8_t *data, size_t count, struct pattern pattern);

/* A comparison of vectors gives -1 in each lane that matches. The lanes are summed before one of
 * 8 bits could overflow. */
#define DEFINE_MATCHER(name, lane, vector_bytes)                                                   \
    size_t name(const uint8_t *data, size_t count, struct pattern pattern)                         \
    {                                                                                              \
        typedef lane vector __attribute__((vector_size(vector_bytes)));                            \
        enum { LANES = sizeof(vector) / sizeof(lane), MAX_ROUNDS = 252 };                          \
        const lane mask = (lane)pattern.mask;                                                      \
        const lane bits = (lane)pattern.bits;                                                      \
        size_t matches = 0;                                                                        \
        while (count >= LANES) {                                                                   \
            size_t rounds = MIN(count / LANES, MAX_ROUNDS);                                        \
            vector sums = {0};                                                                     \
            _Pragma("GCC unroll 4") for (size_t i = 0; i < rounds; i++)                            \
            {                                                                                      \
                vector values;                                                                     \
                memcpy(&values, data + i * sizeof(values), sizeof(values));                        \
                sums -= (vector)((values & mask) == bits);                                         \
            }                                                                                      \
            for (size_t i = 0; i < LANES; i++) {                                                   \
                matches += sums[i];                                                                \
            }                                                                                      \
            data += rounds * sizeof(vector);                                                       \
            count -= rounds * LANES;                                                               \
        }                                                                                          \
        for (size_t i = 0; i < count; i++) {                                                       \
            lane value;                                                                            \
            memcpy(&value, data + i * sizeof(value), sizeof(value));                               \
            matches += (value & mask) == bits;                                                     \
        }                                                                                          \
        return matches;                                                                            \
    }

/* These become SSE2 on x86-64 and NEON on aarch64. Each table is indexed by a value's width. */
static DEFINE_MATCHER(match_8, uint8_t, 16);
static DEFINE_MATCHER(match_16, uint16_t, 16);
static DEFINE_MATCHER(match_32, uint32_t, 16);
static DEFINE_MATCHER(match_64, uint64_t, 16);
static matcher *const baseline_matchers[] = {
    [1] = match_8, [2] = match_16, [4] = match_32, [8] = match_64};

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))
static AVX2 DEFINE_MATCHER(match_8_avx2, uint8_t, 32);
static AVX2 DEFINE_MATCHER(match_16_avx2, uint16_t, 32);
static AVX2 DEFINE_MATCHER(match_32_avx2, uint32_t, 32);
static AVX2 DEFINE_MATCHER(match_64_avx2, uint64_t, 32);
static matcher *const avx2_matchers[] = {
    [1] = match_8_avx2, [2] = match_16_avx2, [4] = match_32_avx2, [8] = match_64_avx2};

/* Unlike an ifunc, this needs nothing from the loader, in a static binary or under a sanitizer. */
static matcher *const *best_matchers(void)
{
    return __builtin_cpu_supports("avx2") ? avx2_matchers : baseline_matchers;
}
#else
static matcher *const *best_matchers(void)
{
    return baseline_matchers;
}
#endif

/* Returns the pattern as this processor sees it when it loads a value of the given byte order. */
static struct pattern as_loaded(struct pattern pattern, size_t width, bool big_endian)
{
    if (big_endian == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)) {
        return pattern;
    }
    size_t unused_bits = 64 - 8 * width;
    return (struct pattern){__builtin_bswap64(pattern.mask) >> unused_bits,
                            __builtin_bswap64(pattern.bits) >> unused_bits};
}

/* A block is searched for infinities only if something in it is not finite, which is rare. It is
 * then still in the cache. */
static struct nonfinite count_with(matcher *const *matchers, struct float_type type,
                                   const uint8_t *data, size_t count)
{
    enum { BLOCK_VALUES = 16 * 1024 };
    const struct layout *layout = &layouts[type.kind];
    matcher *match = matchers[layout->width];
    struct pattern nonfinite = as_loaded(layout->nonfinite, layout->width, type.big_endian);
    struct pattern infinite = as_loaded(layout->infinite, layout->width, type.big_endian);
    struct nonfinite found = {0};
    for (size_t done = 0; done < count; done += BLOCK_VALUES) {
        const uint8_t *block = data + done * layout->width;
        size_t block_values = MIN(count - done, BLOCK_VALUES);
        size_t matches = match(block, block_values, nonfinite);
        size_t infinities = matches > 0 && infinite.mask ? match(block, block_values, infinite) : 0;
        found.nans += (int64_t)(matches - infinities);
        found.infinities += (int64_t)infinities;
    }
    return found;
}

size_t floats_width(enum float_kind kind)
{
    return layouts[kind].width;
}

struct nonfinite floats_count(struct float_type type, const void *data, size_t count)
{
    return count_with(best_matchers(), type, data, count);
}

struct nonfinite floats_count_baseline(struct float_type type, const void *data, size_t count)
{
    return count_with(baseline_matchers, type, data, count);
}
