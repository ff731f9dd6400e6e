#include "aws/retry.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/str.h"

enum { FIRST_PAUSE_MS = 100, LONGEST_PAUSE_MS = 5000, LONGEST_DOUBLING = 16 };

/* Services allow 5 or 15 minutes. */
#define CLOCK_TOLERANCE_MS (4 * MINUTE_MS)

#define RENEW "renew the credentials; those in a profile are taken up without a restart"
#define NO_ENCRYPTION "check SPOTTER_S3_SSE and SPOTTER_S3_KMS_KEY_ID"
#define WRONG_REGION "set AWS_REGION, and any endpoint, to the bucket's region"

/* A name that ends in a dot stands for all that start with it. */
static const struct {
    const char *code;
    struct retry_verdict verdict;
} known[] = {
    {"NoSuchKey", {RETRY_NEVER, ERROR_NOT_FOUND, NULL}},
    {"NoSuchBucket", {RETRY_NEVER, ERROR_INVALID, "check its name and the endpoint, or create it"}},
    {"NoSuchUpload", {RETRY_NEVER, ERROR_TRANSIENT, NULL}}, /* the whole upload can be made anew */
    {"InvalidPart", {RETRY_NEVER, ERROR_TRANSIENT, NULL}},
    {"PreconditionFailed", {RETRY_NEVER, ERROR_CONFLICT, NULL}},
    {"InvalidObjectState", {RETRY_NEVER, ERROR_INVALID, "restore it from its archive class first"}},
    {"AccessDenied",
     {RETRY_NEVER, ERROR_DENIED,
      "they need s3:ListBucket, s3:GetObject and, to write, s3:PutObject and s3:DeleteObject"}},
    {"KMS.ThrottlingException", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"KMS.", {RETRY_NEVER, ERROR_INVALID, NO_ENCRYPTION}},
    {"NotImplemented", {RETRY_NEVER, ERROR_INVALID, NO_ENCRYPTION}},
    {"XAmzContentSHA256Mismatch", {RETRY_RESEND, ERROR_CORRUPT, NULL}},
    {"XAmzContentChecksumMismatch", {RETRY_RESEND, ERROR_CORRUPT, NULL}},
    {"BadDigest", {RETRY_RESEND, ERROR_CORRUPT, NULL}},
    {"InvalidDigest", {RETRY_RESEND, ERROR_CORRUPT, NULL}},
    {"PermanentRedirect", {RETRY_NEVER, ERROR_INVALID, WRONG_REGION}},
    {"AuthorizationHeaderMalformed", {RETRY_NEVER, ERROR_INVALID, WRONG_REGION}},
    {"IllegalLocationConstraintException", {RETRY_NEVER, ERROR_INVALID, WRONG_REGION}},
    {"ExpiredToken", {RETRY_NEW_KEYS, ERROR_DENIED, RENEW}},
    {"InvalidToken", {RETRY_NEW_KEYS, ERROR_DENIED, RENEW}},
    {"InvalidTokenId", {RETRY_NEW_KEYS, ERROR_DENIED, RENEW}},
    {"TokenRefreshRequired", {RETRY_NEW_KEYS, ERROR_DENIED, RENEW}},
    {"InvalidAccessKeyId", {RETRY_NEW_KEYS, ERROR_DENIED, "check the access key and the endpoint"}},
    {"SignatureDoesNotMatch", {RETRY_NEW_KEYS, ERROR_DENIED, "check the secret key"}},
    {"RequestTimeTooSkewed", {RETRY_LATER, ERROR_TRANSIENT, "set this machine's clock"}},
    {"RequestTimeout", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"IncompleteBody", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"OperationAborted", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"ConditionalRequestConflict", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"IDPCommunicationError", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"InternalError", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"SlowDown", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
    {"Throttling", {RETRY_LATER, ERROR_TRANSIENT, NULL}},
};

struct retry_verdict retry_judge(int status, const char *code)
{
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        const char *name = known[i].code;
        if (str_ends(name, ".") ? str_starts(code, name) : str_eq(code, name)) {
            return known[i].verdict;
        }
    }
    /* A 2xx comes here when its body was an error, or was cut short. */
    if (status / 100 == 2 || status == 408 || status == 429 || (status >= 500 && status != 501)) {
        return (struct retry_verdict){RETRY_LATER, ERROR_TRANSIENT, NULL};
    }
    if (status == 412) {
        return (struct retry_verdict){RETRY_NEVER, ERROR_CONFLICT, NULL};
    }
    bool denied = status == 401 || status == 403 || status == 407;
    return (struct retry_verdict){RETRY_NEVER, denied ? ERROR_DENIED : ERROR_INVALID,
                                  *code ? NULL : "check the endpoint, and any proxy"};
}

int64_t retry_pause_ms(int tries, uint32_t random)
{
    int64_t most_ms = (int64_t)FIRST_PAUSE_MS << MIN(tries - 1, LONGEST_DOUBLING);
    int64_t half_ms = MIN(most_ms, LONGEST_PAUSE_MS) / 2;
    return half_ms + random % (half_ms + 1);
}

bool retry_clock_is_off(int status, int64_t our_ms, int64_t server_ms)
{
    return (status == 400 || status == 403) && server_ms > 0 &&
           llabs(server_ms - our_ms) > CLOCK_TOLERANCE_MS;
}
