/* ranks: runs a launcher so that, to `train`, it and its ranks on this host act as one script.
 *
 *     train - _launch - torchrun, mpirun or orted - _rank - _minder - the script
 *
 * Launchers kill their ranks within seconds of a signal or of one rank's end, and misreport who
 * failed. So all they get to see is `_rank`, a stand-in. `_minder`, in a session of its own,
 * supervises the real rank and answers to `_launch`, the launcher supervisor, which merges the
 * ranks' output and decides by launch/rank_group.h. The launcher is never signalled while a rank
 * needs it. */
#pragma once

#include <stdint.h>

#include "base/strv.h"

/* Every rank has its number in this. */
#define RANKS_VARIABLE "SPOTTER_RANK"

struct rank_args {
    char *host;
    int64_t grace_ms;
    bool serves_others; /* as in launch/launch.h */
    struct strv launcher;
    struct strv rank; /* the whole command */
};

/* As the launcher supervisor's arguments, from "_launch" on. */
void rank_args_add(struct strv *argv, const struct rank_args *args);

/* From any words that end in those. `args` starts as all zeros. */
bool rank_args_parse(char *const *argv, struct rank_args *args);
void rank_args_done(struct rank_args *args);

/* _launch. Returns the exit code, or dies of the signal that killed the rank which failed. */
int launcher_supervisor_main(const struct rank_args *args);

/* _rank and _minder, with the argument of launch_add_rank. They return the exit code. */
int rank_stand_in_main(const char *rank);
int rank_supervisor_main(const char *rank);
