#include "server/listener.h"

#include <ctype.h>
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/http.h"
#include "server/router.h"

enum {
    MAX_CONNECTIONS = 512,
    IDLE_SECONDS = 60,
    CONNECTION_BYTES = 64 * 1024, /* holds the headers, and then each piece of the body */
    BACKLOG = 1024,
};

/* A refused body is read and dropped, since a client that is cut off sees no reply. */
#define DISCARD_MAX_BYTES (64 * MIB)

struct listener {
    int fd;
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    struct MHD_Daemon *daemon;
    struct slow_clients patience;
};

/* A connection's current one. The connection owns it, because the library drops some malformed
 * requests without saying that they have ended. */
struct request {
    struct router *router;
    int64_t discarded;
    struct slow_clients_client *client;
};

DEFINE_FREEP(struct addrinfo, freeaddrinfo)

static bool bind_to(struct listener *listener, const struct addrinfo *address)
{
    struct sockaddr_storage bound;
    socklen_t len = sizeof(bound);
    listener->fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return listener->fd >= 0 &&
           setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(listener->fd, address->ai_addr, address->ai_addrlen) == 0 &&
           listen(listener->fd, BACKLOG) == 0 &&
           getsockname(listener->fd, (struct sockaddr *)&bound, &len) == 0 &&
           getnameinfo((struct sockaddr *)&bound, len, listener->host, sizeof(listener->host),
                       listener->port, sizeof(listener->port),
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0;
}

bool listener_open(const char *address, struct listener **ret_listener, struct error *err)
{
    const char *colon = strrchr(address, ':');
    int64_t port;
    if (!colon || colon == address || !str_to_int(colon + 1, 0, UINT16_MAX, &port)) {
        return error_set(err, ERROR_INVALID, "cannot listen on '%s'; write it like 127.0.0.1:8470",
                         address);
    }
    size_t bracket = address[0] == '[' && colon[-1] == ']';
    SCOPED(freep) char *host = xstrndup(address + bracket, (size_t)(colon - address) - 2 * bracket);
    struct addrinfo *found;
    int code = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0) {
        return error_set(err, ERROR_INVALID, "cannot listen on %s: %s", address,
                         gai_strerror(code));
    }
    SCOPED(freeaddrinfop) struct addrinfo *addresses = found;
    SCOPED(listener_freep) struct listener *listener = xcalloc(1, sizeof(*listener));
    slow_clients_init(&listener->patience);
    if (!bind_to(listener, addresses)) {
        error_errno(err, errno, "cannot listen on %s", address);
        return error_hint(err, "name another address with --listen");
    }
    *ret_listener = TAKE(listener);
    return true;
}

char *listener_url(const struct listener *listener)
{
    const char *host = str_eq(listener->host, "0.0.0.0") ? "127.0.0.1"
                       : str_eq(listener->host, "::")    ? "::1"
                                                         : listener->host;
    return xasprintf(strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, listener->port);
}

bool listener_is_loopback(const struct listener *listener)
{
    return str_starts(listener->host, "127.") || str_eq(listener->host, "::1");
}

static void request_done(struct request *request)
{
    if (request && request->router) {
        router_free(request->router);
        *request = (struct request){.client = request->client};
        slow_clients_renew(request->client);
    }
}

/* The library closes the socket only after it has told of the end. */
static void on_connection(void *arg, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    struct listener *listener = arg;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        struct request *request = *state = xcalloc(1, sizeof(*request));
        request->client = slow_clients_add(&listener->patience, fd);
    } else if (*state) {
        struct request *request = TAKE(*state);
        request_done(request);
        slow_clients_remove(&listener->patience, request->client);
        free(request);
    }
}

/* The one place where the library shows the target before it has decoded it. */
static void *on_target(void *config, const char *target, struct MHD_Connection *connection)
{
    struct request *request =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    request_done(request);
    request->router = router_new(config, target ?: "");
    slow_clients_renew(request->client);
    return request;
}

static void on_completed(void *unused, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how)
{
    (void)unused;
    (void)connection;
    (void)how;
    request_done(TAKE(*state));
}

