#include "formats/crc.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <pthread.h>
#include <string.h>

#include "base/units.h"

/* All of these are reflected: the highest bit holds the coefficient of x^0. */
static const struct polynomial {
    uint64_t terms;
    uint64_t one;
} polynomials[] = {
    [CRC_32] = {0xedb88320, UINT64_C(1) << 31},
    [CRC_32C] = {0x82f63b78, UINT64_C(1) << 31},
    [CRC_64NVME] = {0x9a6c9329ac4bc9b5, UINT64_C(1) << 63},
};

static uint64_t times_x(const struct polynomial *modulus, uint64_t value)
{
    return (value >> 1) ^ (value & 1 ? modulus->terms : 0);
}

static uint64_t multiply(const struct polynomial *modulus, uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (uint64_t term = modulus->one; term; term >>= 1) {
        product ^= a & term ? b : 0;
        b = times_x(modulus, b);
    }
    return product;
}

/* Appending n bytes multiplies what came before by x^(8n). */
uint64_t crc_join(enum crc_kind kind, uint64_t crc_a, uint64_t crc_b, int64_t len_b)
{
    if (kind == CRC_NONE) {
        return 0;
    }
    const struct polynomial *modulus = &polynomials[kind];
    for (uint64_t power = modulus->one >> 8; len_b > 0; len_b /= 2) {
        if (len_b % 2) {
            crc_a = multiply(modulus, crc_a, power);
        }
        power = multiply(modulus, power, power);
    }
    return crc_a ^ crc_b;
}

uint32_t crc32c_join(uint32_t crc_a, uint32_t crc_b, int64_t len_b)
{
    return (uint32_t)crc_join(CRC_32C, crc_a, crc_b, len_b);
}

uint32_t crc32_join(uint32_t crc_a, uint32_t crc_b, int64_t len_b)
{
    return (uint32_t)crc_join(CRC_32, crc_a, crc_b, len_b);
}

uint32_t crc32c_add(uint32_t crc, const void *data, size_t len)
{
    for (size_t done = 0, step; done < len; done += step) {
        step = MIN(len - done, (size_t)GIB); /* ISA-L takes an int */
        crc = ~crc32_iscsi((unsigned char *)data + done, (int)step, ~crc);
    }
    return crc;
}

uint32_t crc32_add(uint32_t crc, const void *data, size_t len)
{
    return crc32_gzip_refl(crc, data, len);
}

/* ISA-L has CRC-64/NVME only from 2.31. Row n gives a byte's effect n bytes further on. */
static uint64_t nvme_table[8][256];

static void fill_nvme_table(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint64_t value = byte;
        for (int row = 0; row < 8; row++) {
            for (int bit = 0; bit < 8; bit++) {
                value = times_x(&polynomials[CRC_64NVME], value);
            }
            nvme_table[row][byte] = value;
        }
    }
}

static uint64_t nvme_add(uint64_t crc, const unsigned char *data, size_t len)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_nvme_table);
    crc = ~crc;
    for (; len >= 8; data += 8, len -= 8) {
        uint64_t word;
        memcpy(&word, data, sizeof(word));
        word = le64toh(word) ^ crc;
        crc = 0;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            crc ^= nvme_table[7 - i][(word >> 8 * i) & 0xff];
        }
    }
    for (size_t i = 0; i < len; i++) {
        crc = (crc >> 8) ^ nvme_table[0][(crc ^ data[i]) & 0xff];
    }
    return ~crc;
}

uint64_t crc_add(enum crc_kind kind, uint64_t crc, const void *data, size_t len)
{
    switch (kind) {
    case CRC_32:
        return crc32_add((uint32_t)crc, data, len);
    case CRC_32C:
        return crc32c_add((uint32_t)crc, data, len);
    case CRC_64NVME:
        return nvme_add(crc, data, len);
    case CRC_NONE:
        break;
    }
    return 0;
}
