/* mpi_depot: a host's private folder for Open MPI. It holds the session files, which hosts and jobs
 * that share /tmp would keep under one name, and the pipe from mpirun's remote agent to `train`. */
#pragma once

#include "base/strv.h"
#include "sys/loop.h"

struct mpi_depot;

/* Makes the folder, and names it in `env`. */
bool mpi_depot_new(struct strv *env, struct mpi_depot **ret_depot, struct error *err);

/* Removes the folder. Accepts NULL. Free it before the loop. */
void mpi_depot_free(struct mpi_depot *depot);

/* mpirun wants `command`, which is for a Bourne shell, to run on `host`. */
typedef void mpi_depot_handler(const char *host, const char *command, void *arg);

bool mpi_depot_listen(struct mpi_depot *depot, struct loop *loop, mpi_depot_handler *handler,
                      void *arg, struct error *err);

/* The remote agent's whole work: in place of ssh, it hands the words to that handler. */
bool mpi_depot_request(const char *host, char *const *words, struct error *err);
