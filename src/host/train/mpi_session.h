/* mpi_session: keeps a host's private folder for Open MPI. It holds the session files, which hosts
 * and jobs that share /tmp would keep under one name, and the pipe from mpirun's remote agent to
 * `train`. */
#pragma once

#include "base/strv.h"
#include "sys/loop.h"

struct mpi_session;

/* Makes the folder, and names it in `env`. */
bool mpi_session_new(struct strv *env, struct mpi_session **ret_session, struct error *err);

/* Removes the folder. Accepts NULL. Free it before the loop. */
void mpi_session_free(struct mpi_session *session);

/* mpirun wants `command`, which is for a Bourne shell, to run on `host`. */
typedef void mpi_session_handler(const char *host, const char *command, void *arg);

bool mpi_session_listen(struct mpi_session *session, struct loop *loop,
                        mpi_session_handler *handler, void *arg, struct error *err);

/* The remote agent's whole work: in place of ssh, it hands the words to that handler. */
bool mpi_session_request(const char *host, char *const *words, struct error *err);
