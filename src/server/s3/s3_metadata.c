#include "server/s3/s3_metadata.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"
#include "formats/xml.h"
#include "http/http.h"
#include "server/s3/s3_checksums.h"
#include "store/label.h"

#define USER_PREFIX "x-amz-meta-"

enum {
    USER_MAX_BYTES = 2048,                 /* of names and values, as in S3 */
    ALL_MAX_BYTES = LABEL_MAX_BYTES - 300, /* the rest is for one checksum of each kind */
};

static const struct {
    const char *name;
    enum s3_metadata_kind kind;
} kept[] = {
    {"cache-control", S3_METADATA_CONTENT},
    {"content-disposition", S3_METADATA_CONTENT},
    {"content-encoding", S3_METADATA_CONTENT},
    {"content-language", S3_METADATA_CONTENT},
    {"content-type", S3_METADATA_CONTENT},
    {"expires", S3_METADATA_CONTENT},
    {"x-amz-website-redirect-location", S3_METADATA_CONTENT},
    {"x-amz-server-side-encryption", S3_METADATA_ENCRYPTION},
    {"x-amz-server-side-encryption-aws-kms-key-id", S3_METADATA_ENCRYPTION},
    {"x-amz-server-side-encryption-bucket-key-enabled", S3_METADATA_ENCRYPTION},
};

static unsigned kind_of(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
        if (str_eq(name, kept[i].name)) {
            return kept[i].kind;
        }
    }
    enum digest_kind digest;
    if (s3_checksums_find_kind(name, &digest)) {
        return S3_METADATA_CHECKSUM;
    }
    return str_starts(name, USER_PREFIX) ? S3_METADATA_CONTENT : 0;
}

/* "aws-chunked" tells how a body was sent, and is no encoding of the object. */
static void add_encoding(struct strv *out, const char *value)
{
    SCOPED(strv_done) struct strv given = {0};
    SCOPED(strv_done) struct strv lasting = {0};
    strv_split(&given, value, ",");
    VEC_EACH(encoding, &given) {
        SCOPED(freep) char *word = xstrdup(*encoding);
        if (!str_eq(str_trim(word), "aws-chunked")) {
            strv_add(&lasting, *encoding);
        }
    }
    SCOPED(freep) char *joined = strv_join(&lasting, ",");
    if (lasting.len > 0) {
        strv_addf(out, "content-encoding: %s", str_trim(joined));
    }
}

void s3_metadata_select(const struct strv *headers, unsigned kinds, struct strv *out)
{
    VEC_EACH(header, headers) {
        SCOPED(freep) char *name = xstrndup(*header, strcspn(*header, ":"));
        const char *value = str_after(*header + strlen(name), ": ");
        if (!value || !(kind_of(name) & kinds) || !http_can_carry(name, value)) {
            continue;
        }
        if (str_eq(name, "content-encoding")) {
            add_encoding(out, value);
        } else {
            strv_add(out, *header);
        }
    }
}

bool s3_metadata_check_size(const struct strv *metadata, struct error *err)
{
    size_t of_user = 0;
    size_t of_all = 0;
    VEC_EACH(header, metadata) {
        const char *pair = str_after(*header, USER_PREFIX);
        of_user += pair ? strlen(pair) - strlen(": ") : 0;
        of_all += strlen(*header) + 1;
    }
    return (of_user <= USER_MAX_BYTES && of_all <= ALL_MAX_BYTES) ||
           error_set(err, ERROR_INVALID,
                     "an object can have %d bytes of metadata, and %d with all its headers, but "
                     "this one has %zu and %zu",
                     USER_MAX_BYTES, ALL_MAX_BYTES, of_user, of_all);
}

char *s3_metadata_format(const struct strv *metadata)
{
    return metadata->len > 0 ? strv_join(metadata, "\n") : NULL;
}

void s3_metadata_parse(const char *text, struct strv *out)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, text ?: "", "\n");
    s3_metadata_select(&lines, S3_METADATA_ALL, out);
}

bool s3_metadata_read(int fd, const char *etag, struct strv *out, struct error *err)
{
    SCOPED(freep) char *text = NULL;
    if (!label_read(fd, etag, &text, err)) {
        return false;
    }
    s3_metadata_parse(text, out);
    return true;
}

/* NULL if there is no checksum. One that is made from those of parts ends in their number. */
static const char *checksum_type(const struct strv *metadata)
{
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        const char *value = http_header(metadata, s3_checksums_header(kind));
        if (value) {
            return strchr(value, '-') ? S3_CHECKSUMS_COMPOSITE : S3_CHECKSUMS_FULL;
        }
    }
    return NULL;
}

void s3_metadata_add_checksum_headers(const struct strv *metadata, struct strv *out)
{
    const char *type = checksum_type(metadata);
    if (type) {
        s3_metadata_select(metadata, S3_METADATA_CHECKSUM, out);
        strv_addf(out, S3_CHECKSUMS_TYPE ": %s", type);
    }
}

void s3_metadata_add_checksum_elements(const struct strv *metadata, bool with_type, struct buf *out)
{
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        SCOPED(freep) char *name = xasprintf("Checksum%s", digest_name(kind));
        const char *value = http_header(metadata, s3_checksums_header(kind));
        if (value && xml_can_carry(value)) {
            xml_add_element(out, name, value);
        }
    }
    if (with_type && checksum_type(metadata)) {
        xml_add_element(out, "ChecksumType", checksum_type(metadata));
    }
}
