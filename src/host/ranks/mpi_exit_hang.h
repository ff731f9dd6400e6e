/* ranks_epilogue: finds an MPI rank whose script has ended, and whose process cannot.
 *
 * mpi4py calls MPI_Finalize, or MPI_Abort after an exit code other than 0, once Python has shut
 * down. The first waits for every rank, also for one that a stop has killed. The second waits for
 * Open MPI's daemon, which the hub may have frozen. */
#pragma once

#include "base/clock.h"
#include "sys/proctree.h"

#define EPILOGUE_EVERY_MS SECOND_MS

/* All zeros to begin with. */
struct epilogue {
    pid_t pid;
    int64_t written;
    int64_t naps;
    int idle_looks;
};

/* Before the rank gets SIGTERM. Returns whether it is a Python with a handler for that. */
bool epilogue_begin(struct epilogue *epilogue, const struct proctree *rank);

enum epilogue_state { EPILOGUE_NOT_YET, EPILOGUE_NAPPING, EPILOGUE_BLOCKED };

/* Every EPILOGUE_EVERY_MS. Only Open MPI's naps are proof: a script that has put its signals back
 * to their defaults, and then waits, is EPILOGUE_BLOCKED too. */
enum epilogue_state epilogue_look(struct epilogue *epilogue);
