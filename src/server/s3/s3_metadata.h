/* s3_metadata: keeps the headers that S3 stores with an object and gives back with it: the user's
 * metadata, the content's type and its like, the encryption that was asked for, and the checksum.
 *
 * They are a list of "name: value", and lie in the label of the object's file (store/label.h). So
 * the file stays a plain one, and an object that another program wrote or changed has none. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

enum s3_metadata_kind {
    S3_METADATA_CONTENT = 1 << 0, /* what a copy takes from its source */
    S3_METADATA_ENCRYPTION = 1 << 1,
    S3_METADATA_CHECKSUM = 1 << 2,
    S3_METADATA_ALL = (1 << 3) - 1,
};

/* Adds those of `headers` that are of these kinds to `out`, in the form in which they are kept. */
void s3_metadata_select(const struct strv *headers, unsigned kinds, struct strv *out);

/* ERROR_INVALID if they are more than an object can have. */
bool s3_metadata_check_size(const struct strv *metadata, struct error *err);

/* As the text of a label, or NULL if there are none. */
char *s3_metadata_format(const struct strv *metadata);

/* Adds the headers of such a text, which may be NULL, to `out`. Any other line is left out. */
void s3_metadata_parse(const char *text, struct strv *out);

/* Adds those of the open file, whose ETag is `etag`, to `out`. */
bool s3_metadata_read(int fd, const char *etag, struct strv *out, struct error *err);

/* Adds the checksums among them as headers, or as elements, with their type. */
void s3_metadata_add_checksum_headers(const struct strv *metadata, struct strv *out);
void s3_metadata_add_checksum_elements(const struct strv *metadata, bool with_type,
                                       struct buf *out);
