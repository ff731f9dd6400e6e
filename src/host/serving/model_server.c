#include "host/serving/model_server.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "net/port_relay.h"
#include "sys/unix_socket.h"

enum {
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

static const char *port(void)
{
    const char *given = getenv("SAGEMAKER_BIND_TO_PORT");
    return given && port_relay_address(given, &(struct sockaddr_in){0}) ? given : "8080";
}

bool model_server_open_door(const char *folder, const char *name, struct error *err)
{
    const char *socket = getenv(MODEL_SERVER_SOCKET_VARIABLE);
    if (socket) {
        SCOPED(freep) char *door = path_join(folder, name);
        return link(socket, door) == 0 || error_errno(err, errno, "create %s", door);
    }
    int listener;
    /* A container's user need not be ours. The folders above keep others out. */
    if (!unix_socket_listen(folder, name, 0666, &listener, err)) {
        return false;
    }
    port_relay_start(listener, port());
    return true;
}

bool model_server_call(const struct model_server *server, struct model_call call,
                       struct http_response *response, struct error *err)
{
    call.socket = getenv(MODEL_SERVER_SOCKET_VARIABLE);
    call.port = port();
    call.is_given_up = server->is_stopped;
    return model_call_send(&call, response, err);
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
        const struct model_call ping = {.path = "/ping",
                                        .limit = MIB,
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
