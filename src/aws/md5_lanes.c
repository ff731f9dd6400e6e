#include "aws/md5_lanes.h"

#include <endian.h>
#include <string.h>

typedef uint32_t vector __attribute__((vector_size(sizeof(uint32_t) * MD5_LANES)));

enum { WORDS = MD5_BLOCK_BYTES / 4, STEPS = 64 };

/* RFC 1321 defines the steps. These are the integer parts of 2^32 * |sin(step + 1)|. */
static const uint32_t sines[STEPS] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391};

static const unsigned turns[4][4] = {
    {7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};

/* It is inlined so that each caller compiles it for its own instructions. */
__attribute__((always_inline)) static inline void
add_blocks(struct md5_lanes *lanes, const char *data, size_t stride, size_t len)
{
    vector state[4];
    memcpy(state, lanes->state, sizeof(state));
    for (const char *block = data; block < data + len; block += MD5_BLOCK_BYTES) {
        vector words[WORDS];
        for (size_t lane = 0; lane < MD5_LANES; lane++) {
#pragma GCC unroll 16
            for (size_t i = 0; i < WORDS; i++) {
                uint32_t word;
                memcpy(&word, block + lane * stride + 4 * i, sizeof(word));
                word = le32toh(word);
                memcpy((char *)&words[i] + 4 * lane, &word, sizeof(word));
            }
        }
        vector a = state[0], b = state[1], c = state[2], d = state[3];
#pragma GCC unroll 64
        for (unsigned step = 0; step < STEPS; step++) {
            unsigned round = step / WORDS;
            unsigned turn = turns[round][step % 4];
            vector sum = a + sines[step];
            if (round == 0) {
                sum += words[step] + ((b & c) | (~b & d));
            } else if (round == 1) {
                sum += words[(5 * step + 1) % WORDS] + ((b & d) | (c & ~d));
            } else if (round == 2) {
                sum += words[(3 * step + 5) % WORDS] + (b ^ c ^ d);
            } else {
                sum += words[7 * step % WORDS] + (c ^ (b | ~d));
            }
            a = d;
            d = c;
            c = b;
            b += (sum << turn) | (sum >> (32 - turn));
        }
        state[0] += a;
        state[1] += b;
        state[2] += c;
        state[3] += d;
    }
    memcpy(lanes->state, state, sizeof(state));
}

#ifdef __x86_64__
__attribute__((target("avx512f"))) static void
add_with_avx512(struct md5_lanes *lanes, const char *data, size_t stride, size_t len)
{
    add_blocks(lanes, data, stride, len);
}

__attribute__((target("avx2"))) static void add_with_avx2(struct md5_lanes *lanes, const char *data,
                                                          size_t stride, size_t len)
{
    add_blocks(lanes, data, stride, len);
}
#endif

void md5_lanes_init(struct md5_lanes *lanes)
{
    static const uint32_t first[4] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
    for (size_t lane = 0; lane < MD5_LANES; lane++) {
        for (size_t i = 0; i < 4; i++) {
            lanes->state[i][lane] = first[i];
        }
    }
    lanes->len = 0;
}

void md5_lanes_add(struct md5_lanes *lanes, const char *data, size_t stride, size_t len)
{
    lanes->len += len;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        (__builtin_cpu_supports("avx512f") ? add_with_avx512 : add_with_avx2)(lanes, data, stride,
                                                                              len);
        return;
    }
#endif
    add_blocks(lanes, data, stride, len);
}

void md5_lanes_finish(struct md5_lanes *lanes, const char *data, size_t stride, size_t len,
                      struct digest_value ret_values[MD5_LANES])
{
    size_t rest = len % MD5_BLOCK_BYTES;
    uint64_t bits = htole64(8 * (lanes->len + len));
    size_t padded =
        rest + 1 + sizeof(bits) > MD5_BLOCK_BYTES ? 2 * MD5_BLOCK_BYTES : MD5_BLOCK_BYTES;
    char ends[MD5_LANES][2 * MD5_BLOCK_BYTES] = {0};
    for (size_t lane = 0; lane < MD5_LANES; lane++) {
        memcpy(ends[lane], data + lane * stride + len - rest, rest);
        ends[lane][rest] = '\x80';
        memcpy(ends[lane] + padded - sizeof(bits), &bits, sizeof(bits));
    }
    md5_lanes_add(lanes, data, stride, len - rest);
    md5_lanes_add(lanes, (const char *)ends, sizeof(ends[0]), padded);
    for (size_t lane = 0; lane < MD5_LANES; lane++) {
        ret_values[lane].len = 4 * sizeof(uint32_t);
        for (size_t i = 0; i < 4; i++) {
            uint32_t word = htole32(lanes->state[i][lane]);
            memcpy(ret_values[lane].bytes + 4 * i, &word, sizeof(word));
        }
    }
}
