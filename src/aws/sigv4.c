#include "aws/sigv4.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "aws/digest.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/vec.h"

/* The names in which Google's variant of the algorithm differs from Amazon's. */
struct dialect {
    const char *version;
    const char *scope_end;
    const char *header_prefix;
};

static const struct dialect amazon = {"AWS4", "aws4_request", "x-amz"};
static const struct dialect google = {"GOOG4", "goog4_request", "x-goog"};

struct pair {
    char *name;
    char *value;
};

struct pairs {
    VEC(struct pair) all;
};

void aws_credentials_done(struct aws_credentials *credentials)
{
    free(credentials->access_key);
    free(credentials->secret_key);
    free(credentials->token);
    free(credentials->origin);
    *credentials = (struct aws_credentials){0};
}

static void pairs_done(struct pairs *pairs)
{
    VEC_EACH(pair, &pairs->all) {
        free(pair->name);
        free(pair->value);
    }
    free(pairs->all.items);
}

static int compare_pairs(const void *left, const void *right)
{
    const struct pair *a = left;
    const struct pair *b = right;
    return strcmp(a->name, b->name) ?: strcmp(a->value, b->value);
}

static char *respell(const char *text)
{
    SCOPED(freep) char *plain = wire_decode(text);
    struct buf out = {0};
    wire_add_encoded(&out, plain ?: text, "");
    return buf_take(&out);
}

static void add_query(struct buf *out, const char *query)
{
    SCOPED(strv_done) struct strv params = {0};
    SCOPED(pairs_done) struct pairs pairs = {0};
    strv_split(&params, query, "&");
    VEC_EACH(param, &params) {
        char *value = *param;
        const char *name = strsep(&value, "=");
        VEC_PUSH(&pairs.all, (struct pair){respell(name), respell(value ?: "")});
    }
    VEC_SORT(&pairs.all, compare_pairs);
    VEC_EACH(pair, &pairs.all) {
        buf_printf(out, "%s%s=%s", pair == pairs.all.items ? "" : "&", pair->name, pair->value);
    }
}

static size_t name_len(const char *header)
{
    return strcspn(header, ":");
}

static int compare_names(const char *a, const char *b)
{
    size_t a_len = name_len(a);
    size_t b_len = name_len(b);
    return memcmp(a, b, MIN(a_len, b_len)) ?: (a_len > b_len) - (a_len < b_len);
}

/* Of two places in the list of headers. Those of one name keep their order. */
static int compare_headers(const void *left, const void *right)
{
    char *const *a = *(char *const *const *)left;
    char *const *b = *(char *const *const *)right;
    return compare_names(*a, *b) ?: (a > b) - (a < b);
}

/* With one space between its words, and none around them. */
static void add_value(struct buf *out, const char *text)
{
    for (const char *gap = ""; *(text += strspn(text, " \t")); gap = " ") {
        size_t len = strcspn(text, " \t");
        buf_add_str(out, gap);
        buf_add(out, text, len);
        text += len;
    }
}

/* Adds a line for each name to `out`, and the names to `names`. */
static void add_headers(struct buf *out, struct buf *names, const struct strv *headers)
{
    VEC(char *const *) places = {0};
    VEC_EACH(header, headers) {
        VEC_PUSH(&places, header);
    }
    VEC_SORT(&places, compare_headers);
    const char *previous = NULL;
    VEC_EACH(place, &places) {
        const char *header = **place;
        size_t len = name_len(header);
        if (previous && compare_names(header, previous) == 0) {
            buf_add_char(out, ',');
        } else {
            buf_add_char(out, '\n');
            buf_add(out, header, len);
            buf_add_char(out, ':');
            buf_add_str(names, previous ? ";" : "");
            buf_add(names, header, len);
        }
        add_value(out, header + len + (header[len] == ':'));
        previous = header;
    }
    free(places.items);
}

