/* safetensors: reads the header of a safetensors file, which is JSON that follows its length. */
#pragma once

#include "formats/cursor.h"
#include "formats/floats.h"

/* Tells whether the file starts as this format does, with a header of at most 100 MB, and moves to
 * the header's first key. The tensors start at the header's end, which a cut file may not reach. */
bool safetensors_open(struct cursor *file, int64_t *ret_header_end);

/* Takes the value of a "data_offsets" key, up to its closing bracket. */
bool safetensors_take_offsets(struct cursor *file, uint64_t *ret_start, uint64_t *ret_end);

struct safetensors_entry {
    enum float_kind kind; /* FLOAT_NONE for a tensor of any other type */
    uint64_t start;       /* from the header's end */
    uint64_t end;         /* at least `start`, and below 10^18 */
};

/* Takes the header's next entry. False after the last one, or at one that is not JSON. The metadata
 * comes out as an entry without any bytes. */
bool safetensors_next(struct cursor *header, struct safetensors_entry *ret_entry);
