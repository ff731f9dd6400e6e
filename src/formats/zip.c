#include "formats/zip.h"

enum { ZIP64_END_BYTES = 56, ZIP64_LOCATOR_BYTES = 20 };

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
