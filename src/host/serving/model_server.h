/* model_server: starts the process that answers /ping and /invocations, and calls it. */
#pragma once

#include <stdatomic.h>

#include "http/model_call.h"
#include "sys/proc.h"

/* If the stand-in is the server, this variable names the socket on which it listens. Any other
 * listens on a port of the loopback, in a network of its own. */
#define MODEL_SERVER_SOCKET_VARIABLE "SPOTTER_MODEL_SOCKET"

struct model_server {
    pid_t pid; /* 0 once it has ended */
    struct proc_status status;
    const atomic_bool *is_stopped; /* the job is, so no call is worth waiting for */
};

bool model_server_start(struct model_server *server, char *const *argv, struct error *err);

/* Until /ping says that all is well. A stop gives ERROR_CANCELLED. */
bool model_server_await(struct model_server *server, int64_t timeout_ms, struct error *err);

/* Fails, saying how, if the process has ended or does so within `wait_ms`. One thread calls it. */
bool model_server_check(struct model_server *server, int64_t wait_ms, struct error *err);

/* Asks it to end, and waits. The job's runner kills it if that takes too long. */
void model_server_done(struct model_server *server);

/* Makes a socket of that name in `folder`, which leads to the server until this process ends. */
bool model_server_open_door(const char *folder, const char *name, struct error *err);

/* Any thread may call this. */
bool model_server_call(const struct model_server *server, struct model_call call,
                       struct http_response *response, struct error *err);

/* The status and the start of the body, on one line, as the error of a call. */
bool model_server_refusal(const struct http_response *response, struct error *err);
