/* notices: the faults that are told in single lines and in launchers' tables. Pure. */
#pragma once

#include "observe/failure/known_messages.h"

/* What earlier lines have said. All zeros to begin with. */
struct notices {
    bool has_rank; /* a table has named `rank`, and its status is to come */
    int rank;
    bool relayed;
    bool in_root_cause;
    bool forced_kill; /* torchrun has sent SIGKILL itself */
    int64_t table_order;
    bool has_finisher; /* `finisher` is the first rank to have ended well, and by itself */
    int finisher;
    char *mpi_hosts; /* as in "algo-1:8,algo-2:8" */
    struct buf usage;
    char *package; /* the last that pip named */
    bool building;
    char *network_error;
};

void notices_done(struct notices *notices);

struct notice {
    const char *text; /* without its indentation */
    const struct shape *shape;
    const char *word; /* where the shape's word is in the text */
    struct origin origin;
    int64_t order;
};

enum notice_result { NOTICE_ORDINARY, NOTICE_NOISE, NOTICE_KEPT };

/* NOTICE_KEPT asks for the lines that follow. `ret_fault` is set if the line completes a fault. */
enum notice_result notices_read(struct notices *notices, const struct notice *notice,
                                struct fault **ret_fault);

/* Tells of a line that has no shape. */
void notices_pass(struct notices *notices, const char *line);

/* Names the host of a rank that mpirun relays, if its command line has told. */
void notices_place(const struct notices *notices, struct origin *origin);

/* If pip is showing a build's output, marks the fault as part of it. */
void notices_claim(const struct notices *notices, struct fault *fault);
