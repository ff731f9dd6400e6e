/* line_faults: finds the faults that are told in single lines and in launchers' tables. Pure. */
#pragma once

#include "observe/failure/known_messages.h"

/* What earlier lines have said. All zeros to begin with. */
struct line_faults {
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

void line_faults_done(struct line_faults *notices);

struct line_fault {
    const char *text; /* without its indentation */
    const struct known_message *shape;
    const char *word; /* where the shape's word is in the text */
    struct origin origin;
    int64_t order;
};

enum line_fault_result { NOTICE_ORDINARY, NOTICE_NOISE, NOTICE_KEPT };

/* NOTICE_KEPT asks for the lines that follow. `ret_fault` is set if the line completes a fault. */
enum line_fault_result line_faults_read(struct line_faults *notices,
                                        const struct line_fault *notice, struct fault **ret_fault);

/* Tells of a line that has no shape. */
void line_faults_pass(struct line_faults *notices, const char *line);

/* Names the host of a rank that mpirun relays, if its command line has told. */
void line_faults_place(const struct line_faults *notices, struct origin *origin);

/* If pip is showing a build's output, marks the fault as part of it. */
void line_faults_claim(const struct line_faults *notices, struct fault *fault);
