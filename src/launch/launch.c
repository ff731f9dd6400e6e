#include "launch/launch.h"

#include "base/str.h"

enum { MAX_COUNT = 1000000 };

static const struct {
    const char *name;
    launch_planner *plan;
} launchers[] = {
    {"sagemaker_mpi_enabled", launch_mpi},
    {"sagemaker_pytorch_ddp_enabled", launch_smddp},
    {"sagemaker_distributed_dataparallel_enabled", launch_smddp},
    {"sagemaker_torch_distributed_enabled", launch_torchrun},
    {"sagemaker_parameter_server_enabled", launch_tf_ps},
    {"sagemaker_multi_worker_mirrored_strategy_enabled", launch_tf_mirrored},
};

void launch_plan_done(struct launch_plan *plan)
{
    strv_done(&plan->command);
    strv_done(&plan->program);
}

static launch_planner *planner_of(const struct config *config)
{
    for (size_t i = 0; i < ARRAY_LEN(launchers); i++) {
        if (str_eq(config->launcher, launchers[i].name)) {
            return launchers[i].plan;
        }
    }
    return NULL;
}

bool launch_uses_mpirun(const struct config *config)
{
    return planner_of(config) == launch_mpi || planner_of(config) == launch_smddp;
}

bool launch_choose(const struct launch_job *job, struct launch_plan *plan, struct error *err)
{
    const struct config *config = job->config;
    const struct pyvalue *hosts = config->distribution_hosts;
    if (launch_index_of(hosts, config->current_host) == hosts->items.len) {
        return error_set(err, ERROR_INVALID,
                         "%s is on, but " CONFIG_RESOURCES " does not list this host, %s, among "
                         "those that take part",
                         config->launcher, config->current_host);
    }
    launch_planner *planner = planner_of(config);
    if (planner) {
        return planner(job, plan, err);
    }
    return error_set(err, ERROR_INVALID,
                     "%s asks for a launcher that Spotter does not have; use "
                     "sagemaker_torch_distributed_enabled, or start the ranks from the entry point",
                     config->launcher);
}

void launch_add_rank(const struct launch_job *job, struct launch_plan *plan, const char *rank)
{
    strv_extend(&plan->command, job->self->items);
    strv_add(&plan->command, "_rank");
    strv_add(&plan->command, rank);
}

bool launch_get_count(const struct launch_job *job, const char *name, int otherwise, int *ret_count,
                      struct error *err)
{
    const struct pyvalue *value = pyvalue_get(job->config->framework_params, name);
    int64_t count = otherwise;
    if (value && value->kind != PY_NONE) {
        SCOPED(freep) char *text = pyvalue_to_str(value);
        if (!str_to_int(text, 1, MAX_COUNT, &count)) {
            return error_set(err, ERROR_INVALID, "%s is '%s'; use a whole number from 1 to %d",
                             name, text, MAX_COUNT);
        }
    }
    *ret_count = (int)count;
    return true;
}

bool launch_procs_per_host(const struct launch_job *job, int *ret_count, struct error *err)
{
    return launch_get_count(job, "sagemaker_mpi_num_of_processes_per_host", MAX(job->devices, 1),
                            ret_count, err);
}

size_t launch_index_of(const struct pyvalue *hosts, const char *host)
{
    size_t index = 0;
    while (index < hosts->items.len && !str_eq(hosts->items.items[index]->text, host)) {
        index++;
    }
    return index;
}

bool launch_need_python(const struct launch_job *job, struct error *err)
{
    return job->python || error_set(err, ERROR_NOT_FOUND,
                                    "%s needs Python, and neither python nor python3 is on PATH",
                                    job->config->launcher);
}

/* A job with a block of ports is on the user's machines, whatever type its request names. */
bool launch_is_on_sagemaker(const struct launch_job *job)
{
    return job->base_port == 0;
}

enum launch_fabric launch_fabric_of(const char *instance_type)
{
    static const struct {
        const char *type;
        enum launch_fabric fabric;
    } types[] = {
        {"ml.g4dn.8xlarge", FABRIC_EFA},        {"ml.g4dn.12xlarge", FABRIC_EFA},
        {"ml.g5.48xlarge", FABRIC_EFA},         {"ml.p3dn.24xlarge", FABRIC_EFA},
        {"ml.p5.48xlarge", FABRIC_EFA},         {"ml.p4d.24xlarge", FABRIC_RDMA},
        {"ml.p4de.24xlarge", FABRIC_RDMA},      {"ml.trn1.32xlarge", FABRIC_RDMA},
        {"ml.p6e-gb200.36xlarge", FABRIC_RDMA},
    };
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (str_eq(instance_type, types[i].type)) {
            return types[i].fabric;
        }
    }
    return FABRIC_PLAIN;
}
