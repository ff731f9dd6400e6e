#include "http/http.h"

#include <ctype.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/engine.h"

enum { MAX_HEADERS = 512 };

struct http_client {
    char *ca_file;
};

/* The caller's side of an exchange. */
struct call {
    struct exchange exchange;
    const struct http_request *request;
    struct http_response *response;
    struct error *err;
    bool has_headers;
    bool is_accepted;
};

struct http_client *http_client_new(const char *ca_file)
{
    struct http_client *client = xmalloc(sizeof(*client));
    client->ca_file = xstrdup(ca_file);
    engine_hold();
    return client;
}

void http_client_free(struct http_client *client)
{
    if (client) {
        engine_release();
        free(client->ca_file);
        free(client);
    }
}

void http_response_done(struct http_response *response)
{
    strv_done(&response->headers);
    buf_done(&response->body);
    *response = (struct http_response){0};
}

const char *http_header(const struct strv *headers, const char *name)
{
    VEC_EACH(header, headers) {
        const char *rest = str_after(*header, name);
        if (rest && *rest == ':') {
            return rest + 1 + strspn(rest + 1, " \t");
        }
    }
    return NULL;
}

bool http_can_carry(const char *name, const char *value)
{
    return *name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~")] &&
           !strpbrk(value, "\r\n");
}

int64_t http_header_time_ms(const struct strv *headers, const char *name)
{
    time_t seconds = curl_getdate(http_header(headers, name) ?: "", NULL);
    return MAX(seconds, 0) * SECOND_MS;
}

char *http_url_host(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    const char *start = scheme_end ? scheme_end + 3 : url;
    const char *end = start + strcspn(start, "/?#");
    const char *at = memrchr(start, '@', (size_t)(end - start));
    start = at ? at + 1 : start;
    return xstrndup(start, (size_t)(end - start));
}

bool http_url_is_valid(const char *url)
{
    CURLU *parts = mem_checked(curl_url());
    bool valid = curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parts);
    return valid;
}

static bool succeeded(const struct http_response *response)
{
    return response->status / 100 == 2;
}

/* Notes how one of the request's callbacks went. The time that it took was no silence. */
static bool called_back(struct call *call, bool ok)
{
    call->exchange.active_at_ms = clock_now_ms();
    call->response->interrupted |= !ok;
    return ok;
}

static void take_headers(struct call *call)
{
    struct strv *headers = &call->response->headers;
    if (TAKE_AND_SET(call->has_headers, true)) {
        return;
    }
    call->response->status = call->exchange.status;
    for (char *rest = call->exchange.header_lines.data; rest && headers->len < MAX_HEADERS;) {
        char *header = str_trim(strsep(&rest, "\n"));
        const char *colon = strchr(header, ':');
        if (colon) {
            for (char *c = header; c < colon; c++) {
                *c = (char)tolower((unsigned char)*c);
            }
            strv_add(headers, header);
        }
    }
}

/* Reads the next step of the request's body, if there is room. Until the exchange has a connection,
 * only a small body is read, so that those in the queue take little memory. */
static bool feed(struct call *call, bool *has_moved)
{
    const struct http_request *request = call->request;
    struct ring *ring = &call->exchange.outgoing;
    size_t len = request->read ? (size_t)(request->body_len - ring->put) : 0;
    if (len == 0 || (request->body_len > RING_NARROW_BYTES && !call->exchange.has_started)) {
        return true;
    }
    if (!ring->data) {
        ring_init(ring, request->body_len);
    }
    char *place = ring_at(ring, ring->put, &len);
    if (ring_room(ring) < len) {
        return true;
    }
    if (!called_back(call, request->read(request->arg, place, len, ring->put, call->err))) {
        return false;
    }
    ring->put += (int64_t)len;
    *has_moved = true;
    return true;
}

static bool accept_answer(struct call *call)
{
    const struct http_request *request = call->request;
    take_headers(call);
    return TAKE_AND_SET(call->is_accepted, true) || !request->accept ||
           called_back(call, request->accept(request->arg, call->response, call->err));
}

/* Hands on the next step of a 2xx answer, or with `takes_less` whatever has come of it. Steps end
 * at round offsets, which lets the kernel give a file its memory in large pieces. */
static bool deliver(struct call *call, bool takes_less, bool *has_moved)
{
    const struct http_request *request = call->request;
    struct ring *ring = &call->exchange.incoming;
    size_t there = (size_t)(ring->put - ring->taken);
    if (there == 0) {
        return true;
    }
    size_t len = takes_less ? there : SIZE_MAX;
    const char *data = ring_at(ring, ring->taken, &len);
    if (len > there) {
        return true;
    }
    if (!accept_answer(call) ||
        !called_back(call, request->write(request->arg, data, len, call->err))) {
        return false;
    }
    ring->taken += (int64_t)len;
    *has_moved = true;
    return true;
}

