#define S3OP_IMPLEMENTATION
#include "server/s3/s3_request.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/utf8.h"
#include "http/http.h"
#include "server/core/server_config.h"
#include "server/s3/s3_write_guard.h"
#include "store/embedded.h"

#define XML_NAMESPACE "http://s3.amazonaws.com/doc/2006-03-01/"

const char *s3_request_header(const struct s3_request *op, const char *name)
{
    return http_header(&op->exchange->headers, name);
}

const char *s3_request_param(const struct s3_request *op, const char *name)
{
    return map_get(&op->params, name);
}

bool s3_request_page_size(struct s3_request *op, const char *name, size_t *ret_size)
{
    const char *text = s3_request_param(op, name);
    int64_t size = S3_REQUEST_PAGE;
    if (text && !str_to_int(text, 0, INT64_MAX, &size)) {
        return s3_request_fail(op, 400, "InvalidArgument", "%s must be a whole number", name);
    }
    *ret_size = (size_t)MIN(size, S3_REQUEST_PAGE);
    return true;
}

/* In a path, unlike in a query, a plus sign is itself. */
static char *decode_path(const char *path)
{
    SCOPED(buf_done) struct buf escaped = {0};
    for (; *path; path++) {
        buf_add(&escaped, *path == '+' ? "%2B" : path, *path == '+' ? 3 : 1);
    }
    return wire_decode(buf_str(&escaped));
}

bool s3_request_parse_path(struct s3_request *op, const char *path, struct uri *ret_uri)
{
    SCOPED(freep) char *decoded = decode_path(path + (*path == '/'));
    if (!decoded) {
        return s3_request_fail(op, 400, "InvalidURI", "a key cannot hold a NUL");
    }
    SCOPED(freep) char *text = xasprintf("s3://%s", decoded);
    SCOPED(freep) char *bucket = xasprintf("s3://%.*s", (int)strcspn(decoded, "/"), decoded);
    SCOPED(uri_done) struct uri checked = {0};
    struct error err;
    if (!uri_parse(bucket, &checked, &err)) {
        return s3_request_fail(op, 400, "InvalidBucketName", "%s", err.text);
    }
    return uri_parse(text, ret_uri, &err) ||
           s3_request_fail(op, 400, "InvalidURI", "a key must be at most 1024 bytes of UTF-8");
}

bool s3_request_need_bucket(struct s3_request *op, const struct store *bucket)
{
    struct error err;
    if (embedded_bucket_exists(bucket, &err)) {
        return true;
    }
    return err.kind == ERROR_INVALID ? s3_request_fail(op, 404, "NoSuchBucket", "%s", err.text)
                                     : s3_request_fail_with(op, &err);
}

bool s3_request_need_valid_key(struct s3_request *op, const struct store *bucket, const char *key)
{
    SCOPED(freep) char *path = xstrndup(key, strlen(key) - str_ends(key, "/"));
    struct error err;
    return store_key_valid(bucket, path, &err) || s3_request_fail_with(op, &err);
}

bool s3_request_may_change(const struct s3_request *op, const char *key, struct error *err)
{
    const struct exchange *exchange = op->exchange;
    return !exchange->job_name ||
           s3_write_guard_check(exchange->config->store_root, exchange->job_name, op->target.bucket,
                                key, err);
}

static void start_xml(struct reply *reply, int status)
{
    reply->status = status;
    strv_add(&reply->headers, "Content-Type: application/xml");
    buf_add_str(&reply->body, S3_REQUEST_XML_DECLARATION);
}

void s3_request_refuse(struct exchange *exchange, int status, const char *code, const char *message)
{
    struct reply *reply = &exchange->reply;
    SCOPED(freep) char *printable = utf8_printable(message);
    strv_done(&reply->headers);
    buf_done(&reply->body);
    start_xml(reply, status);
    buf_add_str(&reply->body, "<Error>");
    xml_add_element(&reply->body, "Code", code);
    xml_add_element(&reply->body, "Message", xml_can_carry(printable) ? printable : code);
    buf_add_str(&reply->body, "</Error>");
}

bool s3_request_fail(struct s3_request *op, int status, const char *code, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    SCOPED(freep) char *message = xvasprintf(fmt, args);
    va_end(args);
    s3_request_refuse(op->exchange, status, code, message);
    return false;
}

bool s3_request_unsupported(struct s3_request *op, const char *what)
{
    return s3_request_fail(op, 501, "NotImplemented", "%s is not supported by Spotter's S3", what);
}

static const struct {
    int status;
    const char *code;
} answers[] = {
    [ERROR_SYSTEM] = {500, "InternalError"},        [ERROR_INVALID] = {400, "InvalidRequest"},
    [ERROR_NOT_FOUND] = {404, "NoSuchKey"},         [ERROR_DENIED] = {403, "AccessDenied"},
    [ERROR_CONFLICT] = {412, "PreconditionFailed"}, [ERROR_CORRUPT] = {500, "InternalError"},
    [ERROR_TRANSIENT] = {503, "SlowDown"},          [ERROR_CANCELLED] = {503, "SlowDown"},
};

const char *s3_request_code(const struct error *err)
{
    return answers[err->kind].code;
}

bool s3_request_fail_with(struct s3_request *op, const struct error *err)
{
    return s3_request_fail(op, answers[err->kind].status, answers[err->kind].code, "%s", err->text);
}

bool s3_request_reply(struct s3_request *op, int status)
{
    op->exchange->reply.status = status;
    return true;
}

bool s3_request_reply_xml(struct s3_request *op, const char *root, const struct buf *content)
{
    struct reply *reply = &op->exchange->reply;
    start_xml(reply, 200);
    buf_printf(&reply->body, "<%s xmlns=\"" XML_NAMESPACE "\">%s</%s>", root, buf_str(content),
               root);
    return true;
}

void s3_request_add_number(struct buf *out, const char *name, int64_t number)
{
    buf_printf(out, "<%s>%" PRId64 "</%s>", name, number, name);
}

/* In whole seconds, as in S3 and in the Last-Modified header: `aws s3 sync` gives a download that
 * time, and takes any difference for a change. */
void s3_request_add_time(struct buf *out, const char *name, int64_t wall_ms)
{
    xml_add_element(out, name, units_utc("%FT%T.000Z", wall_ms).text);
}

void s3_request_add_etag(struct buf *out, const char *etag)
{
    buf_printf(out, "<ETag>\"%s\"</ETag>", etag);
}

void s3_request_add_truncated(struct buf *out, bool truncated)
{
    xml_add_element(out, "IsTruncated", truncated ? "true" : "false");
}

bool s3_request_add_key(struct s3_request *op, struct buf *out, const char *name, const char *key)
{
    if (!key) {
        return true;
    }
    if (s3_request_param(op, "encoding-type")) {
        buf_printf(out, "<%s>", name);
        wire_add_encoded(out, key, "/");
        buf_printf(out, "</%s>", name);
        return true;
    }
    xml_add_element(out, name, key);
    return xml_can_carry(key) ||
           s3_request_fail(op, 400, "InvalidArgument",
                           "XML cannot carry the key '%s'; ask for encoding-type=url", key);
}

char *s3_request_bare_etag(const char *etag)
{
    if (!etag) {
        return NULL;
    }
    etag += strspn(etag, " \"");
    return xstrndup(etag, strcspn(etag, "\""));
}
