/* libarchive gets plain tar, since its gzip filter does not verify the checksum. */
#include "formats/targz_reader.h"

#include <archive.h>

#include "base/mem.h"

struct targz_reader {
    struct archive *tar;
    struct gzip_reader *gzip;

    bool read_failed;
    struct error err; /* why, for libarchive has no way to carry it */
};

static void reader_done(struct targz_reader *reader)
{
    archive_read_free(reader->tar);
    gzip_reader_free(reader->gzip);
}

static la_ssize_t give_tar(struct archive *tar, void *arg, const void **data)
{
    (void)tar;
    struct targz_reader *reader = arg;
    size_t len = 0;
    reader->read_failed = reader->read_failed || !gzip_read(reader->gzip, data, &len, &reader->err);
    return reader->read_failed ? -1 : (la_ssize_t)len;
}

/* A warning is only that a name is not ASCII. */
static bool tar_ok(const struct targz_reader *reader, int result, struct error *err)
{
    if (reader->read_failed) {
        *err = reader->err;
        return false;
    }
    return (result >= ARCHIVE_WARN && result != ARCHIVE_RETRY) ||
           error_set(err, ERROR_CORRUPT, "not a whole .tar.gz or tar archive: %s",
                     archive_error_string(reader->tar) ?: "it ends early");
}

bool targz_reader_block(struct targz_reader *reader, struct targz_block *ret_block,
                        struct error *err)
{
    struct targz_block block = {0};
    int result = archive_read_data_block(reader->tar, &block.data, &block.len, &block.offset);
    block.end = result == ARCHIVE_EOF;
    *ret_block = block;
    return tar_ok(reader, result, err);
}

bool targz_reader_each(int fd, targz_visitor *visit, void *arg, struct error *err)
{
    SCOPED(reader_done)
    struct targz_reader reader = {.tar = mem_checked(archive_read_new()),
                                  .gzip = gzip_reader_new(fd)};
    archive_read_support_format_tar(reader.tar);
    if (!tar_ok(&reader, archive_read_open(reader.tar, &reader, NULL, give_tar, NULL), err)) {
        return false;
    }
    struct archive_entry *header;
    for (int result; (result = archive_read_next_header(reader.tar, &header)) != ARCHIVE_EOF;) {
        if (!tar_ok(&reader, result, err) || !visit(&reader, header, arg, err)) {
            return false;
        }
    }
    /* The checksum comes after the tar's own end. */
    const void *data;
    while (give_tar(reader.tar, &reader, &data) > 0) {
    }
    return tar_ok(&reader, ARCHIVE_OK, err);
}
