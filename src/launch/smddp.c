/* The launcher of pytorchddp and of smdistributed's data parallelism. */
#include "launch/mpirun.h"
#include "spec/ports.h"

static void export_topology(const struct launch_job *job, struct mpirun_line *line)
{
    if (job->config->distribution_hosts->items.len == 1) {
        mpirun_export(line, "SMDATAPARALLEL_USE_SINGLENODE", "1");
        return;
    }
    SCOPED(freep) char *port = xasprintf("%d", ports_get(job->base_port, PORT_SMDDP, 0));
    mpirun_export(line, "SMDATAPARALLEL_USE_HOMOGENEOUS", "1");
    mpirun_export(line, "SMDATAPARALLEL_SERVER_ADDR", job->master_address);
    mpirun_export(line, "SMDATAPARALLEL_SERVER_PORT", port);
    mpirun_export(line, "SAGEMAKER_INSTANCE_TYPE", mpirun_instance_type(job));
}

bool launch_smddp(const struct launch_job *job, struct launch_plan *plan, struct error *err)
{
    SCOPED(mpirun_line_done)
    struct mpirun_line line = {.custom = "sagemaker_distributed_dataparallel_custom_mpi_options"};
    strv_split(&line.options, "--oversubscribe -mca plm_rsh_num_concurrent", " ");
    strv_addf(&line.options, "%zu", job->config->distribution_hosts->items.len);
    export_topology(job, &line);
    mpirun_tune(&line, job, plan, "RDMAV_FORK_SAFE", "1");
    if (job->base_port) {
        /* On the user's machines, every job's first rank would be bound to the same core. */
        strv_split(&line.options, "--bind-to none", " ");
    }
    mpirun_tune(&line, job, plan, "FI_PROVIDER", "efa");
    if (mpirun_fabric(job) != FABRIC_PLAIN) {
        mpirun_tune(&line, job, plan, "NCCL_PROTO", "simple");
    }
    if (mpirun_fabric(job) == FABRIC_RDMA) {
        mpirun_tune(&line, job, plan, "FI_EFA_USE_DEVICE_RDMA", "1");
    }
    if (mpirun_is_installed(plan, "smddprun")) {
        strv_add(&line.wrapper, "smddprun");
    }
    return mpirun_plan(job, &line, plan, err);
}
