#include "host/serving/model_server.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "sys/unix_socket.h"

enum {
    DEFAULT_PORT = 8080,
    POLL_MS = 20,
    PING_MS = 2000,
    PARTING_MS = 25000, /* less than the job's grace */
    QUOTED_BYTES = 500,
};

bool model_server_start(struct model_server *server, char *const *argv, struct error *err)
{
    return proc_spawn(&(struct proc_options){.argv = argv}, &server->pid, err) ||
           error_wrap(err, "start the model's server");
}

bool model_server_check(struct model_server *server, int64_t wait_ms, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + wait_ms;
    while (server->pid && !proc_ended(server->pid, &server->status)) {
        if (clock_now_ms() >= deadline_ms) {
            return true;
        }
        clock_sleep_ms(POLL_MS);
    }
    server->pid = 0;
    SCOPED(freep) char *how = proc_status_text(server->status);
    return error_set(err, ERROR_SYSTEM, "the model's server %s%s",
                     server->status.signal ? "was " : "", how);
}

void model_server_done(struct model_server *server)
{
    struct error ended;
    if (server->pid && kill(server->pid, SIGTERM) == 0) {
        model_server_check(server, PARTING_MS, &ended);
    }
}

static int connect_to_port(void)
{
    int64_t port = DEFAULT_PORT;
    str_to_int(getenv("SAGEMAKER_BIND_TO_PORT") ?: "", 1, UINT16_MAX, &port);
    const struct sockaddr_in address = {
        AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, .sin_zero = {0}};
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0 ? TAKE_FD(fd) : -1;
}

bool model_server_connect(int *ret_socket, struct error *err)
{
    const char *path = getenv(MODEL_SERVER_SOCKET_VARIABLE);
    SCOPED(freep) char *folder = path ? path_dir(path) : NULL;
    *ret_socket = path ? unix_socket_connect(folder, path_base(path), 0) : connect_to_port();
    return *ret_socket >= 0 ||
           error_set(err, ERROR_SYSTEM, "the model's server is not listening%s",
                     path ? "" : " on its port, which is 8080 or SAGEMAKER_BIND_TO_PORT");
}

bool model_server_call(const struct model_server *server, struct model_call call,
                       struct http_response *response, struct error *err)
{
    int socket;
    call.is_given_up = server->is_stopped;
    return model_server_connect(&socket, err) && model_call_send(socket, &call, response, err);
}

bool model_server_refusal(const struct http_response *response, struct error *err)
{
    const char *body = buf_str(&response->body);
    SCOPED(freep) char *start = xstrndup(body, utf8_prefix(body, QUOTED_BYTES));
    for (char *c = start; (c = strpbrk(c, "\r\n"));) {
        *c = ' ';
    }
    return error_set(err, ERROR_INVALID, "the model answered %d%s%s", response->status,
                     *start ? ": " : "", str_trim(start));
}

bool model_server_await(struct model_server *server, int64_t timeout_ms, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    while (!*server->is_stopped) {
        const struct model_call ping = {"/ping", .limit = MIB,
                                        .timeout_ms = MAX(deadline_ms - clock_now_ms(), PING_MS)};
        SCOPED(http_response_done) struct http_response response = {0};
        if (model_server_call(server, ping, &response, err) &&
            (response.status == 200 || model_server_refusal(&response, err))) {
            return true;
        }
        if (clock_now_ms() >= deadline_ms) {
            return error_wrap(err, "no healthy answer to /ping in %s", units_time(timeout_ms).text);
        }
        /* Each refusal may cost the model a line in its log. */
        if (!model_server_check(server, response.status ? SECOND_MS : POLL_MS, err)) {
            return false;
        }
    }
    return error_set(err, ERROR_CANCELLED, "stopped");
}
