/* Signature Version 4. The input is a request, "METHOD TARGET\nname: value": checked as it is, and
 * again after our client has signed it. */
#include "aws/sigv4.h"
#include "base/clock.h"
#include "base/vec.h"
#include "fuzz.h"
#include "http/http.h"
#include "server/core/presigned.h"

#define WALL_MS INT64_C(1738332309000) /* 20250131T140509Z */
#define HASH "UNSIGNED-PAYLOAD"
#define SECRET "secret"

static bool admits(const struct exchange *exchange, const char *secret, struct error *err)
{
    SCOPED(auth_done) struct auth auth = {0};
    return auth_parse(&auth, http_header(&exchange->headers, "authorization"), err) &&
           auth_check_headers(&auth, exchange, WALL_MS, err) &&
           auth_check_signature(&auth, exchange, HASH, secret, err);
}

static void check_url(const struct exchange *exchange)
{
    SCOPED(auth_done) struct auth auth = {0};
    SCOPED(presigned_done) struct presigned url = {0};
    struct error err;
    if (presigned_is_used(exchange) && presigned_parse(&url, &auth, exchange, &err)) {
        CHECK(!presigned_check_time(&url, &auth, WALL_MS, &err) ||
              !presigned_check_signature(&url, &auth, exchange, "unknown", &err));
        VEC_EACH(header, &url.headers) {
            CHECK(!strpbrk(*header, "\r\n"));
        }
    }
}

static bool can_be_signed(const char *header)
{
    return header[strspn(header, "abcdefghijklmnopqrstuvwxyz0123456789-_.")] == ':' &&
           !str_starts(header, "authorization:") && !str_starts(header, "x-amz-date:");
}

static void check_signed(struct exchange exchange, const char *service)
{
    SCOPED(strv_done) struct strv headers = {0};
    strv_add(&headers, "host: localhost");
    VEC_EACH(header, &exchange.headers) {
        if (can_be_signed(*header)) {
            strv_add(&headers, *header);
        }
    }
    sigv4_sign(&(struct sigv4_request){exchange.method, exchange.path, exchange.query, &headers,
                                       HASH, "us-east-1", service},
               &(struct aws_credentials){"key", .secret_key = SECRET}, WALL_MS);
    exchange.headers = headers;
    struct error err;
    CHECK_OK(admits(&exchange, SECRET, &err));

    SCOPED(freep) char *longer = xasprintf("%s&more", exchange.query);
    exchange.query = longer;
    CHECK(!admits(&exchange, SECRET, &err) && err.kind == ERROR_DENIED);
}

static void check_spelling(const char *text)
{
    SCOPED(buf_done) struct buf encoded = {0};
    wire_add_encoded(&encoded, text, "/");
    SCOPED(freep) char *decoded = wire_decode(buf_str(&encoded));
    CHECK_SAME(decoded, text);
}

void fuzz_one(char *data, size_t len)
{
    SCOPED(fuzz_message_done) struct message request = fuzz_message(data, len);
    char *rest = request.first_line;
    struct exchange exchange = {.headers = request.headers};
    exchange.method = strsep(&rest, " ");
    exchange.path = strsep(&rest, "?") ?: "";
    exchange.query = rest ?: "";

    struct error err;
    CHECK(!admits(&exchange, "a secret that the input was not signed with", &err));
    CHECK(err.kind == ERROR_DENIED || err.kind == ERROR_TRANSIENT);
    check_signed(exchange, len % 2 ? "s3" : "sagemaker");
    check_url(&exchange);
    check_spelling(exchange.query);
}
