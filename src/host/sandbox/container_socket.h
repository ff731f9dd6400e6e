/* container_socket: connects a container's proxy, outside, with its first process.
 *
 * The proxy sends its stdout and stderr, so that the job's output bypasses the engine, and its
 * channel to the agent (script_report.h), and the socket on which the agent asks for stacks. It
 * also sends the arguments, so that no secret is on a command line or in the engine's records. One
 * byte then comes out for each of the `ports`, with a listening socket if the container needs it
 * relayed (container_loopback.h). After that, each byte that goes in is the number of a signal.
 * One byte comes out, the exit code, once the first process has reported to the agent. Either side
 * learns of the other's death from the socket's end. */
#pragma once

#include <sys/types.h>

#include "host/handoff/portable_binary.h"
#include "host/sandbox/container_command.h"

/* As the container sees them. */
#define CONTAINER_ATTEMPT "/.spotter/attempt" /* only in the one that reclaims files */

struct container_args {
    struct strv env; /* added to the image's */
    enum container_serves serves;
    struct strv command;
    int64_t grace_ms;
    int report_fd;
    int stacks_fd;        /* listens (stack_service.h) */
    struct strv ports;    /* of the machine's loopback, which the job must be able to reach */
    struct strv mirrored; /* folders that are read from outside while the job runs */
};

void container_args_done(struct container_args *args);

bool container_socket_listen(const char *kit, int *ret_listener, struct error *err);

/* Makes the socket for `stacks_fd`, in a folder that the container does not see. */
bool container_socket_listen_for_stacks(const char *folder, int *ret_listener, struct error *err);

/* Takes the first process's call. `ret_pid` is as the host counts. */
bool container_socket_accept(int listener, int *ret_link, pid_t *ret_pid, struct error *err);

/* Gives that process its arguments, for which it waits. */
bool container_socket_answer(int link, const struct container_args *args, struct error *err);

/* From inside. Replaces this process's stdout and stderr. `args` starts as all zeros. */
bool container_socket_call(struct container_args *args, int *ret_link, struct error *err);
