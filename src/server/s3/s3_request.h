/* s3_request: holds one S3 request, and makes its replies. A function that takes one and returns
 * false has replied with the error. */
#pragma once

#include "aws/wire.h"
#include "base/map.h"
#include "base/units.h"
#include "base/uri.h"
#include "formats/xml.h"
#include "server/core/service.h"
#include "store/draft.h"

#define S3_REQUEST_MAX_BODY_BYTES (5 * GIB) /* of one object or part */

#define S3_REQUEST_XML_DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"

/* Keys in a listing or a batch delete, and uploads or parts in a listing. */
enum { S3_REQUEST_PAGE = 1000 };

struct s3_request {
    struct exchange *exchange;
    const struct s3_route *route;
    struct uri target;    /* no bucket if the request is for the service; "" for no key */
    struct store *bucket; /* a folder store, whose folder may not exist */
    struct map params;    /* of the query, decoded */
    struct progress progress;

    struct s3_body *body;
    struct draft draft;   /* takes the body, if it was created before that came */
    struct strv metadata; /* of the object or part that the draft becomes (s3_metadata.h) */
    struct xml *document; /* the body, for an operation that takes XML */

    /* An operation that may take minutes runs on a worker, and replies to this copy. */
    struct exchange shadow;
    pthread_t worker;
    bool working;
};

const char *s3_request_header(const struct s3_request *op, const char *name);
const char *s3_request_param(const struct s3_request *op, const char *name);

/* A count such as max-keys, cut to S3_REQUEST_PAGE, which is also its default. */
bool s3_request_page_size(struct s3_request *op, const char *name, size_t *ret_size);

/* Reads "/BUCKET/KEY", percent-encoded. */
bool s3_request_parse_path(struct s3_request *op, const char *path, struct uri *ret_uri);

bool s3_request_need_bucket(struct s3_request *op, const struct store *bucket);

/* Whether the key can be stored: as a file, or as a folder if it ends in a slash. */
bool s3_request_need_valid_key(struct s3_request *op, const struct store *bucket, const char *key);

/* Whether the caller may write or delete this key of the request's bucket. It does not reply. */
bool s3_request_may_change(const struct s3_request *op, const char *key, struct error *err);

void s3_request_refuse(struct exchange *exchange, int status, const char *code,
                       const char *message);
bool s3_request_fail(struct s3_request *op, int status, const char *code, const char *fmt, ...)
    PRINTF_LIKE(4, 5);
bool s3_request_unsupported(struct s3_request *op, const char *what);

/* Chooses status and code by the error's kind. */
bool s3_request_fail_with(struct s3_request *op, const struct error *err);
const char *s3_request_code(const struct error *err);

/* These reply with success, and return true. `content` is what lies inside the root element. */
bool s3_request_reply(struct s3_request *op, int status);
bool s3_request_reply_xml(struct s3_request *op, const char *root, const struct buf *content);

void s3_request_add_number(struct buf *out, const char *name, int64_t number);
void s3_request_add_time(struct buf *out, const char *name, int64_t wall_ms);
void s3_request_add_etag(struct buf *out, const char *etag);
void s3_request_add_truncated(struct buf *out, bool truncated);

/* Adds a key or a piece of one, in the encoding that a listing asks for. NULL adds nothing. */
bool s3_request_add_key(struct s3_request *op, struct buf *out, const char *name, const char *key);

/* Without its quotes. NULL gives NULL. */
char *s3_request_bare_etag(const char *etag);

/* As in error.h, for the static analyser. */
#if defined(__clang_analyzer__) && !defined(S3OP_IMPLEMENTATION)
#define s3_request_fail(...) (s3_request_fail(__VA_ARGS__), false)
#define s3_request_unsupported(...) (s3_request_unsupported(__VA_ARGS__), false)
#define s3_request_fail_with(...) (s3_request_fail_with(__VA_ARGS__), false)
#endif
