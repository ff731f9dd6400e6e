/* sigv4: computes AWS Signature Version 4. Pure, and the same for making a signature and checking
 * one. */
#pragma once

#include "aws/wire.h"
#include "base/strv.h"

/* All zeros is none. */
struct aws_credentials {
    char *access_key;
    char *secret_key;
    char *token;        /* NULL unless they are temporary */
    char *origin;       /* for messages: "the environment", "profile dev" */
    int64_t expires_ms; /* since 1970; 0 if not known */
};

void aws_credentials_done(struct aws_credentials *credentials);

struct sigv4_request {
    const char *method;
    const char *path;         /* as on the wire */
    const char *query;        /* as on the wire, in any order, without the "?" */
    struct strv *headers;     /* those that are signed, as "name: value" with lower-case names */
    const char *payload_hash; /* a SHA-256 in hexadecimal, or a word such as UNSIGNED-PAYLOAD */
    const char *region;
    const char *service;
};

char *sigv4_canonical(const struct sigv4_request *request);

/* In hexadecimal. `stamp` is as in x-amz-date: "20250131T140509Z". */
struct wire_text sigv4_signature(const struct sigv4_request *request, const char *stamp,
                                 const char *secret_key);

/* Adds the date, any token and the authorization to the headers, which must have the host. */
void sigv4_sign(const struct sigv4_request *request, const struct aws_credentials *credentials,
                int64_t wall_ms);

/* The same as GOOG4-HMAC-SHA256, which adds x-goog headers in place of the x-amz ones. */
void sigv4_sign_for_google(const struct sigv4_request *request,
                           const struct aws_credentials *credentials, int64_t wall_ms);
