/* launch: plans how one host starts its share of a distributed job. Each launcher is a file that
 * turns the job into a command and variables. host/ranks/ranks.h runs the result. */
#pragma once

#include "contract/config.h"
#include "contract/entry.h"

struct launch_job {
    const struct config *config;
    enum entry_kind kind;
    const char *python;      /* NULL if there is none */
    const struct strv *self; /* the words that run this program */
    const char *master_address;
    int base_port; /* see spec/ports.h */
    int devices;   /* GPUs, else Neuron cores */
    int64_t start_timeout_ms;
};

struct launch_plan {
    struct strv command; /* the launcher; if it stays empty, the script runs directly */
    struct strv program; /* a rank, without the script's arguments; starts as the entry point */
    struct strv *env;    /* of both */
    /* Ranks on other hosts need the launcher, so in a stop it outlives this host's ranks. */
    bool serves_others;
};

void launch_plan_done(struct launch_plan *plan);

/* By the switch in `config->launcher`, which is not NULL. */
bool launch_choose(const struct launch_job *job, struct launch_plan *plan, struct error *err);

bool launch_uses_mpirun(const struct config *config);

/* The launchers. */

typedef bool launch_planner(const struct launch_job *job, struct launch_plan *plan,
                            struct error *err);
launch_planner launch_mpi;
launch_planner launch_smddp;
launch_planner launch_torchrun;
launch_planner launch_tf_mirrored;
launch_planner launch_tf_ps;

/* What they share. */

/* Adds to the command the words that start one rank, on any host. `rank` is its number, or the
 * variable in which the launcher puts that. */
void launch_add_rank(const struct launch_job *job, struct launch_plan *plan, const char *rank);

/* A count from 1 up among the sagemaker_* hyperparameters. */
bool launch_get_count(const struct launch_job *job, const char *name, int otherwise, int *ret_count,
                      struct error *err);
bool launch_procs_per_host(const struct launch_job *job, int *ret_count, struct error *err);

/* Where `host` is in a list of names; its length if it is not there. */
size_t launch_index_of(const struct pyvalue *hosts, const char *host);

bool launch_need_python(const struct launch_job *job, struct error *err);

/* Elsewhere the toolkit's settings for AWS's network are left out, since they would turn off or
 * slow down the user's own. */
bool launch_is_on_sagemaker(const struct launch_job *job);

/* What the instance type's network adapter can do. RDMA includes EFA. */
enum launch_fabric { FABRIC_PLAIN, FABRIC_EFA, FABRIC_RDMA };
enum launch_fabric launch_fabric_of(const char *instance_type);
