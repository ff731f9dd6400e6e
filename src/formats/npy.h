/* npy: reads the header of a file that numpy.save wrote. */
#pragma once

#include "formats/cursor.h"
#include "formats/floats.h"

struct npy_header {
    struct float_type type; /* FLOAT_NONE also for long double, whose layout is the writer's own */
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
