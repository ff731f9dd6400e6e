#include "host/sandbox/container_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/units.h"
#include "host/sandbox/container_loopback.h"
#include "net/port_relay.h"
#include "observe/stack/stack_service.h"
#include "sys/unix_socket.h"

#define SOCKET_NAME "link"
#define ARGS_MAX_BYTES (16 * MIB)

enum { FD_STDOUT, FD_STDERR, FD_ARGS, FD_REPORT, FD_STACKS, FD_COUNT };
enum { LISTENER_TIMEOUT_S = 120 };

void container_args_done(struct container_args *args)
{
    strv_done(&args->env);
    strv_done(&args->command);
    strv_done(&args->ports);
    strv_done(&args->mirrored);
}

static bool write_args(int fd, const struct container_args *args, struct error *err)
{
    SCOPED_JSON json_t *json =
        json_pack("{so si so sI so}", "Env", json_from_strings(args->env.items), "Serves",
                  args->serves, "Command", json_from_strings(args->command.items), "GraceMs",
                  (json_int_t)args->grace_ms, "Mirrored", json_from_strings(args->mirrored.items));
    json_object_set_new(json, "Ports", json_from_strings(args->ports.items));
    json_set_int(json, "Network", container_loopback_network());
    SCOPED(freep) char *text = json_compact(json);
    return fd_pwrite_all(fd, text, strlen(text), 0, err);
}

static bool read_args(int fd, struct container_args *args, int64_t *ret_network, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED_JSON json_t *json = NULL;
    if (!fd_read_all(fd, ARGS_MAX_BYTES, &text, err) ||
        !json_parse(buf_str(&text), text.len, &json, err)) {
        return false;
    }
    json_to_strings(json_object_get(json, "Env"), &args->env);
    json_to_strings(json_object_get(json, "Command"), &args->command);
    json_to_strings(json_object_get(json, "Mirrored"), &args->mirrored);
    json_to_strings(json_object_get(json, "Ports"), &args->ports);
    *ret_network = json_get_int(json, "Network", 0);
    args->serves = (enum container_serves)json_get_int(json, "Serves", 0);
    args->grace_ms = json_get_int(json, "GraceMs", 0);
    return true;
}

bool container_socket_listen(const char *kit, int *ret_listener, struct error *err)
{
    return unix_socket_listen(kit, SOCKET_NAME, 0666, ret_listener, err);
}

bool container_socket_listen_for_stacks(const char *folder, int *ret_listener, struct error *err)
{
    return unix_socket_listen(folder, STACK_SERVICE_SOCKET, 0600, ret_listener, err);
}

static void give_listeners(int link, const struct strv *ports, int64_t outside_network)
{
    int64_t network = container_loopback_network();
    bool is_apart = network && outside_network && network != outside_network;
    VEC_EACH(port, ports) {
        SCOPED(fd_close) int listener = is_apart ? container_loopback_listen(*port) : -1;
        unix_socket_send_fds(link, &listener, listener >= 0);
    }
}

static void take_listeners(int link, const struct strv *ports)
{
    const struct timeval timeout = {.tv_sec = LISTENER_TIMEOUT_S};
    setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    VEC_EACH(port, ports) {
        int listener;
        if (unix_socket_receive_fds(link, &listener, 1)) {
            port_relay_start(listener, *port);
        }
    }
}

/* So that another user can write to /dev/stdout, which opens the pipe anew. */
static void share_pipe(int fd)
{
    struct stat st;
    if (fstat(fd, &st) == 0 && S_ISFIFO(st.st_mode)) {
        fchmod(fd, 0622);
    }
}

bool container_socket_accept(int listener, int *ret_link, pid_t *ret_pid, struct error *err)
{
    SCOPED(fd_close) int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    if (link < 0 ||
        getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0) {
        return error_errno(err, errno, "talk to the container");
    }
    *ret_pid = peer.pid;
    *ret_link = TAKE_FD(link);
    return true;
}

bool container_socket_answer(int link, const struct container_args *args, struct error *err)
{
    SCOPED(fd_close) int file = memfd_create("arguments", MFD_CLOEXEC);
    if (file < 0) {
        return error_errno(err, errno, "create a file in memory");
    }
    if (!write_args(file, args, err)) {
        return false;
    }
    share_pipe(STDOUT_FILENO);
    share_pipe(STDERR_FILENO);
    if (!unix_socket_send_fds(
            link, (int[]){STDOUT_FILENO, STDERR_FILENO, file, args->report_fd, args->stacks_fd},
            FD_COUNT)) {
        return error_errno(err, errno, "talk to the container");
    }
    take_listeners(link, &args->ports);
    return true;
}

bool container_socket_call(struct container_args *args, int *ret_link, struct error *err)
{
    const struct sockaddr_un address = {AF_UNIX, PORTABLE_BINARY_DIR "/" SOCKET_NAME};
    SCOPED(fd_close) int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link < 0 || connect(link, (const struct sockaddr *)&address, sizeof(address)) < 0) {
        return error_errno(err, errno, "connect to %s", address.sun_path) ||
               error_hint(err, "the engine must run containers on this machine's own kernel");
    }
    int fds[FD_COUNT];
    if (!unix_socket_receive_fds(link, fds, FD_COUNT)) {
        return error_set(err, ERROR_CANCELLED, "the job ended before its container had started");
    }
    dup2(fds[FD_STDOUT], STDOUT_FILENO);
    dup2(fds[FD_STDERR], STDERR_FILENO);
    int64_t network = 0;
    bool ok = read_args(fds[FD_ARGS], args, &network, err);
    for (size_t i = 0; i < FD_REPORT; i++) {
        close(fds[i]);
    }
    args->report_fd = fds[FD_REPORT];
    args->stacks_fd = fds[FD_STACKS];
    if (ok) {
        give_listeners(link, &args->ports, network);
        *ret_link = TAKE_FD(link);
    }
    return ok;
}
