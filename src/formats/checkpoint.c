#include "formats/checkpoint.h"

#include <string.h>
#include <sys/stat.h>

#include "base/macro.h"
#include "formats/cursor.h"
#include "formats/json_scan.h"
#include "formats/npy.h"
#include "formats/pickle.h"
#include "formats/safetensors.h"
#include "formats/zip.h"

/* For a format whose header gives the file's length. Some writers set that length first and fill
 * the file afterwards; until they finish, it takes up less room and ends in zeros. */
static enum checkpoint_verdict compare_length(struct cursor *file, uint64_t expected)
{
    if (expected != (uint64_t)file->size) {
        return expected > (uint64_t)file->size ? CHECKPOINT_TORN : CHECKPOINT_UNKNOWN;
    }
    struct stat st;
    bool unfilled = fstat(file->fd, &st) == 0 && st.st_blocks * S_BLKSIZE < file->size &&
                    cursor_number_at(file, file->size - 8, 8) == 0;
    return unfilled ? CHECKPOINT_UNKNOWN : CHECKPOINT_WHOLE;
}

/* The file may hold other archives, so an end record counts only if it is that of the outermost. */
static enum checkpoint_verdict check_zip(struct cursor *file)
{
    if (!cursor_take(file, "PK\3\4")) {
        return CHECKPOINT_UNKNOWN;
    }
    enum checkpoint_verdict verdict = CHECKPOINT_TORN;
    file->at = MAX(file->size - ZIP_END_BYTES - ZIP_MAX_COMMENT_BYTES, 0);
    while (cursor_find(file, "PK\5\6", file->size - ZIP_END_BYTES + 1)) {
        int64_t end = file->at - 4;
        int64_t after = end + ZIP_END_BYTES + (int64_t)cursor_number_at(file, end + 20, 2);
        struct zip_archive archive;
        int64_t start = zip_read_end(file, end, &archive) ? archive.start : -1;
        if (start == 0 && after == file->size) {
            return CHECKPOINT_WHOLE;
        }
        /* More follows a whole archive, or this one was appended to another. */
        if ((start == 0 && after < file->size) ||
            (start >= ZIP_END_BYTES &&
             cursor_take_at(file, (uint64_t)start - ZIP_END_BYTES, "PK\5\6"))) {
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
    int64_t header_end;
    if (!safetensors_open(file, &header_end)) {
        return CHECKPOINT_UNKNOWN;
    }
    if (header_end > file->size) {
        return CHECKPOINT_TORN;
    }
    bool any = false;
    uint64_t data_len = 0;
    while (cursor_find(file, "\"data_offsets\"", header_end)) {
        uint64_t first;
        uint64_t last;
        if (cursor_take_token(file, ":") && safetensors_take_offsets(file, &first, &last)) {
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
    uint64_t version = cursor_number_at(file, start + 8, 1);
    bool old = version < 2;
    uint64_t width = cursor_number_at(file, start + (old ? 13 : 9), 1);
    uint64_t flags = cursor_number_at(file, start + (old ? 20 : 11), 1);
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
    uint64_t base = cursor_number_at(file, addresses, (int)width);
    uint64_t length = cursor_number_at(file, addresses + 2 * (int64_t)width, (int)width);
    uint64_t extension =
        cursor_number_at(file, addresses + (old ? 3 : 1) * (int64_t)width, (int)width);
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
        if (cursor_take_at(file, (uint64_t)at, "\211HDF\r\n\032\n")) {
            return check_superblock(file, at);
        }
    }
    return CHECKPOINT_UNKNOWN;
}

static enum checkpoint_verdict check_npy(struct cursor *file)
{
    struct npy_header header;
    enum npy_result result = npy_read_header(file, &header);
    if (result != NPY_READ) {
        return result == NPY_CUT ? CHECKPOINT_TORN : CHECKPOINT_UNKNOWN;
    }
    return compare_length(file, (uint64_t)header.data_at + (uint64_t)header.data_len);
}

/* The first opcodes of a pickle that has frames, or that starts a container or an object. */
static bool starts_as_pickle(struct cursor *file, bool *ret_framed)
{
    if (cursor_next(file) != PICKLE_PROTO) {
        return false;
    }
    int protocol = cursor_next(file);
    int first = cursor_peek(file);
    if (protocol < 2 || protocol > 5 || first <= 0) {
        return false;
    }
    *ret_framed = protocol >= 4 && first == PICKLE_FRAME;
    return *ret_framed || strchr("}](c", first);
}

/* The old format of torch.save starts with a pickled number, and is not taken for a pickle. */
static enum checkpoint_verdict check_pickle(struct cursor *file)
{
    enum { CONVINCING_OPCODES = 8 }; /* that other data is unlikely to start with */
    bool framed;
    if (!starts_as_pickle(file, &framed)) {
        return CHECKPOINT_UNKNOWN;
    }
    int64_t work = 0;
    int64_t count = 0;
    struct pickle_op op;
    enum pickle_result result;
    while ((result = pickle_next(file, &work, &op)) == PICKLE_READ) {
        if (op.code == PICKLE_STOP) {
            return file->at == file->size ? CHECKPOINT_WHOLE : CHECKPOINT_UNKNOWN;
        }
        count++;
    }
    if (result != PICKLE_CUT) {
        return CHECKPOINT_UNKNOWN;
    }
    /* joblib puts raw arrays among the opcodes, which may mislead us, but it does end in STOP. */
    file->at = file->size - 1;
    bool sure = count >= (framed ? 1 : CONVINCING_OPCODES) && cursor_peek(file) != PICKLE_STOP;
    return sure ? CHECKPOINT_TORN : CHECKPOINT_UNKNOWN;
}

/* A file is torn JSON only if all of it is the start of one object or array. The scan fails either
 * at the end of the file, which is then torn, or before it, and then the file is something else. */
static enum checkpoint_verdict check_json(struct cursor *file)
{
    cursor_take(file, "\xef\xbb\xbf");
    cursor_skip_space(file);
    if (cursor_peek(file) != '{' && cursor_peek(file) != '[') {
        return CHECKPOINT_UNKNOWN;
    }
    bool closed = json_scan_value(file);
    if (closed) {
        cursor_skip_space(file);
    }
    if (file->at < file->size) {
        return CHECKPOINT_UNKNOWN;
    }
    return closed ? CHECKPOINT_WHOLE : CHECKPOINT_TORN;
}

/* A safetensors file starts with a length, which may happen to look like another format. */
static const struct format {
    const char *name;
    enum checkpoint_verdict (*check)(struct cursor *file);
} formats[] = {
    {"safetensors", check_safetensors}, {"zip", check_zip},   {"npy", check_npy},
    {"pickle", check_pickle},           {"JSON", check_json}, {"HDF5", check_hdf5},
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
