/* crc: computes the checksums of S3, gzip and event files. The CRC of no bytes is 0, so start from
 * that. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The CRC of the earlier bytes, followed by `data`. */
uint32_t crc32c_add(uint32_t crc, const void *data, size_t len);
uint32_t crc32_add(uint32_t crc, const void *data, size_t len);

/* The CRC of A followed by B, without reading either. */
uint32_t crc32c_join(uint32_t crc_a, uint32_t crc_b, int64_t len_b);
uint32_t crc32_join(uint32_t crc_a, uint32_t crc_b, int64_t len_b);

/* The same, where somebody else chose the kind. CRC_NONE is always 0. */
enum crc_kind { CRC_NONE, CRC_32, CRC_32C, CRC_64NVME };

uint64_t crc_add(enum crc_kind kind, uint64_t crc, const void *data, size_t len);
uint64_t crc_join(enum crc_kind kind, uint64_t crc_a, uint64_t crc_b, int64_t len_b);
