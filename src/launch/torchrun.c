/* PyTorch's launcher, on every host. Pure. */
#include "base/str.h"
#include "contract/variables.h"
#include "launch/launch.h"
#include "spec/ports.h"

static void export_network(const struct launch_job *job, struct strv *env)
{
    const struct config *config = job->config;
    if (str_eq(config->interface, "lo")) {
        variables_set_default(env, "GLOO_SOCKET_IFNAME", "lo");
    }
    if (!launch_is_on_sagemaker(job)) {
        return;
    }
    variables_set_default(env, "NCCL_PROTO", "simple");
    variables_set_default(env, "NCCL_SOCKET_IFNAME", config->interface);
    enum launch_fabric fabric = launch_fabric_of(config->instance_type);
    if (fabric != FABRIC_PLAIN) {
        variables_set_default(env, "FI_PROVIDER", "efa");
    }
    if (fabric == FABRIC_RDMA) {
        variables_set_default(env, "FI_EFA_USE_DEVICE_RDMA", "1");
        variables_set_default(env, "RDMAV_FORK_SAFE", "1");
    }
}

bool launch_torchrun(const struct launch_job *job, struct launch_plan *plan, struct error *err)
{
    int procs;
    if (!launch_need_python(job, err) || !launch_procs_per_host(job, &procs, err)) {
        return false;
    }
    export_network(job, plan->env);
    const struct pyvalue *hosts = job->config->distribution_hosts;
    struct strv *argv = &plan->command;
    if (str_eq(strv_getenv(plan->env, "RUN_NEURON_PARALLEL_COMPILE"), "1")) {
        strv_add(argv, "neuron_parallel_compile");
    }
    strv_add(argv, job->python);
    strv_split(argv, "-m torch.distributed.run", " ");
    strv_addf(argv, "--nnodes=%zu", hosts->items.len);
    strv_addf(argv, "--nproc_per_node=%d", procs);
    if (hosts->items.len > 1 || job->base_port) {
        strv_addf(argv, "--master_addr=%s", job->master_address);
        strv_addf(argv, "--master_port=%d", ports_get(job->base_port, PORT_RENDEZVOUS, 0));
        strv_addf(argv, "--node_rank=%zu", launch_index_of(hosts, job->config->current_host));
    }
    strv_add(argv, "--no_python");
    launch_add_rank(job, plan, "RANK");
    return true;
}
