#include "http/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/tls.h"

enum {
    CURL_BYTES = 64 * 1024, /* allocated anew for each request, so a thread's heap keeps two */
    INBOX_BYTES = 256 * 1024,
    COPY_BYTES = 1024,
    PULSE_MS = 100,
    MAX_HEADERS = 512,
};

/* A curl handle and the connection that it keeps open. One thread has it at a time. */
struct line {
    CURL *easy;
    CURLM *multi;
    VEC(int) sockets;
    struct buf inbox; /* curl gives 16 KiB at a time, too little for a system call each */
};

struct http_client {
    struct tls_trust *trust;
    pthread_mutex_t lock; /* guards `idle` */
    VEC(struct line *) idle;
};

struct exchange {
    struct line *line;
    struct tls_trust *trust;
    const struct http_request *request;
    struct http_response *response;
    struct error *err;
    bool failed; /* `err` is set */
    bool accepted;
    int64_t read_offset;
    size_t collected; /* bytes that have gone into the inbox */
    struct http_pulse pulse;
    int64_t active_at_ms;
    char detail[CURL_ERROR_SIZE];
};

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

struct http_client *http_client_new(const char *ca_file)
{
    struct http_client *client = xmalloc(sizeof(*client));
    *client =
        (struct http_client){.trust = tls_trust_new(ca_file), .lock = PTHREAD_MUTEX_INITIALIZER};
    return client;
}

void http_client_free(struct http_client *client)
{
    if (!client) {
        return;
    }
    VEC_EACH(slot, &client->idle) {
        struct line *line = *slot;
        curl_easy_cleanup(line->easy);
        curl_multi_cleanup(line->multi);
        free(line->sockets.items);
        buf_done(&line->inbox);
        free(line);
    }
    free(client->idle.items);
    tls_trust_free(client->trust);
    free(client);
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

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct line *line = arg;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    if (fd >= 0) {
        VEC_PUSH(&line->sockets, fd);
    }
    return fd;
}

static int close_socket(void *arg, curl_socket_t fd)
{
    struct line *line = arg;
    VEC_EACH(known, &line->sockets) {
        if (*known == fd) {
            *known = line->sockets.items[--line->sockets.len];
        }
    }
    return close(fd);
}

static bool distrust(const struct exchange *exchange, const char *why)
{
    SCOPED(freep) char *host = http_url_host(exchange->request->url);
    return error_set(exchange->err, ERROR_INVALID,
                     "cannot trust %s: %s; install ca-certificates, or set %s to the file of the "
                     "authority that signed its certificate",
                     host, why, exchange->request->not_aws ? "SSL_CERT_FILE" : "AWS_CA_BUNDLE");
}

static CURLcode on_tls(CURL *easy, void *context, void *arg)
{
    (void)easy;
    struct exchange *exchange = arg;
    struct error why;
    if (tls_trust_apply(exchange->trust, context, &why)) {
        return CURLE_OK;
    }
    (void)distrust(exchange, why.text);
    exchange->failed = true;
    return CURLE_SSL_CACERT_BADFILE;
}

static bool succeeded(const struct http_response *response)
{
    return response->status / 100 == 2;
}

/* Notes how one of the request's callbacks went. The time that it took was no silence. */
static bool called_back(struct exchange *exchange, bool ok)
{
    exchange->active_at_ms = clock_now_ms();
    if (!ok) {
        exchange->failed = exchange->response->interrupted = true;
    }
    return ok;
}

static size_t on_read(char *data, size_t size, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    const struct http_request *request = exchange->request;
    int64_t offset = exchange->read_offset;
    size_t len = MIN(size * count, (size_t)(request->body_len - offset));
    if (len == 0) {
        return 0;
    }
    if (!request->read) {
        memcpy(data, request->body + offset, len);
    } else if (!called_back(exchange,
                            request->read(request->arg, data, len, offset, exchange->err))) {
        return CURL_READFUNC_ABORT;
    }
    exchange->read_offset += (int64_t)len;
    return len;
}

