#include "formats/checkpoint.h"

#include <string.h>
#include <sys/stat.h>

#include "base/macro.h"
#include "formats/checkpoint_formats.h"

/* The little-endian number at `offset`, or UINT64_MAX if the file ends first. */
static uint64_t number_at(struct cursor *file, int64_t offset, int bytes)
{
    uint64_t value = UINT64_MAX;
    file->at = offset;
    cursor_number(file, bytes, &value);
    return value;
}

static bool text_at(struct cursor *file, uint64_t offset, const char *text)
{
    file->at = 0;
    return cursor_skip(file, offset) && cursor_take(file, text);
}

/* Takes `text` after any white space. */
static bool take_token(struct cursor *file, const char *text)
{
    cursor_skip_space(file);
    return cursor_take(file, text);
}

/* Moves past the next `text` that starts before `end`. */
static bool find(struct cursor *file, const char *text, int64_t end)
{
    for (; file->at < end && !file->failed; file->at++) {
        if (cursor_peek(file) == (uint8_t)text[0] && cursor_take(file, text)) {
            return true;
        }
    }
    return false;
}

/* For a format whose header gives the file's length. Some writers set that length first and fill
 * the file afterwards; until they finish, it takes up less room and ends in zeros. */
static enum checkpoint_verdict compare_length(struct cursor *file, uint64_t expected)
{
    if (expected != (uint64_t)file->size) {
        return expected > (uint64_t)file->size ? CHECKPOINT_TORN : CHECKPOINT_UNKNOWN;
    }
    struct stat st;
    bool unfilled = fstat(file->fd, &st) == 0 && st.st_blocks * S_BLKSIZE < file->size &&
                    number_at(file, file->size - 8, 8) == 0;
    return unfilled ? CHECKPOINT_UNKNOWN : CHECKPOINT_WHOLE;
}

enum {
    ZIP_END_BYTES = 22,
    ZIP_MAX_COMMENT_BYTES = 65535,
    ZIP64_END_BYTES = 56,
    ZIP64_LOCATOR_BYTES = 20,
};

/* Where the archive starts that the end record at `end` belongs to, or -1. Its directory lies just
 * before the record, and says how far from the start that is. */
static int64_t zip_start(struct cursor *file, int64_t end)
{
    uint64_t directory_len = number_at(file, end + 12, 4);
    uint64_t directory_at = number_at(file, end + 16, 4);
    int64_t end64 = end - ZIP64_LOCATOR_BYTES - ZIP64_END_BYTES;
    if (end64 >= 0 && text_at(file, (uint64_t)(end - ZIP64_LOCATOR_BYTES), "PK\6\7") &&
        text_at(file, (uint64_t)end64, "PK\6\6")) {
        directory_len = number_at(file, end64 + 40, 8);
        directory_at = number_at(file, end64 + 48, 8);
        end = end64;
    }
    if (directory_len > (uint64_t)end || directory_at > (uint64_t)end - directory_len) {
        return -1;
    }
    return end - (int64_t)(directory_len + directory_at);
}

/* The file may hold other archives, so an end record counts only if it is that of the outermost. */
static enum checkpoint_verdict check_zip(struct cursor *file)
{
    if (!cursor_take(file, "PK\3\4")) {
        return CHECKPOINT_UNKNOWN;
    }
    enum checkpoint_verdict verdict = CHECKPOINT_TORN;
    file->at = MAX(file->size - ZIP_END_BYTES - ZIP_MAX_COMMENT_BYTES, 0);
    while (find(file, "PK\5\6", file->size - ZIP_END_BYTES + 1)) {
        int64_t end = file->at - 4;
        int64_t after = end + ZIP_END_BYTES + (int64_t)number_at(file, end + 20, 2);
        int64_t start = zip_start(file, end);
        if (start == 0 && after == file->size) {
            return CHECKPOINT_WHOLE;
        }
        /* More follows a whole archive, or this one was appended to another. */
        if ((start == 0 && after < file->size) ||
            (start >= ZIP_END_BYTES && text_at(file, (uint64_t)start - ZIP_END_BYTES, "PK\5\6"))) {
            verdict = CHECKPOINT_UNKNOWN;
        }
        file->at = end + 1;
    }
    return verdict;
}

/* The length of a JSON header, the header, and tensors whose offsets it gives. Inside a JSON
 * string the closing quote of the key would have a backslash, so a plain search is exact. */
static enum checkpoint_verdict check_safetensors(struct cursor *file)
{
    enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };
    uint64_t header_len = number_at(file, 0, LENGTH_BYTES);
    if (header_len < sizeof("{\"\":{}}") || header_len > MAX_HEADER_BYTES ||
        !cursor_take(file, "{\"")) {
        return CHECKPOINT_UNKNOWN;
    }
    int64_t header_end = LENGTH_BYTES + (int64_t)header_len;
    if (header_end > file->size) {
        return CHECKPOINT_TORN;
    }
    bool any = false;
    uint64_t data_len = 0;
    while (find(file, "\"data_offsets\"", header_end)) {
        uint64_t first;
        uint64_t last;
        if (take_token(file, ":") && take_token(file, "[") && take_token(file, "") &&
            cursor_decimal(file, &first) && take_token(file, ",") && take_token(file, "") &&
            cursor_decimal(file, &last)) {
            any = true;
            data_len = MAX(data_len, last);
        }
    }
    return any ? compare_length(file, (uint64_t)header_end + data_len) : CHECKPOINT_UNKNOWN;
}

