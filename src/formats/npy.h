/* npy: reads the header of a file that numpy.save wrote. */
#pragma once

#include "formats/cursor.h"

struct npy_header {
    bool big_endian;
    char kind; /* NumPy's letter, such as 'f' for floats and 'c' for complex numbers */
    uint64_t item_bytes;
    int64_t data_at;
    int64_t data_len; /* as the shape gives it, whatever the file's size */
};

enum npy_result {
    NPY_READ,
    NPY_CUT,     /* The file ends inside the header. */
    NPY_UNKNOWN, /* It is another format, or holds objects or records, or its header is over 1 MiB.
                  */
};

enum npy_result npy_read_header(struct cursor *file, struct npy_header *ret_header);
