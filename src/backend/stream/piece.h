/* piece: encodes a part of a file in a job's folder, and writes it to another folder of that job.
 * Writing a piece twice does no harm. docs/internals/formats.md has the layout. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/error.h"

enum { PIECE_MAX_BYTES = 2 << 20, PIECE_PATH_BYTES = 96 };

/* As the offset: the piece replaces the file. */
enum { PIECE_WHOLE_FILE = -1 };

struct piece {
    char path[PIECE_PATH_BYTES]; /* in the job's folder */
    int64_t offset;
    const char *data;
    size_t len;
};

void piece_add(struct buf *out, const char *path, int64_t offset, const void *data, size_t len);

/* Reads the piece at the start of `data`. `*ret_used` is 0 if it is not whole yet. Anything but a
 * piece of a file that hosts write for readers is ERROR_CORRUPT. Pure. */
bool piece_parse(const char *data, size_t len, struct piece *ret_piece, size_t *ret_used,
                 struct error *err);

/* Writes the whole pieces in `data`, and tells how many bytes they took. One that would leave a
 * hole is ERROR_CORRUPT. */
bool piece_apply_all(const char *data, size_t len, const char *job_dir, size_t *ret_used,
                     struct error *err);
