#include "server/core/presigned.h"

#include <ctype.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "aws/wire.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/http.h"

#define MAX_LIFETIME_S (7 * DAY_MS / SECOND_MS)

/* The parameters that make up a signature of either version. */
static const char *const own_params[] = {
    "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-SignedHeaders",
    "X-Amz-Signature", "AWSAccessKeyId",   "Expires",    "Signature",
};

/* Version 2 signs only these parameters, and those that start with "response-". */
static const char *const subresources[] = {
    "acl",        "cors",      "delete",     "lifecycle", "location", "logging",
    "partNumber", "policy",    "restore",    "tagging",   "torrent",  "uploadId",
    "uploads",    "versionId", "versioning", "versions",  "website",
};

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (str_eq(name, names[i])) {
            return true;
        }
    }
    return false;
}

bool presigned_is_used(const struct exchange *exchange)
{
    SCOPED(strv_done) struct strv params = {0};
    strv_split(&params, exchange->query, "&");
    /* A proxy in front may have a password of its own. */
    return !str_starts(http_header(&exchange->headers, "authorization") ?: "", "AWS") &&
           (strv_getenv(&params, "X-Amz-Signature") || strv_getenv(&params, "Signature"));
}

void presigned_done(struct presigned *url)
{
    free(url->stamp);
    buf_done(&url->signed_query);
    buf_done(&url->query);
    strv_done(&url->headers);
    *url = (struct presigned){0};
}

static bool stands_for_header(const char *name)
{
    return strncasecmp(name, "x-amz-", strlen("x-amz-")) == 0 || str_eq(name, "content-type") ||
           str_eq(name, "content-md5");
}

