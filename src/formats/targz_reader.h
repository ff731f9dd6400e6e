/* targz_reader: reads the entries of a .tar.gz or a plain tar, for the files of targz.h. */
#pragma once

#include <archive_entry.h>

#include "formats/gzip.h"

struct targz_reader;

typedef bool targz_visitor(struct targz_reader *reader, struct archive_entry *header, void *arg,
                           struct error *err);

/* Visits each entry that `fd` holds, and reads on to its end. Damage is ERROR_CORRUPT. */
bool targz_reader_each(int fd, targz_visitor *visit, void *arg, struct error *err);

struct targz_block {
    const void *data; /* valid until the next call */
    size_t len;
    int64_t offset;
    bool end; /* there was none left */
};

/* The next piece of the content of the entry that is being visited. */
bool targz_reader_block(struct targz_reader *reader, struct targz_block *ret_block,
                        struct error *err);
