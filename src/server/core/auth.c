#include "server/core/auth.h"

#include <openssl/crypto.h>
#include <string.h>
#include <time.h>

#include "aws/sigv4.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/http.h"

#define MAX_SKEW_MS (15 * MINUTE_MS)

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

bool auth_parse(struct auth *auth, const char *header, struct error *err)
{
    SCOPED(strv_done) struct strv fields = {0};
    strv_split(&fields, str_after(header ?: "", "AWS4-HMAC-SHA256 ") ?: "", ", ");
    parse_credential(auth, strv_getenv(&fields, "Credential") ?: "");
    strv_split(&auth->signed_names, strv_getenv(&fields, "SignedHeaders") ?: "", ";");
    auth->signature = xstrdup(strv_getenv(&fields, "Signature"));
    return (auth->access_key && auth->signature) ||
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

static bool check_clock(const struct auth *auth, const char *stamp, int64_t wall_ms,
                        struct error *err)
{
    struct tm signed_at = {0};
    const char *rest = stamp ? strptime(stamp, "%Y%m%dT%H%M%SZ", &signed_at) : NULL;
    if (!rest || *rest || strlen(stamp) != strlen("20250131T140509Z") ||
        strlen(auth->date) != strlen("20250131") || !str_starts(stamp, auth->date)) {
        return error_set(err, ERROR_DENIED,
                         "x-amz-date is missing, or is not the credential's date");
    }
    int64_t skew_ms = llabs(timegm(&signed_at) * SECOND_MS - wall_ms);
    return skew_ms <= MAX_SKEW_MS ||
           error_set(err, ERROR_TRANSIENT,
                     "the client's clock is %s off the server's; set it right",
                     units_time(skew_ms).text);
}

bool auth_check_headers(const struct auth *auth, const struct exchange *exchange, int64_t wall_ms,
                        struct error *err)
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
    return check_clock(auth, http_header(&exchange->headers, "x-amz-date"), wall_ms, err);
}

/* "name: value", with the values of a repeated header joined. */
static char *signed_header(const struct strv *headers, const char *name)
{
    SCOPED(freep) char *prefix = xasprintf("%s: ", name);
    SCOPED(strv_done) struct strv values = {0};
    VEC_EACH(header, headers) {
        if (str_starts(*header, prefix)) {
            strv_add(&values, *header + strlen(prefix));
        }
    }
    SCOPED(freep) char *joined = strv_join(&values, ",");
    return xasprintf("%s%s", prefix, joined);
}

bool auth_same_secret(const char *given, const char *right)
{
    return strlen(given) == strlen(right) && CRYPTO_memcmp(given, right, strlen(right)) == 0;
}

bool auth_check_signature(const struct auth *auth, const struct exchange *exchange,
                          const char *payload_hash, const char *secret_key, struct error *err)
{
    SCOPED(strv_done) struct strv headers = {0};
    VEC_EACH(name, &auth->signed_names) {
        strv_add_owned(&headers, signed_header(&exchange->headers, *name));
    }
    const struct sigv4_request request = {exchange->method, exchange->path, exchange->query,
                                          &headers,         payload_hash,   auth->region,
                                          auth->service};
    struct wire_text right =
        sigv4_signature(&request, http_header(&exchange->headers, "x-amz-date"), secret_key);
    return auth_same_secret(auth->signature, right.text) ||
           error_set(err, ERROR_DENIED,
                     "the signature does not match the request and this server's secret key");
}
