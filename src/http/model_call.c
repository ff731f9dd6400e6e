#include "http/model_call.h"

#include <curl/curl.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "http/engine.h"

DEFINE_FREEP(CURL, curl_easy_cleanup)
DEFINE_FREEP(struct curl_slist, curl_slist_free_all)

enum { BUFFER_BYTES = 256 << 10 };

struct transfer {
    const struct model_call *call;
    struct buf *answer;
    int socket;
};

static curl_socket_t give_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose, (void)address;
    struct transfer *transfer = arg;
    return TAKE_FD(transfer->socket);
}

static int say_connected(void *arg, curl_socket_t socket, curlsocktype purpose)
{
    (void)arg, (void)socket, (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static size_t collect(char *data, size_t size, size_t len, void *arg)
{
    (void)size;
    const struct transfer *transfer = arg;
    if (len > transfer->call->limit - transfer->answer->len) {
        return 0;
    }
    buf_add(transfer->answer, data, len);
    return len;
}

static int is_given_up(void *arg, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    const struct transfer *transfer = arg;
    return *transfer->call->is_given_up;
}

/* An empty value keeps libcurl from sending its own. */
static struct curl_slist *list_headers(const struct strv *given)
{
    struct curl_slist *list = mem_checked(curl_slist_append(NULL, "Connection: close"));
    list = mem_checked(curl_slist_append(list, "Expect:"));
    for (size_t i = 0; given && i < given->len; i++) {
        list = mem_checked(curl_slist_append(list, given->items[i]));
    }
    if (!given || !http_header(given, "content-type")) {
        list = mem_checked(curl_slist_append(list, "Content-Type:"));
    }
    return list;
}

static void configure(CURL *easy, struct transfer *transfer)
{
    const struct model_call *call = transfer->call;
    SCOPED(freep) char *url = xasprintf("http://127.0.0.1:8080%s", call->path);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)call->timeout_ms);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, give_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, say_connected);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, is_given_up);
    curl_easy_setopt(easy, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(easy, CURLOPT_NOPROGRESS, (long)!call->is_given_up);
    if (call->body) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body_len);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->body);
    }
    if (call->body_len > BUFFER_BYTES) {
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_BYTES);
        curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    }
}

static void read_head(CURL *easy, struct http_response *response)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    response->status = (int)status;
    for (struct curl_header *header = NULL;
         (header = curl_easy_nextheader(easy, CURLH_HEADER, -1, header));) {
        char *line = xasprintf("%s: %s", header->name, header->value);
        for (char *c = line; *c != ':'; c++) {
            *c = *c >= 'A' && *c <= 'Z' ? (char)(*c - 'A' + 'a') : *c;
        }
        strv_add_owned(&response->headers, line);
    }
}

bool model_call_send(int socket, const struct model_call *call, struct http_response *response,
                     struct error *err)
{
    struct transfer transfer = {call, &response->body, socket};
    engine_start_library();
    SCOPED(curl_slist_free_allp) struct curl_slist *headers = list_headers(call->headers);
    SCOPED(curl_easy_cleanupp) CURL *easy = mem_checked(curl_easy_init());
    configure(easy, &transfer);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    CURLcode code = curl_easy_perform(easy);
    fd_close(&transfer.socket);
    if (code == CURLE_OPERATION_TIMEDOUT) {
        return error_set(err, ERROR_TRANSIENT, "the model gave no answer within %s",
                         units_time(call->timeout_ms).text);
    }
    if (code == CURLE_WRITE_ERROR) {
        return error_set(err, ERROR_INVALID, "the model's answer is over the limit of %s",
                         units_size((int64_t)call->limit).text);
    }
    if (code != CURLE_OK) {
        return error_set(err, ERROR_SYSTEM, "the model's server broke off: %s",
                         curl_easy_strerror(code));
    }
    read_head(easy, response);
    return true;
}
