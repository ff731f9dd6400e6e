/* bucket: sends requests to one S3 bucket, signed, and retries them until they succeed or fail for
 * good. Any number of threads may make calls at once. */
#pragma once

#include "aws/payload.h"
#include "base/progress.h"
#include "formats/xml.h"
#include "http/http.h"

struct bucket;

/* Reads nothing yet: the settings are loaded by the first call that needs them. `env` must outlive
 * the bucket, and is NULL for this process's own. */
struct bucket *bucket_new(const char *name, const struct strv *env);
void bucket_free(struct bucket *bucket);

struct bucket_settings {
    bool is_amazon;  /* no endpoint is configured, so what the store can do is known */
    bool trailers;   /* uploads may carry a CRC-32C; else only an MD5 */
    bool trust_etag; /* an ETag that looks like an MD5 is one */
    const char
        *host; /* of the endpoint, with any port; NULL for Amazon. It lives with the bucket. */
    const char *base; /* the path that precedes the bucket there */
};

bool bucket_settings(struct bucket *bucket, struct bucket_settings *ret_settings,
                     struct error *err);

/* Takes an object's bytes. It counts them in the progress itself. A failure ends the call. */
struct bucket_receiver {
    void (*prepare)(void *arg, struct strv *headers); /* adds to the headers of each try */
    bool (*accept)(void *arg, const struct http_response *response, struct error *err);
    bool (*write)(void *arg, const char *data, size_t len, struct error *err);
    void *arg;
};

struct bucket_call {
    const char *method;
    const char *key; /* NULL for the bucket itself */
    struct buf query;
    struct strv headers; /* "name: value", the names in lower case */
    bool creates;        /* an object, which is to be encrypted as the settings say */
    bool slow;           /* the server may work for minutes before it answers */
    bool once;           /* no second try after a transient failure */

    /* Google refuses a request that has both x-goog and x-amz headers, so one with x-goog headers
     * is signed in Google's way. Its payload cannot have a CRC. */
    bool for_google;

    /* At most one of these. */
    struct buf document;
    struct payload *payload;
    const struct bucket_receiver *receiver;

    int64_t expected_bytes;  /* that the store is to send, if known */
    const char *answer_name; /* the root of the XML that a success must bring, or NULL */

    int tries; /* that were made */

    /* Of the last try, also when it failed. */
    struct http_response response;
    struct xml *answer;
    const char *code; /* S3's name for the error, or "" */
};

void bucket_call_done(struct bucket_call *call);

/* Succeeds on a 2xx that holds no error. Errors do not name the object. */
bool bucket_call(struct bucket *bucket, struct bucket_call *call, struct progress *progress,
                 struct error *err);