static int on_seek(void *arg, curl_off_t offset, int origin)
{
    struct exchange *exchange = arg;
    exchange->read_offset = 0;
    return offset == 0 && origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

static size_t on_header(char *data, size_t size, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    struct http_response *response = exchange->response;
    size_t len = size * count;
    SCOPED(freep) char *copy = xstrndup(data, len);
    char *header = str_trim(copy);
    if (str_starts(header, "HTTP/")) {
        long status = 0;
        curl_easy_getinfo(exchange->line->easy, CURLINFO_RESPONSE_CODE, &status);
        response->status = (int)status;
        strv_done(&response->headers);
    } else if (strchr(header, ':') && response->headers.len < MAX_HEADERS) {
        for (char *c = header; *c != ':'; c++) {
            *c = (char)tolower((unsigned char)*c);
        }
        strv_add(&response->headers, header);
    }
    return len;
}

/* Hands what has arrived of a 2xx answer to the request's callbacks. */
static bool deliver(struct exchange *exchange)
{
    const struct http_request *request = exchange->request;
    struct buf *inbox = &exchange->line->inbox;
    if (!exchange->accepted && request->accept &&
        !called_back(exchange, request->accept(request->arg, exchange->response, exchange->err))) {
        return false;
    }
    exchange->accepted = true;
    if (inbox->len == 0) {
        return true;
    }
    bool ok = request->write(request->arg, inbox->data, inbox->len, exchange->err);
    buf_set_len(inbox, 0);
    return called_back(exchange, ok);
}

/* Delivers at round offsets, which lets the kernel give a file its memory in large pieces.
 * The copies are short because glibc makes a long one with an instruction that is 20 times slower
 * on AMD's Zen 3 if the buffers start at nearly the same place in a page, as these do. */
static bool collect(struct exchange *exchange, const char *data, size_t len)
{
    for (size_t step = 0; len > 0; data += step, len -= step) {
        step = MIN(len, COPY_BYTES - exchange->collected % COPY_BYTES);
        buf_add(&exchange->line->inbox, data, step);
        exchange->collected += step;
        if (exchange->collected % INBOX_BYTES == 0 && !deliver(exchange)) {
            return false;
        }
    }
    return true;
}

static size_t on_write(char *data, size_t size, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    const struct http_request *request = exchange->request;
    struct http_response *response = exchange->response;
    size_t len = size * count;
    if (succeeded(response)) {
        exchange->pulse.received += (int64_t)len;
        exchange->active_at_ms = clock_now_ms();
    }
    if (succeeded(response) && request->write) {
        return collect(exchange, data, len) ? len : 0;
    }
    if (response->body.len + len <= request->limit) {
        buf_add(&response->body, data, len);
    } else {
        (void)error_set(
            exchange->err, ERROR_INVALID,
            "the answer is longer than the limit of %s; check the endpoint, and any proxy",
            units_size((int64_t)request->limit).text);
        exchange->failed = true;
        return 0;
    }
    return len;
}

/* What curl has sent, less what still waits in the kernel: on a slow link that is minutes' worth,
 * and to a frozen server it never leaves. */
static int64_t delivered_bytes(const struct line *line)
{
    curl_off_t bytes = 0;
    curl_easy_getinfo(line->easy, CURLINFO_SIZE_UPLOAD_T, &bytes);
    VEC_EACH(fd, &line->sockets) {
        int waiting = 0;
        if (ioctl(*fd, SIOCOUTQ, &waiting) == 0) {
            bytes -= waiting;
        }
    }
    return bytes;
}

static bool take_pulse(struct exchange *exchange)
{
    const struct http_request *request = exchange->request;
    struct http_pulse *pulse = &exchange->pulse;
    if (exchange->line->inbox.len > 0 && !deliver(exchange)) {
        return false;
    }
    int64_t delivered = delivered_bytes(exchange->line);
    if (delivered > pulse->delivered) {
        pulse->delivered = delivered;
        exchange->active_at_ms = clock_now_ms();
    }
    pulse->idle_ms = clock_now_ms() - exchange->active_at_ms;
    if (request->watch && !request->watch(request->arg, pulse, exchange->err)) {
        return called_back(exchange, false);
    }
    if (pulse->idle_ms > request->silence_ms) {
        SCOPED(freep) char *host = http_url_host(request->url);
        exchange->failed = true;
        return error_set(exchange->err, ERROR_TRANSIENT, "%s did not answer for %s", host,
                         units_time(request->silence_ms).text);
    }
    return true;
}

/* curl makes a socket pair for each multi handle, and older releases let it pass to our children.
 * It does not say which, but a socket whose other end is this process is no child's business. */
static void close_pairs_on_exec(void)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored;
    (void)fs_list("/proc/self/fd", &names, &ignored);
    VEC_EACH(name, &names) {
        struct ucred peer;
        int64_t fd;
        if (str_to_int(*name, STDERR_FILENO + 1, INT32_MAX, &fd) && fcntl((int)fd, F_GETFD) == 0 &&
            getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
            peer.pid == getpid()) {
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
        }
    }
}

static struct line *line_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    struct line *line = xcalloc(1, sizeof(*line));
    line->multi = mem_checked(curl_multi_init());
    curl_multi_setopt(line->multi, CURLMOPT_MAXCONNECTS, 1L);
    close_pairs_on_exec();

    CURL *easy = line->easy = mem_checked(curl_easy_init());
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "spotter/" SPOTTER_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* do not wait for an abandoned name lookup */
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)CURL_BYTES);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)CURL_BYTES);
    /* curl trusts nobody by itself: on_tls says whom, for a proxy too. */
    curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, NULL);
    curl_easy_setopt(easy, CURLOPT_PROXY_CAPATH, NULL);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_tls);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, line);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, line);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_seek);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_write);
    return line;
}

