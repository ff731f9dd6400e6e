#include "server/s3/s3_body.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"
#include "formats/awschunked.h"
#include "http/http.h"
#include "server/s3/s3_checksums.h"
#include "store/folder.h"

#define MAX_DOCUMENT_BYTES (4 * MIB) /* holds the list of 10,000 parts */
#define CHECKSUM_PREFIX "x-amz-checksum-"

struct s3_body {
    bool framed;
    struct awschunked decoder;
    struct s3_checksums sums;
    int64_t declared; /* or -1 */
    int64_t size;
    struct buf text;
};

void s3_body_free(struct s3_body *body)
{
    if (body) {
        awschunked_done(&body->decoder);
        s3_checksums_done(&body->sums);
        buf_done(&body->text);
        free(body);
    }
}

static bool within_limit(struct s3_request *op, int64_t size)
{
    bool is_object = op->draft.fd >= 0;
    int64_t limit = is_object ? S3_REQUEST_MAX_BODY_BYTES : MAX_DOCUMENT_BYTES;
    return size <= limit ||
           s3_request_fail(op, 400, "EntityTooLarge", "this request can carry at most %s%s",
                           units_size(limit).text, is_object ? "; upload in more parts" : "");
}

static bool is_setting(const char *name)
{
    return strcasecmp(name, CHECKSUM_PREFIX "algorithm") == 0 ||
           strcasecmp(name, CHECKSUM_PREFIX "mode") == 0 ||
           strcasecmp(name, CHECKSUM_PREFIX "type") == 0;
}

/* A checksum that cannot be checked is refused: the client would believe that it was. */
static bool expect_checksums(struct s3_request *op, bool own_checksums)
{
    enum digest_kind kind;
    VEC_EACH(header, &op->exchange->headers) {
        SCOPED(freep) char *name = xstrndup(*header, strcspn(*header, ":"));
        if (strncasecmp(name, CHECKSUM_PREFIX, strlen(CHECKSUM_PREFIX)) != 0 || is_setting(name)) {
            continue;
        }
        if (!s3_checksums_find_kind(name, &kind)) {
            return s3_request_unsupported(op, name);
        }
        if (own_checksums) {
            s3_checksums_expect(&op->body->sums, kind, s3_request_header(op, name));
        }
    }
    const char *md5 = s3_request_header(op, s3_checksums_header(DIGEST_MD5));
    if (md5) {
        s3_checksums_expect(&op->body->sums, DIGEST_MD5, md5);
    }
    const char *trailer = s3_request_header(op, "x-amz-trailer");
    if (!trailer) {
        return true;
    }
    if (!s3_checksums_find_kind(trailer, &kind)) {
        return s3_request_unsupported(op, trailer);
    }
    s3_checksums_expect(&op->body->sums, kind, s3_request_header(op, trailer));
    return true;
}

bool s3_body_begin(struct s3_request *op, bool own_checksums)
{
    struct s3_body *body = op->body = xcalloc(1, sizeof(*body));
    const char *streaming =
        str_after(s3_request_header(op, "x-amz-content-sha256") ?: "", "STREAMING-");
    if (streaming && !str_eq(streaming, "UNSIGNED-PAYLOAD-TRAILER")) {
        return s3_request_unsupported(op, "a body in signed chunks");
    }
    body->framed = streaming || s3_request_header(op, "x-amz-decoded-content-length");
    body->declared = -1;
    const char *name = body->framed ? "x-amz-decoded-content-length" : "content-length";
    const char *length = s3_request_header(op, name);
    if (length && !str_to_int(length, 0, INT64_MAX, &body->declared)) {
        return s3_request_fail(op, 400, "InvalidArgument", "%s must be a whole number", name);
    }
    return within_limit(op, body->declared) && expect_checksums(op, own_checksums);
}

static bool take(void *arg, const char *data, size_t len, struct error *err)
{
    struct s3_request *op = arg;
    struct s3_body *body = op->body;
    if (!within_limit(op, body->size + (int64_t)len)) {
        return false;
    }
    if (op->draft.fd < 0) {
        buf_add(&body->text, data, len);
    } else if (!draft_write(&op->draft, data, len, 0, body->size, err)) {
        return folder_write_failed(op->bucket, op->target.path, err);
    }
    s3_checksums_add(&body->sums, data, len);
    body->size += (int64_t)len;
    return true;
}

bool s3_body_receive(struct s3_request *op, const char *data, size_t len)
{
    struct error err;
    bool ok = op->body->framed ? awschunked_feed(&op->body->decoder, data, len, take, op, &err)
                               : take(op, data, len, &err);
    return ok || (op->exchange->reply.status == 0 && s3_request_fail_with(op, &err));
}

bool s3_body_finish(struct s3_request *op)
{
    struct s3_body *body = op->body;
    if ((body->framed && body->decoder.step != AWSCHUNKED_DONE) ||
        (body->declared >= 0 && body->declared != body->size)) {
        return s3_request_fail(op, 400, "IncompleteBody",
                               "the body ended after %" PRId64
                               " bytes, which is not where the request "
                               "says that it would; nothing was stored",
                               body->size);
    }
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        const char *claim = http_header(&body->decoder.trailers, s3_checksums_header(kind));
        if (claim && !body->sums.kinds[kind].expected) {
            return s3_request_fail(op, 400, "MalformedTrailerError",
                                   "x-amz-trailer does not announce %s", s3_checksums_header(kind));
        }
        if (claim) {
            s3_checksums_expect(&body->sums, kind, claim);
        }
    }
    struct error err;
    if (!s3_checksums_verify(&body->sums, &err)) {
        return s3_request_fail(op, 400, "BadDigest", "%s", err.text);
    }
    if (op->draft.fd >= 0) {
        s3_checksums_add_headers(&body->sums, 0, &op->metadata);
    }
    return true;
}

bool s3_body_parse(struct s3_request *op, const char *root)
{
    struct error err;
    if (!xml_parse(buf_str(&op->body->text), op->body->text.len, &op->document, &err)) {
        return s3_request_fail(op, 400, "MalformedXML", "%s", err.text);
    }
    return str_eq(op->document->name, root) ||
           s3_request_fail(op, 400, "MalformedXML", "the body must be a <%s>", root);
}
