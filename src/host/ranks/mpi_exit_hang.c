#include "host/ranks/mpi_exit_hang.h"

#include <signal.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "sys/procfs.h"

enum {
    IDLE_LOOKS = 3,
    NAPS_PER_LOOK = 200, /* MPI_Finalize asks for 10,000 */
};

bool mpi_exit_hang_begin(struct mpi_exit_hang *epilogue, const struct proctree *rank)
{
    const struct proctree_node *top = rank->nodes.items;
    if (rank->nodes.len > 0 && top->catches_term && str_starts(top->name, "python")) {
        epilogue->pid = top->pid;
    }
    return epilogue->pid != 0;
}

static bool mask_has(const char *status, const char *label, int signal)
{
    const char *at = strstr(status, label);
    return !at || (strtoull(at + strlen(label), NULL, 16) >> (signal - 1) & 1);
}

/* Python gives up its handlers after it has joined the threads and run the atexit functions. */
static bool has_left_python(const char *status)
{
    return !mask_has(status, "\nSigCgt:", SIGTERM) && !mask_has(status, "\nSigCgt:", SIGINT) &&
           !mask_has(status, "\nSigIgn:", SIGINT);
}

enum mpi_exit_hang_state mpi_exit_hang_look(struct mpi_exit_hang *epilogue)
{
    SCOPED(buf_done) struct buf text = {0};
    int64_t written = procfs_number(procfs_read(epilogue->pid, "io", &text), "wchar:");
    const char *status = procfs_read(epilogue->pid, "status", &text);
    int64_t naps = procfs_number(status, "\nvoluntary_ctxt_switches:");
    bool idle = has_left_python(status) && written == epilogue->written;
    epilogue->written = written;
    epilogue->idle_looks = idle ? epilogue->idle_looks + 1 : 0;
    bool napping = naps - TAKE_AND_SET(epilogue->naps, naps) >= NAPS_PER_LOOK;
    if (epilogue->idle_looks < IDLE_LOOKS) {
        return MPI_EXIT_HANG_NOT_YET;
    }
    return napping ? MPI_EXIT_HANG_NAPPING : MPI_EXIT_HANG_BLOCKED;
}
