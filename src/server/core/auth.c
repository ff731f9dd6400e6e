#include "server/core/auth.h"

#include <openssl/crypto.h>
#include <string.h>
#include <time.h>

#include "aws/sigv4.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/http.h"

static void parse_credential(struct auth *auth, const char *text)
{
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, text, "/");
    if (parts.len == 5 && str_eq(parts.items[4], "aws4_request")) {
        str_assign(&auth->access_key, parts.items[0]);
        str_assign(&auth->date, parts.items[1]);
        str_assign(&auth->region, parts.items[2]);
        str_assign(&auth->service, parts.items[3]);
    }
}

static const char *field(const struct strv *fields, const char *prefix, const char *name)
{
    SCOPED(freep) char *full_name = xasprintf("%s%s", prefix, name);
    return strv_getenv(fields, full_name);
}

bool auth_parse_fields(struct auth *auth, const struct strv *fields, const char *prefix)
{
    parse_credential(auth, field(fields, prefix, "Credential") ?: "");
    strv_split(&auth->signed_names, field(fields, prefix, "SignedHeaders") ?: "", ";");
    auth->signature = xstrdup(field(fields, prefix, "Signature"));
    return auth->access_key && auth->signature;
}

bool auth_parse(struct auth *auth, const char *header, struct error *err)
{
    SCOPED(strv_done) struct strv fields = {0};
    strv_split(&fields, str_after(header ?: "", "AWS4-HMAC-SHA256 ") ?: "", ", ");
    return auth_parse_fields(auth, &fields, "") ||
           error_set(err, ERROR_DENIED,
                     "the request needs a Signature Version 4 in its Authorization header; run: "
                     "eval \"$(spotter env)\"");
}

void auth_done(struct auth *auth)
{
    free(auth->access_key);
    free(auth->date);
    free(auth->region);
    free(auth->service);
    strv_done(&auth->signed_names);
    free(auth->signature);
    *auth = (struct auth){0};
}

bool auth_parse_stamp(const struct auth *auth, const char *stamp, int64_t *ret_wall_ms)
{
    struct tm signed_at = {0};
    const char *rest = stamp ? strptime(stamp, "%Y%m%dT%H%M%SZ", &signed_at) : NULL;
    if (!rest || *rest || strlen(stamp) != strlen("20250131T140509Z") ||
        strlen(auth->date) != strlen("20250131") || !str_starts(stamp, auth->date)) {
        return false;
    }
    *ret_wall_ms = timegm(&signed_at) * SECOND_MS;
    return true;
}

static bool check_clock(const struct auth *auth, const char *stamp, int64_t wall_ms,
                        struct error *err)
{
    int64_t signed_ms;
    if (!auth_parse_stamp(auth, stamp, &signed_ms)) {
        return error_set(err, ERROR_DENIED,
                         "x-amz-date is missing, or is not the credential's date");
    }
    int64_t skew_ms = llabs(signed_ms - wall_ms);
    return skew_ms <= AUTH_MAX_SKEW_MS ||
           error_set(err, ERROR_TRANSIENT,
                     "the client's clock is %s off the server's; set it right",
                     units_time(skew_ms).text);
}

bool auth_check_names(const struct auth *auth, const struct exchange *exchange, struct error *err)
{
    if (!strv_has(&auth->signed_names, "host")) {
        return error_set(err, ERROR_DENIED, "the header host must be signed");
    }
    /* A name given many times would have its header copied as often, before any key is proved. */
    for (size_t i = 1; i < auth->signed_names.len; i++) {
        if (strcmp(auth->signed_names.items[i - 1], auth->signed_names.items[i]) >= 0) {
            return error_set(err, ERROR_DENIED, "SignedHeaders must be sorted, without repeats");
        }
    }
    /* These name the operation and its source, so none may be added to a signed request. */
    VEC_EACH(header, &exchange->headers) {
        SCOPED(freep) char *name = xstrndup(*header, strcspn(*header, ":"));
        if (str_starts(name, "x-amz-") && !strv_has(&auth->signed_names, name)) {
            return error_set(err, ERROR_DENIED, "the header %s must be signed", name);
        }
    }
    return true;
}

bool auth_check_headers(const struct auth *auth, const struct exchange *exchange, int64_t wall_ms,
                        struct error *err)
{
    return auth_check_names(auth, exchange, err) &&
           check_clock(auth, http_header(&exchange->headers, "x-amz-date"), wall_ms, err);
}

char *auth_header_values(const struct strv *headers, const char *name)
{
    SCOPED(freep) char *prefix = xasprintf("%s: ", name);
    SCOPED(strv_done) struct strv values = {0};
    VEC_EACH(header, headers) {
        if (str_starts(*header, prefix)) {
            strv_add(&values, *header + strlen(prefix));
        }
    }
    return strv_join(&values, ",");
}

bool auth_same_secret(const char *given, const char *right)
{
    return strlen(given) == strlen(right) && CRYPTO_memcmp(given, right, strlen(right)) == 0;
}

struct wire_text auth_signature(const struct auth *auth, const struct exchange *exchange,
                                const char *query, const char *stamp, const char *payload_hash,
                                const char *secret_key)
{
    SCOPED(strv_done) struct strv headers = {0};
    VEC_EACH(name, &auth->signed_names) {
        SCOPED(freep) char *values = auth_header_values(&exchange->headers, *name);
        strv_addf(&headers, "%s: %s", *name, values);
    }
    const struct sigv4_request request = {exchange->method, exchange->path, query,        &headers,
                                          payload_hash,     auth->region,   auth->service};
    return sigv4_signature(&request, stamp, secret_key);
}

bool auth_check_signature(const struct auth *auth, const struct exchange *exchange,
                          const char *payload_hash, const char *secret_key, struct error *err)
{
    const char *stamp = http_header(&exchange->headers, "x-amz-date");
    struct wire_text right =
        auth_signature(auth, exchange, exchange->query, stamp, payload_hash, secret_key);
    return auth_same_secret(auth->signature, right.text) ||
           error_set(err, ERROR_DENIED,
                     "the signature does not match the request and this server's secret key");
}