static struct line *line_take(struct http_client *client)
{
    pthread_mutex_lock(&client->lock);
    struct line *line = client->idle.len > 0 ? client->idle.items[--client->idle.len] : NULL;
    pthread_mutex_unlock(&client->lock);
    return line ?: line_new();
}

static void line_return(struct http_client *client, struct line *line)
{
    curl_easy_setopt(line->easy, CURLOPT_HTTPHEADER, NULL);
    curl_easy_setopt(line->easy, CURLOPT_ERRORBUFFER, NULL);
    buf_set_len(&line->inbox, 0);
    pthread_mutex_lock(&client->lock);
    VEC_PUSH(&client->idle, line);
    pthread_mutex_unlock(&client->lock);
}

/* NULL leaves the choice to curl, which reads all the usual variables but HTTP_PROXY. */
static const char *proxy_for(const struct http_request *request)
{
    if (request->direct) {
        return "";
    }
    return str_starts(request->url, "http:") && !getenv("http_proxy") ? getenv("HTTP_PROXY") : NULL;
}

static void configure(struct exchange *exchange, struct curl_slist *headers)
{
    const struct http_request *request = exchange->request;
    CURL *easy = exchange->line->easy;
    curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
    if (str_eq(request->method, "HEAD")) {
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    } else if (str_eq(request->method, "PUT") || str_eq(request->method, "POST")) {
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_len);
    }
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    /* If a kept connection dies, curl sends the request again and tells nobody. A POST without a
     * body begins something, such as an upload, and its caller must know if that was done twice. */
    bool begins = str_eq(request->method, "POST") && request->body_len == 0;
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)begins);
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_PROXY, proxy_for(request));
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->detail);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, exchange);
    curl_easy_setopt(easy, CURLOPT_READDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
}

/* curl_easy_perform, but with our own beat. */
static CURLcode perform(struct exchange *exchange)
{
    struct line *line = exchange->line;
    int64_t pulse_at_ms = clock_now_ms() + PULSE_MS;
    int running = 0;
    curl_multi_add_handle(line->multi, line->easy);
    while (curl_multi_perform(line->multi, &running) == CURLM_OK && running) {
        if (clock_now_ms() >= pulse_at_ms) {
            if (!take_pulse(exchange)) {
                break;
            }
            pulse_at_ms = clock_now_ms() + PULSE_MS;
        }
        curl_multi_poll(line->multi, NULL, 0, PULSE_MS, NULL);
    }
    int left;
    const CURLMsg *message = curl_multi_info_read(line->multi, &left);
    CURLcode code = message ? message->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(line->multi, line->easy);
    return code;
}

static bool explain(const struct exchange *exchange, CURLcode code, struct error *err)
{
    SCOPED(freep) char *host = http_url_host(exchange->request->url);
    const char *detail = exchange->detail[0] ? exchange->detail : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
        return distrust(exchange, detail);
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

static bool conclude(struct exchange *exchange, CURLcode code)
{
    bool pending = code == CURLE_OK || exchange->line->inbox.len > 0;
    if (exchange->failed || (pending && succeeded(exchange->response) && !deliver(exchange))) {
        return false;
    }
    /* A server may refuse, and hang up, while we are still sending. */
    if (code == CURLE_OK || (code == CURLE_SEND_ERROR && exchange->response->status >= 300)) {
        return true;
    }
    return explain(exchange, code, exchange->err);
}

DEFINE_FREEP(struct curl_slist, curl_slist_free_all)

bool http_send(struct http_client *client, const struct http_request *request,
               struct http_response *response, struct error *err)
{
    const struct strv *given = request->headers ?: &(struct strv){0};
    SCOPED(curl_slist_free_allp) struct curl_slist *headers = NULL;
    VEC_EACH(header, given) {
        if (strpbrk(*header, "\r\n")) {
            return error_set(err, ERROR_INVALID, "the value for the header %.*s has a line break",
                             (int)strcspn(*header, ":"), *header);
        }
        headers = mem_checked(curl_slist_append(headers, *header));
    }
    if (!http_header(given, "expect")) {
        headers = mem_checked(curl_slist_append(headers, "Expect:")); /* saves a round trip */
    }
    struct exchange exchange = {
        .line = line_take(client),
        .trust = client->trust,
        .request = request,
        .response = response,
        .err = err,
        .active_at_ms = clock_now_ms(),
    };
    configure(&exchange, headers);
    bool ok = conclude(&exchange, perform(&exchange));
    line_return(client, exchange.line);
    return ok;
}
