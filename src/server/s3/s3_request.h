/* s3op: one S3 request, as the files of the S3 service share it.
 * A function that takes one and returns false has replied with the error. */
#pragma once

#include "aws/wire.h"
#include "base/map.h"
#include "base/units.h"
#include "base/uri.h"
#include "formats/xml.h"
#include "server/core/service.h"
#include "store/draft.h"

#define S3OP_MAX_BODY_BYTES (5 * GIB) /* of one object or part */

#define S3OP_XML_DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"

/* Keys in a listing or a batch delete, and uploads or parts in a listing. */
enum { S3OP_PAGE = 1000 };

struct s3op {
    struct exchange *exchange;
    const struct s3_route *route;
    struct uri target;    /* no bucket if the request is for the service; "" for no key */
    struct store *bucket; /* a folder store, whose folder may not exist */
    struct map params;    /* of the query, decoded */
    struct progress progress;

    struct s3_body *body;
    struct draft draft;   /* takes the body, if it was created before that came */
    struct xml *document; /* the body, for an operation that takes XML */

    /* An operation that may take minutes runs on a worker, and replies to this copy. */
    struct exchange shadow;
    pthread_t worker;
    bool working;
};

const char *s3op_header(const struct s3op *op, const char *name);
const char *s3op_param(const struct s3op *op, const char *name);

/* A count such as max-keys, cut to S3OP_PAGE, which is also its default. */
bool s3op_page_size(struct s3op *op, const char *name, size_t *ret_size);

/* Reads "/BUCKET/KEY", percent-encoded. */
bool s3op_parse_path(struct s3op *op, const char *path, struct uri *ret_uri);

bool s3op_need_bucket(struct s3op *op, const struct store *bucket);

/* Whether the key can be stored: as a file, or as a folder if it ends in a slash. */
bool s3op_need_valid_key(struct s3op *op, const struct store *bucket, const char *key);

void s3op_refuse(struct exchange *exchange, int status, const char *code, const char *message);
bool s3op_fail(struct s3op *op, int status, const char *code, const char *fmt, ...)
    PRINTF_LIKE(4, 5);
bool s3op_unsupported(struct s3op *op, const char *what);

/* Chooses status and code by the error's kind. */
bool s3op_fail_with(struct s3op *op, const struct error *err);
const char *s3op_code(const struct error *err);

/* These reply with success, and return true. `content` is what lies inside the root element. */
bool s3op_reply(struct s3op *op, int status);
bool s3op_reply_xml(struct s3op *op, const char *root, const struct buf *content);

void s3op_add_number(struct buf *out, const char *name, int64_t number);
void s3op_add_time(struct buf *out, const char *name, int64_t wall_ms);
void s3op_add_etag(struct buf *out, const char *etag);
void s3op_add_truncated(struct buf *out, bool truncated);

/* Adds a key or a piece of one, in the encoding that a listing asks for. NULL adds nothing. */
bool s3op_add_key(struct s3op *op, struct buf *out, const char *name, const char *key);

/* Without its quotes. NULL gives NULL. */
char *s3op_bare_etag(const char *etag);

/* As in error.h, for the static analyser. */
#if defined(__clang_analyzer__) && !defined(S3OP_IMPLEMENTATION)
#define s3op_fail(...) (s3op_fail(__VA_ARGS__), false)
#define s3op_unsupported(...) (s3op_unsupported(__VA_ARGS__), false)
#define s3op_fail_with(...) (s3op_fail_with(__VA_ARGS__), false)
#endif
