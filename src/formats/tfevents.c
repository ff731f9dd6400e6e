#include "formats/tfevents.h"

#include <endian.h>

#include "formats/crc.h"
#include "formats/cursor.h"

/* A record is a length of 8 bytes, its checksum, the data, and the data's checksum. */
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4 };

static uint32_t checksum_of(uint64_t length)
{
    uint64_t stored = htole64(length);
    uint32_t crc = crc32c_add(0, &stored, sizeof(stored));
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

int64_t tfevents_valid_prefix(int fd, int64_t from, int64_t size)
{
    struct cursor cursor;
    cursor_init(&cursor, fd, size);
    cursor.at = from;
    uint64_t length;
    uint64_t checksum;
    while (cursor_number(&cursor, LENGTH_BYTES, &length) &&
           cursor_number(&cursor, CHECKSUM_BYTES, &checksum) && checksum == checksum_of(length) &&
           cursor_skip(&cursor, length) && cursor_number(&cursor, CHECKSUM_BYTES, &checksum)) {
        from = cursor.at;
    }
    return from;
}