static bool add_header(struct presigned *url, const struct exchange *exchange, char *name,
                       const char *value, struct error *err)
{
    for (char *c = name; *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    if (!http_can_carry(name, value)) {
        return error_set(err, ERROR_INVALID, "a parameter of the URL cannot be a header");
    }
    const char *sent = http_header(&exchange->headers, name);
    if (!sent) {
        strv_addf(&url->headers, "%s: %s", name, value);
    }
    return !sent || str_eq(sent, value) ||
           error_set(err, ERROR_INVALID, "the header %s differs from the one in the URL", name);
}

static void add_param(struct buf *query, const char *param)
{
    buf_printf(query, "%s%s", query->len > 0 ? "&" : "", param);
}

/* Puts the signature's own parameters into `own`, decoded. */
static bool sort_params(struct presigned *url, const struct exchange *exchange, struct strv *own,
                        struct error *err)
{
    SCOPED(strv_done) struct strv params = {0};
    strv_split(&params, exchange->query, "&");
    VEC_EACH(param, &params) {
        SCOPED(freep) char *encoded_name = xstrndup(*param, strcspn(*param, "="));
        SCOPED(freep) char *name = wire_decode(encoded_name);
        SCOPED(freep) char *value = wire_decode(str_after(strchrnul(*param, '='), "=") ?: "");
        if (!name || !value) {
            return error_set(err, ERROR_INVALID, "a parameter of the URL holds a NUL");
        }
        if (!str_eq(name, "X-Amz-Signature")) {
            add_param(&url->signed_query, *param);
        }
        if (is_among(name, own_params, ARRAY_LEN(own_params))) {
            strv_setenv(own, name, value);
        } else if (!stands_for_header(name)) {
            add_param(&url->query, *param);
        } else if (!add_header(url, exchange, name, value, err)) {
            return false;
        }
    }
    return true;
}

static bool parse_v4(struct presigned *url, struct auth *auth, const struct strv *own,
                     const struct exchange *exchange, struct error *err)
{
    url->version = 4;
    url->stamp = xstrdup(strv_getenv(own, "X-Amz-Date"));
    if (!str_eq(strv_getenv(own, "X-Amz-Algorithm"), "AWS4-HMAC-SHA256") ||
        !auth_parse_fields(auth, own, "X-Amz-")) {
        return error_set(err, ERROR_INVALID,
                         "the URL lacks a part of its signature; in a shell, put it in quotes");
    }
    if (!str_eq(auth->service, "s3")) {
        return error_set(err, ERROR_INVALID, "only S3 takes a presigned URL");
    }
    if (!str_to_int(strv_getenv(own, "X-Amz-Expires") ?: "", 0, MAX_LIFETIME_S, &url->lifetime_s)) {
        return error_set(err, ERROR_INVALID, "X-Amz-Expires must be at most a week, in seconds");
    }
    return auth_check_names(auth, exchange, err);
}

static bool parse_v2(struct presigned *url, struct auth *auth, const struct strv *own,
                     struct error *err)
{
    url->version = 2;
    url->stamp = xstrdup(strv_getenv(own, "Expires"));
    auth->access_key = xstrdup(strv_getenv(own, "AWSAccessKeyId"));
    auth->signature = xstrdup(strv_getenv(own, "Signature"));
    auth->service = xstrdup("s3");
    return (url->stamp && auth->access_key && auth->signature) ||
           error_set(err, ERROR_INVALID,
                     "the URL lacks a part of its signature; in a shell, put it in quotes");
}

bool presigned_parse(struct presigned *url, struct auth *auth, const struct exchange *exchange,
                     struct error *err)
{
    SCOPED(strv_done) struct strv own = {0};
    if (!sort_params(url, exchange, &own, err)) {
        return false;
    }
    return strv_getenv(&own, "X-Amz-Signature") ? parse_v4(url, auth, &own, exchange, err)
                                                : parse_v2(url, auth, &own, err);
}

bool presigned_check_time(const struct presigned *url, const struct auth *auth, int64_t wall_ms,
                          struct error *err)
{
    int64_t signed_ms = 0;
    int64_t lifetime_s = url->lifetime_s; /* version 2 counts it from 1970 */
    if (url->version == 4 ? !auth_parse_stamp(auth, url->stamp, &signed_ms)
                          : !str_to_int(url->stamp, 0, INT64_MAX / SECOND_MS, &lifetime_s)) {
        return error_set(err, ERROR_DENIED, "the URL's time cannot be read");
    }
    if (signed_ms - wall_ms > AUTH_MAX_SKEW_MS) {
        return error_set(err, ERROR_DENIED,
                         "the URL is not valid yet; the clock that signed it is %s ahead",
                         units_time(signed_ms - wall_ms).text);
    }
    int64_t expires_ms = signed_ms + lifetime_s * SECOND_MS;
    return wall_ms < expires_ms ||
           error_set(err, ERROR_DENIED, "Request has expired, at %s; sign a new URL",
                     units_utc("%FT%TZ", expires_ms).text);
}

static void add_v2_headers(struct buf *out, const struct strv *headers)
{
    SCOPED(strv_done) struct strv names = {0};
    VEC_EACH(header, headers) {
        if (str_starts(*header, "x-amz-")) {
            strv_add_owned(&names, xstrndup(*header, strcspn(*header, ":")));
        }
    }
    strv_sort(&names);
    for (size_t i = 0; i < names.len; i++) {
        if (i == 0 || !str_eq(names.items[i - 1], names.items[i])) {
            SCOPED(freep) char *values = auth_header_values(headers, names.items[i]);
            buf_printf(out, "%s:%s\n", names.items[i], str_trim(values));
        }
    }
}

static void add_v2_resource(struct buf *out, const char *path, const char *query)
{
    SCOPED(strv_done) struct strv params = {0};
    SCOPED(strv_done) struct strv covered = {0};
    strv_split(&params, query, "&");
    VEC_EACH(param, &params) {
        SCOPED(freep) char *plain = wire_decode(*param);
        SCOPED(freep) char *name = xstrndup(plain, strcspn(plain, "="));
        if (is_among(name, subresources, ARRAY_LEN(subresources)) ||
            str_starts(name, "response-")) {
            strv_add(&covered, plain);
        }
    }
    strv_sort(&covered);
    SCOPED(freep) char *joined = strv_join(&covered, "&");
    bool is_bucket = strlen(path) > 1 && !strchr(path + 1, '/');
    buf_printf(out, "%s%s%s%s", path, is_bucket ? "/" : "", *joined ? "?" : "", joined);
}

static struct wire_text v2_signature(const struct presigned *url, const struct exchange *exchange,
                                     const char *secret_key)
{
    SCOPED(strv_done) struct strv headers = {0};
    SCOPED(buf_done) struct buf text = {0};
    strv_extend(&headers, exchange->headers.items);
    strv_extend(&headers, url->headers.items);
    SCOPED(freep) char *md5 = auth_header_values(&headers, "content-md5");
    SCOPED(freep) char *type = auth_header_values(&headers, "content-type");
    buf_printf(&text, "%s\n%s\n%s\n%s\n", exchange->method, md5, type, url->stamp);
    add_v2_headers(&text, &headers);
    add_v2_resource(&text, exchange->path, buf_str(&url->query));
    unsigned char mac[SHA_DIGEST_LENGTH];
    return wire_base64(mem_checked(HMAC(EVP_sha1(), secret_key, (int)strlen(secret_key),
                                        (const unsigned char *)text.data, text.len, mac, NULL)),
                       sizeof(mac));
}

bool presigned_check_signature(const struct presigned *url, const struct auth *auth,
                               const struct exchange *exchange, const char *secret_key,
                               struct error *err)
{
    struct wire_text right = url->version == 2
                                 ? v2_signature(url, exchange, secret_key)
                                 : auth_signature(auth, exchange, buf_str(&url->signed_query),
                                                  url->stamp, AUTH_UNSIGNED_PAYLOAD, secret_key);
    return auth_same_secret(auth->signature, right.text) ||
           error_set(err, ERROR_DENIED,
                     "the URL's signature does not match; the method, the object and headers "
                     "such as Content-Type must be those that it was made for");
}

void presigned_unwrap(const struct presigned *url, struct exchange *exchange)
{
    str_assign(&exchange->query, buf_str(&url->query));
    strv_extend(&exchange->headers, url->headers.items);
}
