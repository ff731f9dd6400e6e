#include "formats/zip.h"

#include <isa-l/igzip_lib.h>

#include "base/mem.h"

enum {
    LOCAL_HEADER_BYTES = 30,
    ENTRY_BYTES = 46,
    ZIP64_END_BYTES = 56,
    ZIP64_LOCATOR_BYTES = 20,
    ZIP64_FIELD_ID = 1,
};

/* The directory lies just before the end record, which says how far from the start that is. */
bool zip_read_end(struct cursor *file, int64_t end, struct zip_archive *ret_archive)
{
    uint64_t directory_len = cursor_number_at(file, end + 12, 4);
    uint64_t directory_at = cursor_number_at(file, end + 16, 4);
    int64_t end64 = end - ZIP64_LOCATOR_BYTES - ZIP64_END_BYTES;
    if (end64 >= 0 && cursor_take_at(file, (uint64_t)end64, "PK\6\6") &&
        cursor_take_at(file, (uint64_t)(end - ZIP64_LOCATOR_BYTES), "PK\6\7")) {
        directory_len = cursor_number_at(file, end64 + 40, 8);
        directory_at = cursor_number_at(file, end64 + 48, 8);
        end = end64;
    }
    if (directory_len > (uint64_t)end || directory_at > (uint64_t)end - directory_len) {
        return false;
    }
    *ret_archive = (struct zip_archive){
        .start = end - (int64_t)(directory_len + directory_at),
        .directory_at = end - (int64_t)directory_len,
        .directory_end = end,
    };
    return true;
}

bool zip_find_before(struct cursor *file, int64_t offset, struct zip_archive *ret_archive)
{
    /* The records are read from last to first. Loading them together saves a read for each. */
    enum { TAIL_BYTES = 4096 };
    file->at = MAX(offset - TAIL_BYTES, 0);
    cursor_peek(file);

    int64_t end = offset - ZIP_END_BYTES;
    return end >= 0 && cursor_take_at(file, (uint64_t)end, "PK\5\6") &&
           zip_read_end(file, end, ret_archive);
}

bool zip_find_last(struct cursor *file, struct zip_archive *ret_archive)
{
    if (zip_find_before(file, file->size, ret_archive)) {
        return true;
    }
    file->at = MAX(file->size - ZIP_END_BYTES - ZIP_MAX_COMMENT_BYTES, 0);
    while (cursor_find(file, "PK\5\6", file->size - ZIP_END_BYTES + 1)) {
        int64_t end = file->at - 4;
        if (cursor_number_at(file, end + 20, 2) == (uint64_t)(file->size - end - ZIP_END_BYTES)) {
            return zip_read_end(file, end, ret_archive);
        }
        file->at = end + 1;
    }
    return false;
}

/* Moves to the content of the zip64 field, among the extra fields from the cursor to `end`. */
static bool find_zip64_field(struct cursor *file, int64_t end)
{
    uint64_t id;
    uint64_t len;
    while (file->at < end && cursor_number(file, 2, &id) && cursor_number(file, 2, &len)) {
        if (id == ZIP64_FIELD_ID) {
            return true;
        }
        file->at += (int64_t)len;
    }
    return false;
}

/* A number that is too large for its place has all bits set there, and is next in the zip64 field.
 */
static void widen(struct cursor *file, uint64_t *number)
{
    if (*number == UINT32_MAX) {
        cursor_number(file, 8, number);
    }
}

static enum zip_method method_of(uint64_t flags, uint64_t method)
{
    enum { FLAG_ENCRYPTED = 1, METHOD_STORE = 0, METHOD_DEFLATE = 8 };
    if (flags & FLAG_ENCRYPTED || (method != METHOD_STORE && method != METHOD_DEFLATE)) {
        return ZIP_UNREADABLE;
    }
    return method == METHOD_STORE ? ZIP_STORED : ZIP_DEFLATED;
}

