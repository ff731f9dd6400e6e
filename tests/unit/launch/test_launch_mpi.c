#include <sys/stat.h>

#include "base/path.h"
#include "base/str.h"
#include "launch/mpirun.h"
#include "unit.h"

#define MPI "\"sagemaker_mpi_enabled\": \"true\""
#define SMDDP "\"sagemaker_distributed_dataparallel_enabled\": \"true\""
#define SHARED                                                                                     \
    "--allow-run-as-root -mca plm_rsh_no_tree_spawn 1 -mca pml ob1 -mca btl ^openib "              \
    "-mca orte_abort_on_non_zero_status 1 -mca btl_vader_single_copy_mechanism none "              \
    "-mca btl_tcp_if_include eth0 -mca oob_tcp_if_include eth0 -x NCCL_SOCKET_IFNAME=eth0 "        \
    "-x NCCL_DEBUG=INFO "
#define OURS                                                                                       \
    "-mca orte_allowed_exit_without_sync 1 -mca plm ^slurm,tm,lsf -mca ras ^slurm,tm,lsf "         \
    "--leave-session-attached -mca plm_rsh_pass_environ_mca_params 0 "                             \
    "-mca plm_rsh_agent /bin/spotter _rsh "
#define RANK "/bin/spotter _rank OMPI_COMM_WORLD_RANK"

struct setting {
    const char *hyperparameters;
    const char *type;
    const char *tools; /* on PATH */
    const char *module;
    bool one_host;
    bool lacks_mpi4py;
    int devices;
    int base_port;
};

/* "LAUNCHER | RANK", or the error. */
static char *plan(struct setting given)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(strv_done) struct strv tools = {0};
    strv_split(&tools, given.tools ?: "mpirun", " ");
    VEC_EACH(tool, &tools) {
        SCOPED(freep) char *path = path_join(dir, *tool);
        scratch_write(dir, *tool, "");
        assert_int_equal(chmod(path, 0700), 0);
    }
    SCOPED(strv_done) struct strv env = {0};
    strv_setenv(&env, "PATH", dir);
    strv_setenv(&env, "SAGEMAKER_TRAINING_MODULE", given.module);
    SCOPED(freep) char *hyperparameters = xasprintf("{%s}", given.hyperparameters);
    SCOPED(freep)
    char *resources = xasprintf("{\"current_host\": \"a\", \"hosts\": [\"a\"%s], "
                                "\"current_instance_type\": \"%s\"}",
                                given.one_host ? "" : ", \"b\"", given.type ?: "ml.m5.large");
    const struct config_source source = {"/opt/ml", hyperparameters, "{}", resources, &env, NULL};
    SCOPED(config_done) struct config config = {0};
    struct error err;
    assert_ok(config_parse(&source, &config, &err));

    SCOPED(strv_done) struct strv self = {0};
    strv_add(&self, "/bin/spotter");
    const struct launch_job job = {
        .config = &config,
        .kind = ENTRY_SCRIPT,
        .python = given.lacks_mpi4py ? "/bin/false" : "/bin/true",
        .self = &self,
        .master_address = "a",
        .base_port = given.base_port,
        .devices = given.devices,
    };
    SCOPED(launch_plan_done) struct launch_plan made = {.env = &env};
    strv_split(&made.program, "python train.py", " ");
    if (!launch_choose(&job, &made, &err)) {
        return xstrdup(err.text);
    }
    strv_add(&made.command, "|");
    strv_extend(&made.command, made.program.items);
    return strv_join(&made.command, " ");
}

#define PLAN(...) plan((struct setting){__VA_ARGS__})

static void expect(char *made, const char *part, const char *absent)
{
    assert_contains(made, part);
    assert_null(absent ? strstr(made, absent) : NULL);
    free(made);
}

TEST(mpi_has_the_toolkits_options)
{
    assert_owned_equal(PLAN(.hyperparameters = MPI, .devices = 4),
                       "mpirun --host localhost:4,b:4 -np 8 " SHARED
                       "--bind-to none --map-by slot -x NCCL_MIN_NRINGS=4 " OURS RANK
                       " | python -m mpi4py train.py");
    expect(PLAN(.hyperparameters = MPI, .lacks_mpi4py = true), "| python train.py", NULL);
    expect(PLAN(.hyperparameters = MPI, .tools = ""), "needs Open MPI's mpirun", NULL);
}

TEST(counts_come_from_the_hyperparameters)
{
    expect(PLAN(.hyperparameters = MPI), "--host localhost,b -np 2 ", NULL);
    expect(PLAN(.hyperparameters = MPI ", \"sagemaker_mpi_num_of_processes_per_host\": \"3\", "
                                       "\"sagemaker_mpi_num_processes\": \"5\"",
                .devices = 8),
           "--host localhost:3,b:3 -np 5 ", NULL);
    expect(PLAN(.hyperparameters = MPI ", \"sagemaker_mpi_num_processes\": \"many\""),
           "sagemaker_mpi_num_processes is 'many'", NULL);
}

#define CUSTOM(text) .hyperparameters = MPI ", \"sagemaker_mpi_custom_mpi_options\": \"" text "\""

