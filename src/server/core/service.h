/* service: declares what each AWS service behind the server's port implements, and what it is
 * given.
 *
 * Each connection has a thread of its own, so a service may block, and many run at once. It sees
 * only requests whose signature is valid. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

/* What clients are told, since they insist on having one of each. */
#define SERVICE_REGION "us-east-1"
#define SERVICE_ACCOUNT "000000000000"
#define SERVICE_ROLE "arn:aws:iam::" SERVICE_ACCOUNT ":role/spotter"

struct exchange;

struct reply {
    int status;          /* 0 until there is a reply */
    struct strv headers; /* "Name: value" */
    struct buf body;
    /* If `fd` is not negative, the body is this part of a file instead, and the server closes it.
     * For HEAD only the length is sent. */
    int fd;
    int64_t offset;
    int64_t len;
    /* For a body that takes long to make: waits a little, and is true once `body` is there. Until
     * then the client gets a space for each call, which keeps it from giving up. */
    bool (*await)(struct exchange *exchange);
    /* For a body too large to hold: adds its next piece to the empty `body`, or nothing at its end.
     * False cuts the connection, so that the client cannot take a part for the whole. `len` is the
     * length if that is known, else negative. */
    bool (*refill)(struct exchange *exchange);
};

struct exchange {
    const struct server_config *config;
    const char *job_name; /* if the request is signed with a job's key */
    const char *method;
    char *path;          /* as on the wire, still percent-encoded */
    char *query;         /* likewise, without the "?"; "" if there is none */
    struct strv headers; /* for http_header */
    struct buf body;     /* for a service without `receive` */
    struct reply reply;
    void *state; /* the service's own */
};

struct service {
    const char *name; /* in the signature's scope */
    /* Optional, to take a body as it comes. A reply from either refuses the request, and is the
     * last call before `release`. A reply from `begin` spares a client that sent Expect its upload.
     */
    void (*begin)(struct exchange *exchange);
    void (*receive)(struct exchange *exchange, const char *data, size_t len);
    /* Replies. Called only once the whole body has come and has matched its signed SHA-256. */
    void (*answer)(struct exchange *exchange);
    /* Optional. Always called last, also when the client has hung up. */
    void (*release)(struct exchange *exchange);
    /* Replies with an error in this service's form. */
    void (*refuse)(struct exchange *exchange, int status, const char *code, const char *message);
    int64_t body_max_bytes; /* without `receive`; 0 for the usual limit */
};

extern const struct service service_sagemaker;
extern const struct service service_runtime;
extern const struct service service_logs;
extern const struct service service_cloudwatch;
extern const struct service service_sts;
extern const struct service service_iam;
extern const struct service service_s3;
