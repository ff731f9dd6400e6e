/* mpi_secret: hands a secret to hosts that were given none. The master makes one up, and the others
 * fetch it with the image's own sshd and keys. MPI then starts as it does anywhere else. */
#pragma once

#include <sys/types.h>

#include "base/progress.h"

/* It serves the job's own use of ssh too, so every host runs one, as under the toolkit. */
bool mpi_secret_start(pid_t *ret_pid, struct error *err);

/* Accepts 0. */
void mpi_secret_stop(pid_t pid);

/* On the master. Only the owner can read the file. */
bool mpi_secret_offer_secret(const char *path, char **ret_secret, struct error *err);

struct mpi_secret_fetch {
    const char *master;
    const char *path; /* on the master */
    char *const *env;
    int64_t timeout_ms;
    char *secret; /* the result */
};

/* Blocks, and tries until the timeout. `arg` is the struct above. */
bool mpi_secret_fetch_secret(void *arg, struct progress *progress, struct error *err);