TEST(custom_options_come_last_and_nothing_is_said_twice)
{
    expect(PLAN(CUSTOM("\\\"\\\"")), "_rsh " RANK, NULL);
    expect(PLAN(CUSTOM(" -verbose\\n-x A=$B ")), "_rsh -verbose -x A=$B " RANK, NULL);
    expect(PLAN(CUSTOM("-x A=1")), "-x NCCL_MIN_NRINGS=4", NULL);
    expect(PLAN(CUSTOM("--NCCL_DEBUG WARN")), "-x NCCL_DEBUG=WARN", "--NCCL_DEBUG");
    expect(PLAN(CUSTOM("--NCCL_DEBUG=WARN")), "-x NCCL_DEBUG=WARN", "--NCCL_DEBUG");
    expect(PLAN(CUSTOM("--mca btl tcp,self")), "-mca pml ob1 -mca orte_abort", "^openib");
    expect(PLAN(CUSTOM("-bind-to core")), "INFO --map-by slot", "bind-to none");
    expect(PLAN(CUSTOM("-n 1")), "-n 1", "-np");
    expect(PLAN(CUSTOM("-mca plm_rsh_agent ssh -mca plm_rsh_args -q")), "_rsh " RANK, "ssh");
    expect(PLAN(CUSTOM("-mca btl")), "-mca btl ^openib", NULL);
}

TEST(only_real_instances_have_efa)
{
    expect(PLAN(.hyperparameters = MPI, .type = "ml.p3dn.24xlarge"),
           "-x FI_PROVIDER=efa -x NCCL_PROTO=simple", "RDMA");
    expect(PLAN(.hyperparameters = MPI, .type = "ml.p4d.24xlarge"),
           "-x NCCL_PROTO=simple -x FI_EFA_USE_DEVICE_RDMA=1", NULL);
    expect(PLAN(.hyperparameters = MPI, .type = "ml.p4d.24xlarge", .base_port = 20000), RANK,
           "FI_");
    expect(PLAN(.hyperparameters = SMDDP, .type = "ml.p4d.24xlarge", .base_port = 20000),
           "SERVER_PORT=20002", "FI_");
}

#define PARALLEL(text)                                                                             \
    .hyperparameters = MPI ", \"mp_parameters\": \"" text "\"", .tools = "mpirun smddpmprun"

TEST(model_parallelism_has_its_extras)
{
    expect(PLAN(PARALLEL("{\\\"partitions\\\": 2}")),
           "| smddpmprun -i ml.m5.large --allow-bypass python -m mpi4py", "NCCL_ALGO");
    expect(PLAN(PARALLEL("{\\\"ddp_dist_backend\\\": \\\"nccl\\\"}"),
                .module = "sagemaker_pytorch_container.training:main"),
           "-x NCCL_PROTO=simple -x NCCL_ALGO=ring", "smddpmprun");
    expect(PLAN(PARALLEL("{}")), "| python", NULL);
}

TEST(data_parallelism_has_the_toolkits_options)
{
    assert_owned_equal(
        PLAN(.hyperparameters = SMDDP ", \"sagemaker_instance_type\": \"ml.p4d.24xlarge\", "
                                      "\"sagemaker_distributed_dataparallel_custom_mpi_options\": "
                                      "\"-verbose\"",
             .tools = "mpirun smddprun", .devices = 8),
        "mpirun --host localhost:8,b:8 -np 16 " SHARED
        "--oversubscribe -mca plm_rsh_num_concurrent 2 -x SMDATAPARALLEL_USE_HOMOGENEOUS=1 "
        "-x SMDATAPARALLEL_SERVER_ADDR=a -x SMDATAPARALLEL_SERVER_PORT=7592 "
        "-x SAGEMAKER_INSTANCE_TYPE=ml.p4d.24xlarge -x RDMAV_FORK_SAFE=1 -x FI_PROVIDER=efa "
        "-x NCCL_PROTO=simple -x FI_EFA_USE_DEVICE_RDMA=1 " OURS "-verbose " RANK
        " | smddprun python -m mpi4py train.py");
    expect(PLAN(.hyperparameters = "\"sagemaker_pytorch_ddp_enabled\": \"true\"", .one_host = true),
           "-x SMDATAPARALLEL_USE_SINGLENODE=1", "SERVER_ADDR");
}

#define RULE "--------------------------------------------------------------------------\n"

TEST(a_complaint_is_the_start_of_the_first_message_that_is_no_warning)
{
    assert_null(mpirun_complaint("orted: not found\n" RULE "cut off"));
    assert_owned_equal(mpirun_complaint(RULE
                                        "WARNING: slow\n" RULE RULE
                                        "No such\nnetwork:\n\n  Value: x\n\nRevise it.\n" RULE),
                       "No such network: Value: x");
    assert_owned_equal(mpirun_complaint(RULE "No slots for:\n\n  /bin/spotter\n" RULE),
                       "No slots for");
}

TEST(a_daemon_takes_its_shells_place)
{
    assert_owned_equal(mpirun_daemon_line("orted -mca uri \"1;tcp\""),
                       "exec env orted -mca uri \"1;tcp\"");
    assert_owned_equal(mpirun_daemon_line("A=1;export A;B=2 /bin/prted --x"),
                       "A=1;export A;exec env B=2 /bin/prted --x");
    assert_owned_equal(mpirun_daemon_line(""), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mpi_has_the_toolkits_options),
        cmocka_unit_test(counts_come_from_the_hyperparameters),
        cmocka_unit_test(custom_options_come_last_and_nothing_is_said_twice),
        cmocka_unit_test(only_real_instances_have_efa),
        cmocka_unit_test(model_parallelism_has_its_extras),
        cmocka_unit_test(data_parallelism_has_the_toolkits_options),
        cmocka_unit_test(a_complaint_is_the_start_of_the_first_message_that_is_no_warning),
        cmocka_unit_test(a_daemon_takes_its_shells_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
