/* The MPI launcher: Horovod, mpi4py, and SageMaker's model parallelism. */
#include "base/str.h"
#include "launch/mpirun.h"

static void add_model_parallelism(const struct launch_job *job, const struct launch_plan *plan,
                                  struct mpirun_line *line)
{
    const struct pyvalue *parameters = pyvalue_get(job->config->hyperparameters, "mp_parameters");
    if (!pyvalue_is_true(parameters)) {
        return;
    }
    if (job->config->framework == FRAMEWORK_PYTORCH) {
        mpirun_tune(line, job, plan, "NCCL_PROTO", "simple");
        mpirun_tune(line, job, plan, "NCCL_ALGO", "ring");
    }
    if (str_eq(pyvalue_get_str(parameters, "ddp_dist_backend") ?: "auto", "auto") &&
        mpirun_is_installed(plan, "smddpmprun")) {
        strv_extend(&line->wrapper,
                    (char *[]){"smddpmprun", "-i", (char *)mpirun_instance_type(job),
                               "--allow-bypass", NULL});
    }
}

bool launch_mpi(const struct launch_job *job, struct launch_plan *plan, struct error *err)
{
    SCOPED(mpirun_line_done)
    struct mpirun_line line = {.custom = "sagemaker_mpi_custom_mpi_options",
                               .total = "sagemaker_mpi_num_processes"};
    strv_split(&line.options, "--bind-to none --map-by slot", " ");
    mpirun_tune(&line, job, plan, "NCCL_MIN_NRINGS", "4");
    if (mpirun_fabric(job) != FABRIC_PLAIN) {
        mpirun_tune(&line, job, plan, "FI_PROVIDER", "efa");
        mpirun_tune(&line, job, plan, "NCCL_PROTO", "simple");
    }
    if (mpirun_fabric(job) == FABRIC_RDMA) {
        mpirun_tune(&line, job, plan, "FI_EFA_USE_DEVICE_RDMA", "1");
    }
    add_model_parallelism(job, plan, &line);
    return mpirun_plan(job, &line, plan, err);
}
