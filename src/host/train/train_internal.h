/* train_internal: declares what the files of `train` share. train.c has the order of the steps. */
#pragma once

#include "contract/config.h"
#include "contract/entry.h"
#include "contract/variables.h"
#include "host/handoff/handoff.h"
#include "host/runner/runner.h"
#include "launch/launch.h"

struct installer;
struct needs;
struct train_peers;
struct train_mirror;
struct train_mpi;

struct train {
    struct runner *runner;
    bool alone;  /* no agent: the handoff is empty */
    bool chatty; /* routine steps are logged */
    struct handoff handoff;
    int report_fd; /* the channel to the agent, or -1 */
    char *base;    /* "/opt/ml" */
    struct config config;

    int64_t grace_ms;
    int64_t start_timeout_ms;
    int64_t host_timeout_ms;
    int64_t upload_timeout_ms;
    int64_t install_timeout_ms;
    struct stall_policy stall;
    char *secret;  /* that the hosts share, or NULL */
    int base_port; /* see spec/ports.h */
    int devices;   /* GPUs, else Neuron cores */

    struct strv env;       /* the script's */
    struct strv arguments; /* its hyperparameters */
    enum entry_kind kind;
    char *python;        /* NULL if the entry point needs none and there is none */
    struct strv command; /* the script's, or each rank's */
    const char *cwd;
    struct launch_plan plan; /* without a command, the script runs directly */
    struct strv self;        /* with a launcher, the words that run this program */
    struct train_mpi *mpi;

    struct train_mirror *checkpoints; /* NULL unless it has been started */
    struct train_mirror *intermediate;

    struct peer_group *peers; /* alone on several hosts */
    struct train_peers *membership;
    bool for_peer;     /* the script is stopped because another host has failed */
    json_t *diagnosis; /* alone, of the script's failure */

    struct script_end end; /* alone, its failure is the whole reason */
    bool failure_is_ours;  /* the script has ended without writing output/failure */
};

/* train_machine.c */

void train_count_devices(const struct train *train, struct variables_machine *machine);
const char *train_master_address(const struct train *train);
bool train_await_hosts(struct train *train, struct error *err);

/* train_peers.c */

void train_join_peers(struct train *train);

/* As soon as the script has ended, or cannot start. */
void train_alert_peers(struct train *train);

/* Waits for the other hosts as far as need be, and puts the job's failure into the report. */
void train_hear_peers(struct train *train);
void train_leave_peers(struct train *train);

/* train_code.c */

bool train_fetch_code(struct train *train, struct error *err);

/* train_entry.c */

/* Sets `kind`, once the entry point is known to be there. */
bool train_find_entry(struct train *train, struct error *err);
bool train_build_command(struct train *train, struct error *err);

/* train_install.c */

/* Warns of a uv.lock that is out of date. For `uv run`, updates it, as that command would. */
bool train_check_lock(const struct installer *installer, const struct needs *needs,
                      struct error *err);

/* Installs all but the code's own packages, which are the part that jobs cannot share. */
bool train_install_packages(const struct installer *installer, const struct needs *needs,
                            struct error *err);

/* Installs the code's own packages. Of a lock's, those in `provided` are there already. */
bool train_install_project(const struct installer *installer, const struct needs *needs,
                           const struct strv *provided, struct error *err);

/* train_launch.c */

/* Sets `plan`, while `command` is still without the script's arguments. */
bool train_plan_launch(struct train *train, struct error *err);

/* The command that runs the plan, if that has one, with `command` as each rank. */
void train_add_launch(const struct train *train, struct strv *argv);

/* train_mpi.c. None of these does anything unless the launcher is mpirun. */

/* Alone: takes the host's name, and sets `secret` through sshd if there is none. */
bool train_mpi_prepare(struct train *train, struct error *err);

/* Waits for the other hosts. On a worker, Open MPI's daemon becomes the plan's command. */
bool train_mpi_join(struct train *train, struct error *err);

/* Once the report is filled in: a worker's also says how mpirun ended. */
void train_mpi_conclude(struct train *train);
void train_mpi_free(struct train_mpi *mpi);

/* train_python.c */

/* Sets `python`, in the job's own environment if it has one, and installs what the code asks for.
 */
bool train_prepare_python(struct train *train, struct error *err);

/* train_mirror.c */

/* Restores the checkpoints first, and shortens the grace time to leave room for their flush. */
bool train_start_mirrors(struct train *train, struct error *err);

/* The mirror of the checkpoints, or NULL. */
struct mirror *train_checkpoint_mirror(const struct train *train);

/* Fails if checkpoints are left unstored. Reads the script's end from the report. */
bool train_finish_mirrors(struct train *train, struct error *err);
void train_mirror_free(struct train_mirror *folder);

/* The folder that SageMaker itself syncs, or NULL. */
char *train_service_checkpoint_dir(const struct train *train);

/* train_watchdog.c */

/* As runner_script, under a watchdog. Puts the exit code, and the reason for a failure, into the
 * report. */
bool train_run_watched(struct train *train, struct script_run_options options, struct error *err);