/* The superblock gives the file's length as of the last flush, and says if a writer has it open. */
static enum checkpoint_verdict check_superblock(struct cursor *file, int64_t start)
{
    enum { OPEN_FOR_WRITING = 1, READABLE_MEANWHILE = 4 };
    uint64_t version = number_at(file, start + 8, 1);
    bool old = version < 2;
    uint64_t width = number_at(file, start + (old ? 13 : 9), 1);
    uint64_t flags = number_at(file, start + (old ? 20 : 11), 1);
    if (flags == UINT64_MAX) {
        return CHECKPOINT_TORN;
    }
    if (version > 3 || (width != 4 && width != 8)) {
        return CHECKPOINT_UNKNOWN;
    }
    int64_t addresses = start + (old ? 24 + 4 * (int64_t)version : 12);
    if (addresses + 4 * (int64_t)width > file->size) {
        return CHECKPOINT_TORN;
    }
    uint64_t base = number_at(file, addresses, (int)width);
    uint64_t length = number_at(file, addresses + 2 * (int64_t)width, (int)width);
    uint64_t extension = number_at(file, addresses + (old ? 3 : 1) * (int64_t)width, (int)width);
    bool may_span_files = extension != UINT64_MAX >> (64 - 8 * width);
    if (base != (uint64_t)start || (may_span_files && length != (uint64_t)file->size)) {
        return CHECKPOINT_UNKNOWN;
    }
    if (!(flags & OPEN_FOR_WRITING) || length > (uint64_t)file->size) {
        return compare_length(file, length);
    }
    /* Never closed. Before version 3 it can still be read, if all was flushed. */
    bool readable = flags & READABLE_MEANWHILE || (version < 3 && length == (uint64_t)file->size);
    return readable ? CHECKPOINT_UNKNOWN : CHECKPOINT_TORN;
}

/* The superblock may follow a block of the user's, whose size is a power of two. */
static enum checkpoint_verdict check_hdf5(struct cursor *file)
{
    enum { MIN_USER_BLOCK = 512, MAX_USER_BLOCK = 64 * 1024 };
    for (int64_t at = 0; at <= MAX_USER_BLOCK; at = MAX(2 * at, MIN_USER_BLOCK)) {
        if (text_at(file, (uint64_t)at, "\211HDF\r\n\032\n")) {
            return check_superblock(file, at);
        }
    }
    return CHECKPOINT_UNKNOWN;
}

/* Of a type such as '<f4' or '<U12'. Objects and records have no size that is written down. */
static bool npy_item_size(struct cursor *file, uint64_t *ret_size)
{
    if (!cursor_take(file, "{'descr': '") || !cursor_skip(file, 1)) {
        return false;
    }
    int kind = cursor_next(file);
    if (kind <= 0 || !strchr("biufcmMSUV", kind) || !cursor_decimal(file, ret_size)) {
        return false;
    }
    *ret_size *= kind == 'U' ? 4 : 1;
    return true;
}

static enum checkpoint_verdict check_npy(struct cursor *file)
{
    enum { MAX_HEADER_BYTES = 1 << 20 };
    if (!cursor_take(file, "\223NUMPY")) {
        return CHECKPOINT_UNKNOWN;
    }
    uint64_t header_len;
    int version = cursor_next(file);
    if (!cursor_skip(file, 1) || !cursor_number(file, version == 1 ? 2 : 4, &header_len)) {
        return CHECKPOINT_TORN;
    }
    if (version < 1 || version > 3 || header_len > MAX_HEADER_BYTES) {
        return CHECKPOINT_UNKNOWN;
    }
    int64_t header_end = file->at + (int64_t)header_len;
    if (header_end > file->size) {
        return CHECKPOINT_TORN;
    }
    uint64_t data_len;
    if (!npy_item_size(file, &data_len) || !find(file, "'shape': (", header_end)) {
        return CHECKPOINT_UNKNOWN;
    }
    while (!take_token(file, ")")) {
        uint64_t extent;
        if (file->at >= header_end || !cursor_decimal(file, &extent) ||
            __builtin_mul_overflow(data_len, extent, &data_len) || data_len > INT64_MAX) {
            return CHECKPOINT_UNKNOWN;
        }
        cursor_take(file, ",");
    }
    return compare_length(file, (uint64_t)header_end + data_len);
}

/* A safetensors file starts with a length, which may happen to look like another format. */
static const struct format {
    const char *name;
    enum checkpoint_verdict (*check)(struct cursor *file);
} formats[] = {
    {"safetensors", check_safetensors},
    {"zip", check_zip},
    {"npy", check_npy},
    {"pickle", checkpoint_check_pickle},
    {"JSON", checkpoint_check_json},
    {"HDF5", check_hdf5},
};

enum checkpoint_verdict checkpoint_check(int fd, int64_t size, const char **ret_format)
{
    struct cursor file;
    cursor_init(&file, fd, size);
    for (size_t i = 0; i < ARRAY_LEN(formats); i++) {
        file.at = 0;
        enum checkpoint_verdict verdict = formats[i].check(&file);
        if (verdict != CHECKPOINT_UNKNOWN && !file.failed) {
            if (ret_format) {
                *ret_format = formats[i].name;
            }
            return verdict;
        }
    }
    return CHECKPOINT_UNKNOWN;
}
