#include "formats/tfevents.h"

#include <endian.h>

#include "formats/crc.h"

/* A record is a length of 8 bytes, its checksum, the data, and the data's checksum. */
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4 };

/* SageMaker's debugger gives every record the checksum of this text. */
#define DEBUGGER_STAND_IN "0x12345678"

static uint32_t checksum_of(const void *data, size_t len)
{
    uint32_t crc = crc32c_add(0, data, len);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

static bool take_length(struct cursor *cursor, uint64_t *ret_length)
{
    uint64_t checksum;
    return cursor_number(cursor, LENGTH_BYTES, ret_length) &&
           cursor_number(cursor, CHECKSUM_BYTES, &checksum) &&
           checksum == checksum_of(&(uint64_t){htole64(*ret_length)}, LENGTH_BYTES);
}

int64_t tfevents_valid_prefix(int fd, int64_t size)
{
    struct cursor cursor;
    cursor_init(&cursor, fd, size);
    int64_t end = 0;
    uint64_t length;
    uint64_t checksum;
    while (take_length(&cursor, &length) && cursor_skip(&cursor, length) &&
           cursor_number(&cursor, CHECKSUM_BYTES, &checksum)) {
        end = cursor.at;
    }
    return end;
}

static bool take_record(struct cursor *cursor, struct buf *event)
{
    uint64_t length;
    uint64_t checksum;
    if (!take_length(cursor, &length) || length > (uint64_t)(cursor->size - cursor->at)) {
        return false;
    }
    if (length > TFEVENTS_RECORD_MAX_BYTES) {
        return cursor_skip(cursor, length + CHECKSUM_BYTES);
    }
    char *data = buf_reserve(event, length);
    if (!cursor_read(cursor, data, length) || !cursor_number(cursor, CHECKSUM_BYTES, &checksum)) {
        return false;
    }
    bool sound = checksum == checksum_of(data, length) ||
                 checksum == checksum_of(DEBUGGER_STAND_IN, strlen(DEBUGGER_STAND_IN));
    buf_set_len(event, sound ? length : 0);
    return sound || cursor->at < cursor->size;
}

bool tfevents_next(struct cursor *cursor, struct buf *event)
{
    int64_t start = cursor->at;
    buf_consume(event, event->len);
    bool taken = take_record(cursor, event);
    cursor->at = taken ? cursor->at : start;
    return taken;
}
