/* rank_socket: connects a host's launcher supervisor with the supervisor of each rank. The launcher
 * supervisor never writes to it: it sends signals, and closes it when the rank supervisor may
 * end. */
#pragma once

#include <signal.h>

#include "host/ranks/ranks.h"
#include "sys/proc.h"

enum { RANK_PAYLOAD_BYTES = 32 * 1024 };

/* The launcher supervisor's signal to end a rank that is in MPI_Finalize, as if it had exited with
 * 0. */
#define RANK_DISMISS SIGALRM

struct rank_message {
    enum rank_message_kind {
        RANK_HELLO,      /* `number` is the rank */
        RANK_OUTPUT,     /* `number` is 1 or 2, and the payload has the bytes */
        RANK_FAILED,     /* with `status`, and then the same as RANK_ENDED */
        RANK_CUT,        /* the payload has whole struct file_id */
        RANK_THREATENED, /* the launcher has signalled the stand-in */
        RANK_EXIT_HANG,  /* `number` is an enum mpi_exit_hang_state */
        RANK_ENDED,
    } kind;
    int number;
    struct proc_status status;
    int64_t wall_ms; /* when it ended */
    bool stopped;    /* it had been asked to end */
};

/* 0 in a stop, lest the launcher end the ranks that are still saving. */
static inline int ranks_code_for_launcher(const struct rank_message *end)
{
    return end->stopped ? 0 : end->status.code;
}

struct rank_packet {
    struct rank_message message;
    char payload[RANK_PAYLOAD_BYTES];
};

bool rank_socket_listen(int *ret_listener, struct error *err);

/* Fails for another user's process. */
bool rank_socket_accept(int listener, int *ret_link, pid_t *ret_rank_supervisor);

/* To the nearest launcher supervisor among this process's ancestors, so that no variable has to get
 * through. */
bool rank_socket_call(int *ret_link, pid_t *ret_launcher_supervisor, struct error *err);

/* Blocks, and splits a long payload. If the launcher supervisor has gone, nothing happens. */
void rank_socket_send(int link, const struct rank_message *message, const void *payload,
                      size_t len);

/* False once the rank supervisor has gone. `ret_len` is the payload's. */
bool rank_socket_receive(int link, struct rank_packet *ret_packet, size_t *ret_len);
