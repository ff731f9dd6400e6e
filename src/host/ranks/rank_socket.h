/* ranks_link: the socket between a host's hub and the minder of each rank. The hub never writes to
 * it: it sends signals, and closes it when the minder may end. */
#pragma once

#include <signal.h>

#include "host/ranks/ranks.h"
#include "sys/proc.h"

enum { RANKS_PAYLOAD_BYTES = 32 * 1024 };

/* The hub's signal to end a rank that is in MPI_Finalize, as if it had exited with 0. */
#define RANKS_DISMISS SIGALRM

struct ranks_message {
    enum ranks_message_kind {
        RANKS_HELLO,      /* `number` is the rank */
        RANKS_OUTPUT,     /* `number` is 1 or 2, and the payload has the bytes */
        RANKS_FAILED,     /* with `status`, and then the same as RANKS_ENDED */
        RANKS_CUT,        /* the payload has whole struct file_id */
        RANKS_THREATENED, /* the launcher has signalled the stand-in */
        RANKS_EPILOGUE,   /* `number` is an enum epilogue_state */
        RANKS_ENDED,
    } kind;
    int number;
    struct proc_status status;
    int64_t wall_ms; /* when it ended */
    bool stopped;    /* it had been asked to end */
};

/* 0 in a stop, lest the launcher end the ranks that are still saving. */
static inline int ranks_code_for_launcher(const struct ranks_message *end)
{
    return end->stopped ? 0 : end->status.code;
}

struct ranks_packet {
    struct ranks_message message;
    char payload[RANKS_PAYLOAD_BYTES];
};

bool ranks_link_listen(int *ret_listener, struct error *err);

/* Fails for another user's process. */
bool ranks_link_accept(int listener, int *ret_link, pid_t *ret_minder);

/* To the nearest hub among this process's ancestors, so that no variable has to get through. */
bool ranks_link_call(int *ret_link, pid_t *ret_hub, struct error *err);

/* Blocks, and splits a long payload. If the hub has gone, nothing happens. */
void ranks_link_send(int link, const struct ranks_message *message, const void *payload,
                     size_t len);

/* False once the minder has gone. `ret_len` is the payload's. */
bool ranks_link_receive(int link, struct ranks_packet *ret_packet, size_t *ret_len);
