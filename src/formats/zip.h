/* zip: finds the archives in a file, and the members of each. It knows zip64. */
#pragma once

#include "formats/cursor.h"

enum { ZIP_END_BYTES = 22, ZIP_MAX_COMMENT_BYTES = 65535 };

/* Where an archive and its directory lie in the file. */
struct zip_archive {
    int64_t start;
    int64_t directory_at;
    int64_t directory_end;
};

/* Reads the end record that starts at `end`. False if its archive would not fit before it. */
bool zip_read_end(struct cursor *file, int64_t end, struct zip_archive *ret_archive);