bool zip_next_member(struct cursor *file, const struct zip_archive *archive,
                     struct zip_member *ret_member, char ret_name[ZIP_NAME_SIZE])
{
    int64_t at = file->at;
    if (archive->directory_end - at < ENTRY_BYTES || !cursor_take(file, "PK\1\2")) {
        return false;
    }
    uint64_t flags = cursor_number_at(file, at + 8, 2);
    uint64_t method = cursor_number_at(file, at + 10, 2);
    uint64_t stored_len = cursor_number_at(file, at + 20, 4);
    uint64_t plain_len = cursor_number_at(file, at + 24, 4);
    uint64_t name_len = cursor_number_at(file, at + 28, 2);
    uint64_t extra_len = cursor_number_at(file, at + 30, 2);
    uint64_t comment_len = cursor_number_at(file, at + 32, 2);
    uint64_t header_at = cursor_number_at(file, at + 42, 4);
    size_t kept_len = name_len < ZIP_NAME_SIZE ? name_len : 0;
    if (file->failed || !cursor_read(file, ret_name, kept_len)) {
        return false;
    }
    ret_name[kept_len] = '\0';

    file->at = at + ENTRY_BYTES + (int64_t)name_len;
    int64_t extra_end = file->at + (int64_t)extra_len;
    if (find_zip64_field(file, extra_end)) {
        widen(file, &plain_len);
        widen(file, &stored_len);
        widen(file, &header_at);
    }
    file->at = extra_end + (int64_t)comment_len;
    *ret_member = (struct zip_member){method_of(flags, method), header_at, stored_len};
    return true;
}

/* The local header has extra fields of its own, in which PyTorch puts padding. */
bool zip_find_data(struct cursor *file, const struct zip_archive *archive,
                   const struct zip_member *member, int64_t *ret_at)
{
    if (member->header_at > (uint64_t)(archive->directory_at - archive->start)) {
        return false;
    }
    int64_t at = archive->start + (int64_t)member->header_at;
    uint64_t name_len;
    uint64_t extra_len;
    if (!cursor_take_at(file, (uint64_t)at, "PK\3\4") || !cursor_skip(file, 22) ||
        !cursor_number(file, 2, &name_len) || !cursor_number(file, 2, &extra_len)) {
        return false;
    }
    at += LOCAL_HEADER_BYTES + (int64_t)(name_len + extra_len);
    if (at > archive->directory_at || member->stored_len > (uint64_t)(archive->directory_at - at)) {
        return false;
    }
    *ret_at = at;
    return true;
}

struct zip_inflater {
    struct cursor input;
    struct inflate_state state;
    bool ended;
};

struct zip_inflater *zip_inflater_new(int fd, int64_t offset, int64_t len)
{
    struct zip_inflater *inflater = xcalloc(1, sizeof(*inflater));
    cursor_init_part(&inflater->input, fd, offset, len);
    isal_inflate_init(&inflater->state);
    inflater->state.next_in = inflater->input.buffer;
    return inflater;
}

void zip_inflater_free(struct zip_inflater *inflater)
{
    free(inflater);
}

size_t zip_inflate(struct zip_inflater *inflater, void *data, uint32_t len)
{
    struct cursor *input = &inflater->input;
    struct inflate_state *state = &inflater->state;
    state->next_out = data;
    state->avail_out = len;
    while (state->avail_out > 0 && !inflater->ended) {
        if (state->avail_in == 0 && cursor_load(input)) {
            state->next_in = input->buffer;
            state->avail_in = (uint32_t)(input->buffer_end - input->at);
            input->at = input->buffer_end;
        }
        uint32_t in_before = state->avail_in;
        uint32_t out_before = state->avail_out;
        if (isal_inflate(state) != ISAL_DECOMP_OK) {
            inflater->ended = true;
            return len - out_before;
        }
        bool stuck = state->avail_in == in_before && state->avail_out == out_before;
        inflater->ended = stuck || state->block_state == ISAL_BLOCK_FINISH;
    }
    return len - state->avail_out;
}
