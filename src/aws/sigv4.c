#include "aws/sigv4.h"

#include <openssl/hmac.h>
#include <string.h>
#include <time.h>

#include "aws/digest.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/vec.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

struct pair {
    char *name;
    char *value;
    size_t order; /* among those of one name; then by value */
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
    int by_order = (a->order > b->order) - (a->order < b->order);
    return strcmp(a->name, b->name) ?: by_order ?: strcmp(a->value, b->value);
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
        VEC_PUSH(&pairs.all, (struct pair){respell(name), respell(value ?: ""), 0});
    }
    VEC_SORT(&pairs.all, compare_pairs);
    VEC_EACH(pair, &pairs.all) {
        buf_printf(out, "%s%s=%s", pair == pairs.all.items ? "" : "&", pair->name, pair->value);
    }
}

static char *squeeze_blanks(const char *text)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, text, " \t");
    return strv_join(&words, " ");
}

/* Adds a line for each name to `out`, and the names to `names`. */
static void add_headers(struct buf *out, struct buf *names, const struct strv *headers)
{
    SCOPED(pairs_done) struct pairs pairs = {0};
    for (size_t i = 0; i < headers->len; i++) {
        const char *header = headers->items[i];
        size_t len = strcspn(header, ":");
        char *value = squeeze_blanks(header[len] ? header + len + 1 : "");
        VEC_PUSH(&pairs.all, (struct pair){xstrndup(header, len), value, i});
    }
    VEC_SORT(&pairs.all, compare_pairs);
    const char *previous = NULL;
    VEC_EACH(pair, &pairs.all) {
        if (str_eq(pair->name, previous)) {
            buf_printf(out, ",%s", pair->value);
        } else {
            buf_printf(out, "\n%s:%s", pair->name, pair->value);
            buf_printf(names, "%s%s", previous ? ";" : "", pair->name);
        }
        previous = pair->name;
    }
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

static struct digest_value hmac(const void *key, size_t key_len, const char *text, size_t len)
{
    struct digest_value mac = {.len = sizeof(mac.bytes)};
    HMAC(EVP_sha256(), key, (int)key_len, (const unsigned char *)text, len, mac.bytes, NULL);
    return mac;
}

static char *scope_of(const struct sigv4_request *request, const char *stamp)
{
    return xasprintf("%.8s/%s/%s/aws4_request", stamp, request->region, request->service);
}

static struct wire_text sign_form(const char *form, const char *stamp, const char *scope,
                                  const char *secret_key)
{
    struct wire_text hash = digest_hex(digest_of(DIGEST_SHA256, form, strlen(form)));
    SCOPED(freep) char *seed = xasprintf("AWS4%s", secret_key);
    /* The key is the secret, folded with each part of the scope in turn. */
    size_t len = strcspn(scope, "/");
    struct digest_value key = hmac(seed, strlen(seed), scope, len);
    for (const char *part = scope + len; *part++; part += len) {
        len = strcspn(part, "/");
        key = hmac(key.bytes, key.len, part, len);
    }
    SCOPED(freep) char *text = xasprintf(ALGORITHM "\n%s\n%s\n%s", stamp, scope, hash.text);
    return digest_hex(hmac(key.bytes, key.len, text, strlen(text)));
}

struct wire_text sigv4_signature(const struct sigv4_request *request, const char *stamp,
                                 const char *secret_key)
{
    SCOPED(freep) char *form = sigv4_canonical(request);
    SCOPED(freep) char *scope = scope_of(request, stamp);
    return sign_form(form, stamp, scope, secret_key);
}

void sigv4_sign(const struct sigv4_request *request, const struct aws_credentials *credentials,
                int64_t wall_ms)
{
    char stamp[32];
    time_t seconds = wall_ms / SECOND_MS;
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &(struct tm){0}));
    strv_addf(request->headers, "x-amz-date: %s", stamp);
    if (credentials->token) {
        strv_addf(request->headers, "x-amz-security-token: %s", credentials->token);
    }
    SCOPED(buf_done) struct buf names = {0};
    SCOPED(freep) char *form = canonical(request, &names);
    SCOPED(freep) char *scope = scope_of(request, stamp);
    strv_addf(request->headers,
              "authorization: " ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
              credentials->access_key, scope, buf_str(&names),
              sign_form(form, stamp, scope, credentials->secret_key).text);
}
