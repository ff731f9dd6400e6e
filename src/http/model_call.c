#include "http/model_call.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <sys/stat.h>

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
};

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
    SCOPED(freep) char *url = xasprintf("http://127.0.0.1:%s%s", call->port ?: "8080", call->path);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)call->timeout_ms);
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
            *c = (char)tolower((unsigned char)*c);
        }
        strv_add_owned(&response->headers, line);
    }
}

/* The model's own code can write where its socket is, and must not lead us to another. A descriptor
 * also has a name that is short enough for any socket. */
static int open_socket(const char *path)
{
    SCOPED(fd_close) int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat st;
    return fd >= 0 && fstat(fd, &st) == 0 && S_ISSOCK(st.st_mode) ? TAKE_FD(fd) : -1;
}

bool model_call_send(const struct model_call *call, struct http_response *response,
                     struct error *err)
{
    struct transfer transfer = {call, &response->body};
    SCOPED(fd_close) int socket = call->socket ? open_socket(call->socket) : -1;
    SCOPED(freep) char *name = call->socket ? xasprintf("/proc/self/fd/%d", socket) : NULL;
    engine_start_library();
    SCOPED(curl_slist_free_allp) struct curl_slist *headers = list_headers(call->headers);
    SCOPED(curl_easy_cleanupp) CURL *easy = mem_checked(curl_easy_init());
    configure(easy, &transfer);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, name);
    CURLcode code = curl_easy_perform(easy);
    if (code == CURLE_COULDNT_CONNECT) {
        return error_set(err, ERROR_NOT_FOUND, "the model's server is not listening%s%s",
                         call->socket ? "" : " on port ", call->socket ? "" : call->port);
    }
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
