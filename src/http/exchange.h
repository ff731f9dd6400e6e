/* exchange: holds one request on its way, which two threads share. The caller's thread runs the
 * request's callbacks, and so does all that may be slow. The engine's thread moves bytes between
 * the socket and the rings, and pauses the exchange when its caller is behind. */
#pragma once

#include <curl/curl.h>

#include "http/budget.h"
#include "http/http.h"
#include "http/ring.h"
#include "http/tls.h"

/* What the engine tells a caller. */
enum {
    NEWS_RING = 1,  /* there are bytes to take, or there is room for more */
    NEWS_PULSE = 2, /* it is time to look at the clock */
    NEWS_ENDED = 4, /* the engine has let go of the exchange */
};

struct exchange {
    /* The caller sets these before it submits the exchange. */
    const struct http_request *request;
    const char *ca_file;
    struct curl_slist *headers;
    bool needs_new_connection;

    /* Both threads use these. */
    _Atomic uint32_t news;
    struct ring outgoing;
    struct ring incoming;
    _Atomic int64_t delivered;
    _Atomic int64_t active_at_ms;
    atomic_bool has_started;
    atomic_bool needs_resuming; /* the engine has paused it, and the caller has not yet answered */
    atomic_bool may_resume;
    atomic_bool is_abandoned;
    atomic_bool has_timed_out;
    _Atomic int64_t received;

    /* The engine writes these. The caller may read the first two once a byte is in `incoming`, and
     * all after NEWS_ENDED. */
    int status;
    struct buf header_lines;
    struct buf body; /* unless it goes to `incoming` */
    bool is_too_long;
    char *distrust; /* why no certificates could be read; or NULL */
    CURLcode code;
    char detail[CURL_ERROR_SIZE];

    /* Only the engine uses these. */
    struct budget_claim claim;
    struct pool *pool;
    struct tls_trust *trust;
    CURL *easy;
    int socket;
    bool has_body;
    int64_t body_offset; /* in a request's body that is in memory */
    int64_t pulse_at_ms;
};

void exchange_done(struct exchange *exchange);

/* The engine must not touch the exchange after it has told of the end. */
void exchange_tell(struct exchange *exchange, uint32_t news);

/* Waits for news, and takes it. */
uint32_t exchange_await(struct exchange *exchange);

/* A handle that can carry one exchange after another. */
CURL *exchange_easy_new(void);

/* Sets up `exchange->easy`. When many are under way, `is_crowded` gives it small buffers. */
void exchange_configure(struct exchange *exchange, bool is_crowded);

/* Notes how much of the request's body the other end has. */
void exchange_measure(struct exchange *exchange, int64_t now_ms);
