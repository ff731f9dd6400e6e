/* slurm_steps: declares Spotter's two processes inside an allocation. Neither needs the keeper.
 *
 *     sbatch - _batch - srun - _node, on each node - the agent
 *
 * Both fail only if they cannot use the job's folder. */
#pragma once

#include "base/error.h"

/* Takes the next attempt, writes its roster and starts the nodes. Near the allocation's end it
 * interrupts them, and requeues the Slurm job. */
bool slurm_batch_main(const char *job_dir, const char *token, struct error *err);

/* Runs this node's agent in a scratch folder, passes it the mailbox's commands, and has the files
 * of a dead one stored. */
bool slurm_node_main(const char *job_dir, int attempt, struct error *err);
