/* mpi_exit_hang: finds an MPI rank whose script has ended, and whose process cannot.
 *
 * mpi4py calls MPI_Finalize, or MPI_Abort after an exit code other than 0, once Python has shut
 * down. The first waits for every rank, also for one that a stop has killed. The second waits for
 * Open MPI's daemon, which the launcher supervisor may have frozen. */
#pragma once

#include "base/clock.h"
#include "sys/proctree.h"

#define MPI_EXIT_HANG_EVERY_MS SECOND_MS

/* All zeros to begin with. */
struct mpi_exit_hang {
    pid_t pid;
    int64_t written;
    int64_t naps;
    int idle_looks;
};

/* Before the rank gets SIGTERM. Returns whether it is a Python with a handler for that. */
bool mpi_exit_hang_begin(struct mpi_exit_hang *epilogue, const struct proctree *rank);

enum mpi_exit_hang_state { MPI_EXIT_HANG_NOT_YET, MPI_EXIT_HANG_NAPPING, MPI_EXIT_HANG_BLOCKED };

/* Every MPI_EXIT_HANG_EVERY_MS. Only Open MPI's naps are proof: a script that has put its signals
 * back to their defaults, and then waits, is MPI_EXIT_HANG_BLOCKED too. */
enum mpi_exit_hang_state mpi_exit_hang_look(struct mpi_exit_hang *epilogue);