static enum MHD_Result add_header(void *headers, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    (void)kind;
    char *line = xasprintf("%s: %s", name, value ?: "");
    for (char *c = line; *c != ':'; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    strv_add_owned(headers, line);
    return MHD_YES;
}

static bool call_service(struct request *request, bool (*call)(struct exchange *exchange))
{
    slow_clients_set_serving(request->client, true);
    bool result = call(&request->router->exchange);
    slow_clients_set_serving(request->client, false);
    return result;
}

static ssize_t read_late_body(void *arg, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct request *request = arg;
    struct reply *reply = &request->router->exchange.reply;
    if (reply->await && !call_service(request, reply->await)) {
        *out = ' ';
        return 1;
    }
    reply->await = NULL;
    size_t len = MIN(room, reply->body.len);
    memcpy(out, buf_str(&reply->body), len);
    buf_consume(&reply->body, len);
    return len > 0 ? (ssize_t)len : MHD_CONTENT_READER_END_OF_STREAM;
}

static ssize_t read_long_body(void *arg, uint64_t position, char *out, size_t room)
{
    struct request *request = arg;
    struct reply *reply = &request->router->exchange.reply;
    size_t sent = (size_t)(position - (uint64_t)reply->offset); /* of the piece in `body` */
    if (sent == reply->body.len) {
        reply->offset += (int64_t)TAKE_AND_SET(sent, 0);
        buf_set_len(&reply->body, 0);
        if (!call_service(request, reply->refill)) {
            return MHD_CONTENT_READER_END_WITH_ERROR;
        }
    }
    size_t len = MIN(room, reply->body.len - sent);
    memcpy(out, buf_str(&reply->body) + sent, len);
    return len > 0 ? (ssize_t)len : MHD_CONTENT_READER_END_OF_STREAM;
}

static struct MHD_Response *make_response(struct request *request)
{
    const struct reply *reply = &request->router->exchange.reply;
    if (reply->refill) {
        uint64_t len = reply->len < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)reply->len;
        return MHD_create_response_from_callback(len, CONNECTION_BYTES, read_long_body, request,
                                                 NULL);
    }
    if (reply->await) {
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, KIB, read_late_body, request,
                                                 NULL);
    }
    return reply->fd >= 0 ? MHD_create_response_from_fd_at_offset64((uint64_t)reply->len, reply->fd,
                                                                    (uint64_t)reply->offset)
                          : MHD_create_response_from_buffer(reply->body.len, reply->body.data,
                                                            MHD_RESPMEM_MUST_COPY);
}

static enum MHD_Result send_reply(struct MHD_Connection *connection, struct request *request)
{
    struct reply *reply = &request->router->exchange.reply;
    struct MHD_Response *response = make_response(request);
    if (!response) {
        return MHD_NO;
    }
    reply->fd = -1;
    VEC_EACH(header, &reply->headers) {
        size_t len = strcspn(*header, ":");
        SCOPED(freep) char *name = xstrndup(*header, len);
        const char *value = str_after(*header + len, ": ");
        /* The library refuses an empty value, and to a client a space is the same. */
        MHD_add_response_header(response, name, str_empty(value) ? " " : value);
    }
    enum MHD_Result result = MHD_queue_response(connection, (unsigned)reply->status, response);
    MHD_destroy_response(response);
    return result;
}

/* Called once for the headers, once for each piece of the body, and once more at its end. */
static enum MHD_Result serve(struct request *request, struct MHD_Connection *connection,
                             const char *method, const char *data, size_t *len)
{
    struct exchange *exchange = &request->router->exchange;
    if (!exchange->method) {
        exchange->method = method;
        MHD_get_connection_values(connection, MHD_HEADER_KIND, add_header, &exchange->headers);
        router_begin(request->router);
        bool spared = exchange->reply.status && http_header(&exchange->headers, "expect");
        return spared ? send_reply(connection, request) : MHD_YES;
    }
    if (*len > 0) {
        request->discarded += exchange->reply.status ? (int64_t)*len : 0;
        router_receive(request->router, data, TAKE_AND_SET(*len, 0));
        return request->discarded <= DISCARD_MAX_BYTES ? MHD_YES : MHD_NO;
    }
    router_answer(request->router);
    return send_reply(connection, request);
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *len, void **state)
{
    (void)unused;
    (void)path;
    (void)version;
    struct request *request = *state;
    slow_clients_set_serving(request->client, true);
    enum MHD_Result result = serve(request, connection, method, data, len);
    slow_clients_set_serving(request->client, false);
    return result;
}

bool listener_start(struct listener *listener, const struct server_config *config,
                    struct error *err)
{
    // clang-format off
    listener->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_POLL |
            MHD_USE_ITC,
        0, NULL, NULL, on_request, NULL,
        MHD_OPTION_LISTEN_SOCKET, listener->fd,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, listener,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, config,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_END);
    // clang-format on
    if (!listener->daemon) {
        return error_errno(err, errno, "start the HTTP server");
    }
    listener->fd = -1;
    return true;
}

void listener_tick(struct listener *listener)
{
    slow_clients_tick(&listener->patience);
}

void listener_free(struct listener *listener)
{
    if (!listener) {
        return;
    }
    if (listener->daemon) {
        MHD_stop_daemon(listener->daemon);
    }
    slow_clients_done(&listener->patience);
    fd_close(&listener->fd);
    free(listener);
}
