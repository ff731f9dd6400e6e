/* All but exchange_await and exchange_done runs on the engine's thread, and must never block. */
#include "http/exchange.h"

#include <linux/futex.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"

enum {
    ROOMY_BYTES = 120 << 10, /* curl allocates it for each request, and malloc would map more */
    CROWDED_BYTES = 16 << 10,
    MAX_HEADER_BYTES = 256 << 10,
};

void exchange_done(struct exchange *exchange)
{
    ring_done(&exchange->outgoing);
    ring_done(&exchange->incoming);
    buf_done(&exchange->header_lines);
    buf_done(&exchange->body);
    free(exchange->distrust);
}

/* Unlike a condition variable, a futex may be woken after its waiter has freed it. */
void exchange_tell(struct exchange *exchange, uint32_t news)
{
    _Atomic uint32_t *word = &exchange->news;
    if (atomic_fetch_or(word, news) == 0) {
        syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    }
}

uint32_t exchange_await(struct exchange *exchange)
{
    uint32_t news;
    while ((news = atomic_exchange(&exchange->news, 0)) == 0) {
        syscall(SYS_futex, &exchange->news, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
    }
    return news;
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)arg, (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static CURLcode on_tls(CURL *easy, void *context, void *arg)
{
    (void)easy;
    struct exchange *exchange = arg;
    struct error why;
    if (tls_trust_apply(exchange->trust, context, &why)) {
        return CURLE_OK;
    }
    str_assign(&exchange->distrust, why.text);
    return CURLE_SSL_CACERT_BADFILE;
}

static void wait_for_caller(struct exchange *exchange)
{
    exchange->claim.is_paused = true;
    exchange->needs_resuming = true;
    exchange_tell(exchange, NEWS_RING);
}

static size_t on_read(char *data, size_t size, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    const struct http_request *request = exchange->request;
    struct ring *ring = &exchange->outgoing;
    int64_t offset = request->read ? ring->taken : exchange->body_offset;
    int64_t end = request->read ? ring->put : request->body_len;
    size_t len = MIN(size * count, (size_t)(end - offset));
    if (offset == request->body_len) {
        return 0;
    }
    if (len == 0) {
        wait_for_caller(exchange);
        return CURL_READFUNC_PAUSE;
    }
    if (!request->read) {
        memcpy(data, request->body + offset, len);
        exchange->body_offset += (int64_t)len;
    } else if (ring_take(ring, data, len) && end < request->body_len) {
        exchange_tell(exchange, NEWS_RING);
    }
    return len;
}

/* curl starts again if a kept connection proves to be dead. If the ring no longer has the first
 * bytes, this fails, and the caller makes a new exchange. */
static int on_seek(void *arg, curl_off_t offset, int origin)
{
    struct exchange *exchange = arg;
    struct ring *ring = &exchange->outgoing;
    if (offset != 0 || origin != SEEK_SET ||
        (ring->taken > 0 && (int64_t)ring->capacity < exchange->request->body_len)) {
        return CURL_SEEKFUNC_FAIL;
    }
    exchange->body_offset = 0;
    ring->taken = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t on_header(char *data, size_t size, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    size_t len = size * count;
    if (exchange->has_body) {
        return len; /* a trailer, which comes when the caller may be reading the headers */
    }
    if (len > 5 && memcmp(data, "HTTP/", 5) == 0) {
        long status = 0;
        curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &status);
        exchange->status = (int)status;
        buf_set_len(&exchange->header_lines, 0);
    } else if (exchange->header_lines.len + len <= MAX_HEADER_BYTES) {
        buf_add(&exchange->header_lines, data, len);
    }
    return len;
}

/* Only now is it known what the request costs. */
static void begin_body(struct exchange *exchange)
{
    curl_off_t len = -1;
    curl_easy_getinfo(exchange->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &len);
    ring_init(&exchange->incoming, len > 0 ? len : -1);
    exchange->claim.units = budget_units(len > 0 ? len : INT64_MAX);
}

static size_t on_write(char *data, size_t size, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    const struct http_request *request = exchange->request;
    struct ring *ring = &exchange->incoming;
    size_t len = size * count;
    bool has_succeeded = exchange->status / 100 == 2;
    exchange->has_body = true;
    if (has_succeeded && request->write) {
        if (!ring->data) {
            begin_body(exchange);
        }
        if (ring_room(ring) < len) {
            wait_for_caller(exchange);
            return CURL_WRITEFUNC_PAUSE;
        }
        /* A body that fits in one step is announced by the end of the exchange. */
        if (ring_put(ring, data, len) && ring->step < ring->capacity) {
            exchange_tell(exchange, NEWS_RING);
        }
    } else if (exchange->body.len + len <= request->limit) {
        buf_add(&exchange->body, data, len);
    } else {
        exchange->is_too_long = true;
        return 0;
    }
    if (has_succeeded) {
        exchange->received += (int64_t)len;
        exchange->claim.is_silent = false;
        exchange->active_at_ms = clock_now_ms();
    }
    return len;
}

CURL *exchange_easy_new(void)
{
    CURL *easy = mem_checked(curl_easy_init());
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "spotter/" SPOTTER_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* do not wait for an abandoned name lookup */
    /* S3 spreads connections over its servers by giving each lookup other addresses. */
    curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    /* curl trusts nobody by itself: on_tls says whom, for a proxy too. */
    curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, NULL);
    curl_easy_setopt(easy, CURLOPT_PROXY_CAPATH, NULL);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_tls);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_seek);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_write);
    return easy;
}

/* NULL leaves the choice to curl, which reads all the usual variables but HTTP_PROXY. */
static const char *proxy_for(const struct http_request *request)
{
    if (request->direct) {
        return "";
    }
    return str_starts(request->url, "http:") && !getenv("http_proxy") ? getenv("HTTP_PROXY") : NULL;
}

void exchange_configure(struct exchange *exchange, bool is_crowded)
{
    const struct http_request *request = exchange->request;
    CURL *easy = exchange->easy;
    bool is_upload = str_eq(request->method, "PUT") || str_eq(request->method, "POST");
    curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
    if (str_eq(request->method, "HEAD")) {
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    } else if (is_upload) {
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_len);
    }
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    long buffer_bytes = is_crowded ? CROWDED_BYTES : ROOMY_BYTES;
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, is_upload ? CROWDED_BYTES : buffer_bytes);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, MIN(buffer_bytes, request->body_len));
    /* If a kept connection dies, curl sends the request again and tells nobody. A POST without a
     * body begins something, such as an upload, and its caller must know if that was done twice. */
    bool begins = str_eq(request->method, "POST") && request->body_len == 0;
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)(begins || exchange->needs_new_connection));
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, (long)begins);
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_PROXY, proxy_for(request));
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->detail);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, exchange);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, exchange);
    curl_easy_setopt(easy, CURLOPT_READDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
}

/* That is what curl has sent, less what still waits in the kernel: on a slow link that is minutes'
 * worth, and to a frozen server it never leaves. */
void exchange_measure(struct exchange *exchange, int64_t now_ms)
{
    curl_off_t sent = 0;
    int waiting = 0;
    curl_easy_getinfo(exchange->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
    if (sent > exchange->delivered && ioctl(exchange->socket, SIOCOUTQ, &waiting) == 0 &&
        sent - waiting > exchange->delivered) {
        exchange->delivered = sent - waiting;
        exchange->active_at_ms = now_ms;
    }
}
