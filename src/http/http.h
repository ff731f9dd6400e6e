/* http: makes blocking HTTP exchanges, on connections that the whole process shares. It neither
 * retries nor follows redirects. A request waits for its turn (budget.h), and its callbacks run on
 * the caller's thread. libcurl is not started until the first request. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/strv.h"

struct http_client;

/* A NULL `ca_file` trusts the system's certificates. Any number of threads may use one client. */
struct http_client *http_client_new(const char *ca_file);
void http_client_free(struct http_client *client);
DEFINE_FREEP(struct http_client, http_client_free)

struct http_response {
    int status;          /* 0 if no answer came */
    struct strv headers; /* "name: value", the names in lower case */
    struct buf body;     /* unless it went to `write` */
    bool interrupted;    /* the exchange failed because one of the request's callbacks did */
};

void http_response_done(struct http_response *response);

/* The value of the first header with this lower-case name, or NULL. */
const char *http_header(const struct strv *headers, const char *name);

/* Whether these can be the name, in lower case, and the value of a header. */
bool http_can_carry(const char *name, const char *value);

/* The time in a header such as Date, since 1970, or 0. */
int64_t http_header_time_ms(const struct strv *headers, const char *name);

/* How far an exchange has come. */
struct http_pulse {
    int64_t delivered; /* bytes of our body that the other end has acknowledged */
    int64_t received;  /* bytes of a 2xx answer's body */
    int64_t idle_ms;   /* since either grew */
};

struct http_request {
    const char *method;
    const char *url;            /* sent as it is, ".." and all */
    const struct strv *headers; /* "name: value"; may be NULL */
    bool direct;                /* whatever the proxy variables say */
    bool not_aws;               /* so AWS's setting for certificates is no advice */
    int64_t silence_ms;         /* how long nothing may move */
    size_t limit;               /* of a body that is collected in the response */

    /* If given, it has the priority, and tells which requests belong to one piece of work. */
    const struct progress *progress;
    int64_t expected_bytes; /* of the answer, if that is known */

    /* The body: `body_len` bytes from `read`, or else from `body`. They are read in order, and
     * from 0 again if a kept connection proves to be dead. */
    int64_t body_len;
    const char *body;
    bool (*read)(void *arg, char *data, size_t len, int64_t offset, struct error *err);

    /* If given, these take a 2xx answer: `accept` once its headers are in, then `write`. */
    bool (*accept)(void *arg, const struct http_response *response, struct error *err);
    bool (*write)(void *arg, const char *data, size_t len, struct error *err);

    /* If given, called about ten times a second. Its failure ends the exchange. */
    bool (*watch)(void *arg, const struct http_pulse *pulse, struct error *err);
    void *arg;
};

/* Any status is a success. A failure of the network is ERROR_TRANSIENT. `response` starts as all
 * zeros, and needs http_response_done either way. */
bool http_send(struct http_client *client, const struct http_request *request,
               struct http_response *response, struct error *err);

/* The "host[:port]" of a URL, without any user name or password. */
char *http_url_host(const char *url);

bool http_url_is_valid(const char *url);
