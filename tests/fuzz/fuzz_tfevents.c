/* Event files: the input as one event, as a file, and as a file with its checksums put right. */
#include <endian.h>

#include "formats/crc.h"
#include "formats/tfevents.h"
#include "fuzz.h"

enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, FRAME_BYTES = LENGTH_BYTES + 2 * CHECKSUM_BYTES };

static void check_scalar(const struct tfevents_scalar *scalar, void *arg)
{
    const struct bytes *event = arg;
    CHECK(scalar->tag.len > 0 && scalar->tag.data >= event->data &&
          scalar->tag.data + scalar->tag.len <= event->data + event->len);
    CHECK(scalar->wall_ms >= 0 && (!*scalar->mode || scalar->kind == TFEVENTS_DEBUGGER));
}

static void check_event(const char *data, size_t len)
{
    FUZZ_EACH_PIECE(exact, data, len, 0) {
        struct bytes event = {(const uint8_t *)exact.data, exact.len};
        tfevents_scalars(event, check_scalar, &event);
    }
}

/* Returns the number of events. */
static size_t check_file(const char *data, size_t len)
{
    int fd = fuzz_file(data, len);
    int64_t size = (int64_t)len;
    int64_t whole = tfevents_valid_prefix(fd, size);
    int64_t early = tfevents_valid_prefix(fd, size / 2);
    CHECK(early <= size / 2 && early <= whole && whole <= size);
    CHECK(tfevents_valid_prefix(fd, early) == early);

    struct cursor cursor;
    cursor_init(&cursor, fd, size);
    SCOPED(buf_done) struct buf event = {0};
    size_t count = 0;
    for (; tfevents_next(&cursor, &event); count++) {
        check_event(event.data, event.len);
    }
    /* They differ only about a last record that is damaged. */
    CHECK(cursor.at == whole || (cursor.at < whole && whole == size));
    return count;
}

static void put_checksum_after(char *data, size_t len)
{
    uint32_t crc = crc32c_add(0, data, len);
    crc = htole32((crc >> 15 | crc << 17) + 0xa282ead8);
    memcpy(data + len, &crc, sizeof(crc));
}

/* Returns the number of whole records. */
static size_t seal(char *data, size_t len)
{
    size_t count = 0;
    for (uint64_t length; len >= FRAME_BYTES; count++) {
        memcpy(&length, data, sizeof(length));
        length = le64toh(length);
        put_checksum_after(data, LENGTH_BYTES);
        if (length > len - FRAME_BYTES) {
            break;
        }
        put_checksum_after(data + LENGTH_BYTES + CHECKSUM_BYTES, length);
        data += FRAME_BYTES + length;
        len -= FRAME_BYTES + length;
    }
    return count;
}

void fuzz_one(char *data, size_t len)
{
    check_event(data, len);
    check_file(data, len);
    size_t count = seal(data, len);
    CHECK(check_file(data, len) == count);
}
