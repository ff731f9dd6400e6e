/* zip: finds the archives in a file and the members of each, and inflates them. It knows zip64. */
#pragma once

#include "base/macro.h"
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

/* Finds the archive that ends with the file. Its start is past zero if it follows other data. */
bool zip_find_last(struct cursor *file, struct zip_archive *ret_archive);

/* Finds the archive, without a comment, whose last byte comes just before `offset`. */
bool zip_find_before(struct cursor *file, int64_t offset, struct zip_archive *ret_archive);

enum zip_method { ZIP_STORED, ZIP_DEFLATED, ZIP_UNREADABLE };

struct zip_member {
    enum zip_method method;
    uint64_t header_at;  /* from the archive's start */
    uint64_t stored_len; /* of the bytes in the archive, which may be compressed */
};

enum { ZIP_NAME_SIZE = 1024 };

/* Takes the directory's entry at the cursor, which the caller first sets to `directory_at`. False
 * after the last entry. A name that does not fit comes out empty. */
bool zip_next_member(struct cursor *file, const struct zip_archive *archive,
                     struct zip_member *ret_member, char ret_name[ZIP_NAME_SIZE]);

/* Finds where in the file a member's bytes start. False unless all lie before the directory. */
bool zip_find_data(struct cursor *file, const struct zip_archive *archive,
                   const struct zip_member *member, int64_t *ret_at);

/* Inflates the `len` bytes of `fd` from `offset` on, with pread and in about 100 KiB of memory. */
struct zip_inflater *zip_inflater_new(int fd, int64_t offset, int64_t len);
void zip_inflater_free(struct zip_inflater *inflater);
DEFINE_FREEP(struct zip_inflater, zip_inflater_free)

/* Returns how many bytes it gave. They are fewer than `len` if the data ends or is damaged. */
size_t zip_inflate(struct zip_inflater *inflater, void *data, uint32_t len);