static bool take_pulse(struct call *call)
{
    const struct http_request *request = call->request;
    struct exchange *exchange = &call->exchange;
    bool has_started = exchange->has_started;
    struct http_pulse pulse = {
        .delivered = exchange->delivered,
        .received = exchange->received,
        .idle_ms = clock_now_ms() - exchange->active_at_ms,
    };
    if (request->watch && !request->watch(request->arg, &pulse, call->err)) {
        return called_back(call, false);
    }
    if (has_started && pulse.idle_ms > request->silence_ms) {
        SCOPED(freep) char *host = http_url_host(request->url);
        exchange->has_timed_out = true;
        return error_set(call->err, ERROR_TRANSIENT, "%s did not answer for %s", host,
                         units_time(request->silence_ms).text);
    }
    return true;
}

/* Serves the exchange until the engine has ended it, or until this side fails. */
static bool attend(struct call *call)
{
    struct exchange *exchange = &call->exchange;
    for (bool has_moved = false;;) {
        uint32_t news = has_moved ? atomic_exchange(&exchange->news, 0) : exchange_await(exchange);
        if (news & NEWS_ENDED) {
            return true;
        }
        bool was_paused = atomic_exchange(&exchange->needs_resuming, false);
        has_moved = false;
        if (!feed(call, &has_moved) || !deliver(call, news & NEWS_PULSE, &has_moved)) {
            return false;
        }
        if (was_paused) {
            exchange->may_resume = true;
            engine_poke();
        }
        if (news & NEWS_PULSE && !take_pulse(call)) {
            return false;
        }
    }
}

static void abandon(struct exchange *exchange)
{
    exchange->is_abandoned = true;
    engine_poke();
    while (!(exchange_await(exchange) & NEWS_ENDED)) {
    }
}

static bool explain(const struct call *call, struct error *err)
{
    const struct exchange *exchange = &call->exchange;
    CURLcode code = exchange->code;
    SCOPED(freep) char *host = http_url_host(call->request->url);
    const char *detail = exchange->detail[0] ? exchange->detail : curl_easy_strerror(code);
    if (exchange->is_too_long) {
        return error_set(
            err, ERROR_INVALID,
            "the answer is longer than the limit of %s; check the endpoint, and any proxy",
            units_size((int64_t)call->request->limit).text);
    }
    if (exchange->distrust || code == CURLE_PEER_FAILED_VERIFICATION) {
        return error_set(err, ERROR_INVALID,
                         "cannot trust %s: %s; install ca-certificates, or set %s to the file of "
                         "the authority that signed its certificate",
                         host, exchange->distrust ?: detail,
                         call->request->not_aws ? "SSL_CERT_FILE" : "AWS_CA_BUNDLE");
    }
    if (code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL) {
        return error_set(err, ERROR_INVALID, "cannot speak HTTP to %s: %s", host, detail);
    }
    if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
        code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_SSL_CONNECT_ERROR) {
        return error_set(err, ERROR_TRANSIENT, "cannot reach %s: %s", host, detail);
    }
    return error_set(err, ERROR_TRANSIENT, "the connection to %s failed: %s", host, detail);
}

static bool conclude(struct call *call)
{
    CURLcode code = call->exchange.code;
    for (bool has_moved = true; TAKE_AND_SET(has_moved, false);) {
        if (!deliver(call, true, &has_moved)) {
            return false;
        }
    }
    if (code == CURLE_OK) {
        return !succeeded(call->response) || accept_answer(call);
    }
    /* A server may refuse, and hang up, while we are still sending. */
    return (code == CURLE_SEND_ERROR && call->response->status >= 300) || explain(call, call->err);
}

static bool perform(struct call *call)
{
    struct exchange *exchange = &call->exchange;
    exchange->request = call->request;
    exchange->active_at_ms = clock_now_ms();
    if (!feed(call, &(bool){false}) || !engine_submit(exchange, call->err)) {
        return false;
    }
    bool ok = attend(call);
    if (!ok) {
        abandon(exchange);
    }
    take_headers(call);
    call->response->body = TAKE_AND_SET(exchange->body, (struct buf){0});
    return ok && conclude(call);
}

bool http_send(struct http_client *client, const struct http_request *request,
               struct http_response *response, struct error *err)
{
    const struct strv *given = request->headers ?: &(struct strv){0};
    SCOPED(freep) struct curl_slist *headers = xcalloc(given->len + 1, sizeof(*headers));
    for (size_t i = 0; i < given->len; i++) {
        char *header = given->items[i];
        if (strpbrk(header, "\r\n")) {
            return error_set(err, ERROR_INVALID, "the value for the header %.*s has a line break",
                             (int)strcspn(header, ":"), header);
        }
        headers[i] = (struct curl_slist){header, &headers[i + 1]};
    }
    /* An empty header keeps curl from adding its own, which would cost a round trip. */
    headers[given->len].data = (char *)"Expect:";
    if (http_header(given, "expect")) {
        headers[given->len - 1].next = NULL;
    }
    for (bool is_repeat = false;; is_repeat = true) {
        struct call call = {
            {.ca_file = client->ca_file, .headers = headers, .needs_new_connection = is_repeat},
            request,
            response,
            .err = err};
        bool ok = perform(&call);
        bool met_dead_connection = call.exchange.code == CURLE_SEND_FAIL_REWIND;
        exchange_done(&call.exchange);
        if (!met_dead_connection || is_repeat || response->interrupted) {
            return ok;
        }
        http_response_done(response);
    }
}
