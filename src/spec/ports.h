/* ports: assigns the TCP ports of a job. Pure.
 *
 * Where each host has a network to itself, as on SageMaker, they are the toolkit's fixed ones, and
 * the base is 0. Otherwise the job has a block of its own, in which each host has its own. */
#pragma once

#include <stddef.h>

#define PORTS_VARIABLE "SPOTTER_BASE_PORT"

/* So many hosts can share one machine. */
enum { PORTS_MAX_SHARING = 64 };

enum port_use {
    PORT_PEERS,      /* on the first host: where the other lone `train`s report */
    PORT_RENDEZVOUS, /* on the master: PyTorch's MASTER_PORT */
    PORT_SMDDP,      /* on the master */
    PORT_MPI_AGENT,  /* on the master */
    PORT_AGENTS, /* as PORT_PEERS, for agents: below them, an image's `train` may be a lone one */
    PORT_TF_MIRRORED, /* on each host, as are those below */
    PORT_TF_WORKER,
    PORT_TF_SERVER,
};

/* `host` is the index in resourceconfig.json's list. */
int ports_get(int base, enum port_use use, size_t host);

int ports_block_size(size_t hosts);
