/* gzip: compresses on many cores into one ordinary gzip member, and decompresses. One thread calls
 * the functions of any one writer or reader. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Takes the output in order, on the caller's thread. `plain_len` bytes of input made it. */
typedef bool gzip_sink(void *arg, const void *data, size_t len, size_t plain_len,
                       struct error *err);

/* Uses at most 16 cores and 18 MiB. After a failure, only gzip_writer_free may follow. */
struct gzip_writer *gzip_writer_new(gzip_sink *sink, void *arg);
bool gzip_write(struct gzip_writer *writer, const void *data, size_t len, struct error *err);
bool gzip_finish(struct gzip_writer *writer, struct error *err);
void gzip_writer_free(struct gzip_writer *writer);
DEFINE_FREEP(struct gzip_writer, gzip_writer_free)

/* Reads `fd` from where it stands. What does not start as gzip is passed on unchanged. */
struct gzip_reader *gzip_reader_new(int fd);
void gzip_reader_free(struct gzip_reader *reader);
DEFINE_FREEP(struct gzip_reader, gzip_reader_free)

/* The next bytes, valid until the next call; none at the end. Damage is ERROR_CORRUPT, and may
 * show only then. */
bool gzip_read(struct gzip_reader *reader, const void **ret_data, size_t *ret_len,
               struct error *err);