static char *canonical(const struct sigv4_request *request, struct buf *names)
{
    struct buf out = {0};
    buf_printf(&out, "%s\n", request->method);
    if (str_eq(request->service, "s3")) {
        buf_add_str(&out, request->path);
    } else {
        wire_add_encoded(&out, request->path, "/"); /* every other service encodes it twice */
    }
    buf_add_char(&out, '\n');
    add_query(&out, request->query);
    add_headers(&out, names, request->headers);
    buf_printf(&out, "\n\n%s\n%s", buf_str(names), request->payload_hash);
    return buf_take(&out);
}

char *sigv4_canonical(const struct sigv4_request *request)
{
    SCOPED(buf_done) struct buf names = {0};
    return canonical(request, &names);
}

static char *scope_of(const struct dialect *dialect, const struct sigv4_request *request,
                      const char *stamp)
{
    return xasprintf("%.8s/%s/%s/%s", stamp, request->region, request->service, dialect->scope_end);
}

/* The secret, folded with each part of the scope in turn. That is most of a signature's work and
 * gives the same all day, so each thread remembers its last. */
static struct digest_value signing_key(const struct dialect *dialect, const char *scope,
                                       const char *secret_key)
{
    static _Thread_local struct {
        char scope[128];
        char secret_key[128];
        struct digest_value key;
    } last;
    if (str_eq(scope, last.scope) && str_eq(secret_key, last.secret_key)) {
        return last.key;
    }
    SCOPED(freep) char *seed = xasprintf("%s%s", dialect->version, secret_key);
    size_t len = strcspn(scope, "/");
    struct digest_value key = digest_hmac_sha256(seed, strlen(seed), scope, len);
    for (const char *part = scope + len; *part++; part += len) {
        len = strcspn(part, "/");
        key = digest_hmac_sha256(key.bytes, key.len, part, len);
    }
    if (strlen(scope) < sizeof(last.scope) && strlen(secret_key) < sizeof(last.secret_key)) {
        snprintf(last.scope, sizeof(last.scope), "%s", scope);
        snprintf(last.secret_key, sizeof(last.secret_key), "%s", secret_key);
        last.key = key;
    }
    return key;
}

static struct wire_text sign_form(const struct dialect *dialect, const char *form,
                                  const char *stamp, const char *scope, const char *secret_key)
{
    struct wire_text hash = digest_hex(digest_of(DIGEST_SHA256, form, strlen(form)));
    struct digest_value key = signing_key(dialect, scope, secret_key);
    SCOPED(freep)
    char *text = xasprintf("%s-HMAC-SHA256\n%s\n%s\n%s", dialect->version, stamp, scope, hash.text);
    return digest_hex(digest_hmac_sha256(key.bytes, key.len, text, strlen(text)));
}

struct wire_text sigv4_signature(const struct sigv4_request *request, const char *stamp,
                                 const char *secret_key)
{
    SCOPED(freep) char *form = sigv4_canonical(request);
    SCOPED(freep) char *scope = scope_of(&amazon, request, stamp);
    return sign_form(&amazon, form, stamp, scope, secret_key);
}

static void sign(const struct dialect *dialect, const struct sigv4_request *request,
                 const struct aws_credentials *credentials, int64_t wall_ms)
{
    char stamp[32];
    time_t seconds = wall_ms / SECOND_MS;
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &(struct tm){0}));
    strv_addf(request->headers, "%s-date: %s", dialect->header_prefix, stamp);
    if (credentials->token) {
        strv_addf(request->headers, "%s-security-token: %s", dialect->header_prefix,
                  credentials->token);
    }
    SCOPED(buf_done) struct buf names = {0};
    SCOPED(freep) char *form = canonical(request, &names);
    SCOPED(freep) char *scope = scope_of(dialect, request, stamp);
    strv_addf(request->headers,
              "authorization: %s-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
              dialect->version, credentials->access_key, scope, buf_str(&names),
              sign_form(dialect, form, stamp, scope, credentials->secret_key).text);
}

void sigv4_sign(const struct sigv4_request *request, const struct aws_credentials *credentials,
                int64_t wall_ms)
{
    sign(&amazon, request, credentials, wall_ms);
}

void sigv4_sign_for_google(const struct sigv4_request *request,
                           const struct aws_credentials *credentials, int64_t wall_ms)
{
    sign(&google, request, credentials, wall_ms);
}
