#include "unit.h"

#include <signal.h>

#include "base/str.h"
#include "launch/launch.h"
#include "launch/rank_group.h"
#include "launch/tagger.h"

#define ON(name) "\"sagemaker_" name "_enabled\":\"true\""
#define PROCS(text) ",\"sagemaker_mpi_num_of_processes_per_host\":\"" text "\""
#define OF_THREE(host) "\"current_host\":\"" host "\",\"hosts\":[\"algo-1\",\"algo-2\",\"algo-3\"]"
#define ALONE "\"current_host\":\"algo-1\",\"hosts\":[\"algo-1\"]"

struct trial {
    int base_port;
    int devices;
    struct strv env;
    struct launch_plan plan;
    struct error err;
};

static void trial_done(struct trial *trial)
{
    launch_plan_done(&trial->plan);
    strv_done(&trial->env);
}

/* The two texts are JSON objects without their braces. */
static bool plan(struct trial *trial, const char *hyperparameters, const char *resources)
{
    trial_done(trial);
    SCOPED(freep) char *first = xasprintf("{%s}", hyperparameters);
    SCOPED(freep) char *second = xasprintf("{%s}", resources);
    const struct config_source source = {"/opt/ml", first, "{}", second, &trial->env, NULL};
    SCOPED(config_done) struct config config = {0};
    assert_true(config_parse(&source, &config, &trial->err));
    const struct launch_job job = {
        .config = &config,
        .kind = ENTRY_SCRIPT,
        .python = "python",
        .self = &(struct strv){(char *[]){"spotter", NULL}, 1, 2},
        .master_address = config.master,
        .base_port = trial->base_port,
        .devices = trial->devices,
    };
    trial->plan = (struct launch_plan){.env = &trial->env};
    return launch_choose(&job, &trial->plan, &trial->err);
}

#define assert_command(trial, text) assert_owned_equal(strv_join(&(trial).plan.command, " "), text)
#define assert_variables(trial, text) assert_owned_equal(strv_join(&(trial).env, " "), text)
#define TORCHRUN(options)                                                                          \
    "python -m torch.distributed.run " options " --no_python spotter _rank RANK"

TEST(torchrun_gets_the_options_of_the_toolkit)
{
    SCOPED(trial_done) struct trial trial = {.devices = 8};
    assert_true(plan(&trial, ON("torch_distributed"), ALONE));
    assert_command(trial, TORCHRUN("--nnodes=1 --nproc_per_node=8"));
    assert_variables(trial, "NCCL_PROTO=simple NCCL_SOCKET_IFNAME=eth0");

    assert_true(plan(&trial, ON("torch_distributed") PROCS("2"),
                     OF_THREE("algo-2") ",\"current_instance_type\":\"ml.p4d.24xlarge\""));
    assert_command(trial, TORCHRUN("--nnodes=3 --nproc_per_node=2 --master_addr=algo-1 "
                                   "--master_port=7777 --node_rank=1"));
    assert_variables(trial, "NCCL_PROTO=simple NCCL_SOCKET_IFNAME=eth0 FI_PROVIDER=efa "
                            "FI_EFA_USE_DEVICE_RDMA=1 RDMAV_FORK_SAFE=1");
}

TEST(torchrun_on_a_shared_machine_has_its_own_port_and_no_efa)
{
    SCOPED(trial_done) struct trial trial = {.base_port = 20000};
    assert_true(plan(&trial, ON("torch_distributed"),
                     ALONE ",\"network_interface_name\":\"lo\","
                           "\"current_instance_type\":\"ml.p5.48xlarge\""));
    assert_command(trial, TORCHRUN("--nnodes=1 --nproc_per_node=1 --master_addr=algo-1 "
                                   "--master_port=20001 --node_rank=0"));
    assert_variables(trial, "GLOO_SOCKET_IFNAME=lo");
}

TEST(only_the_distribution_groups_take_part)
{
    SCOPED(trial_done) struct trial trial = {0};
    assert_true(plan(
        &trial, ON("torch_distributed") ",\"sagemaker_distribution_instance_groups\":[\"b\"]",
        OF_THREE("algo-3") ",\"current_group_name\":\"b\",\"instance_groups\":["
                           "{\"instance_group_name\":\"a\",\"hosts\":[\"algo-1\"]},"
                           "{\"instance_group_name\":\"b\",\"hosts\":[\"algo-2\",\"algo-3\"]}]"));
    assert_command(trial, TORCHRUN("--nnodes=2 --nproc_per_node=1 --master_addr=algo-2 "
                                   "--master_port=7777 --node_rank=1"));
}

TEST(tf_config_is_the_toolkits_to_the_byte)
{
    SCOPED(trial_done) struct trial trial = {0};
    assert_true(plan(&trial, ON("multi_worker_mirrored_strategy"), OF_THREE("algo-2")));
    assert_command(trial, "spotter _rank 1");
    assert_variables(trial, "TF_CONFIG={\"cluster\": {\"worker\": [\"algo-1:8890\", "
                            "\"algo-2:8890\", \"algo-3:8890\"]}, \"environment\": \"cloud\", "
                            "\"task\": {\"index\": 1, \"type\": \"worker\"}}");

    assert_true(plan(&trial, ON("parameter_server"), OF_THREE("algo-2")));
    assert_variables(trial, "TF_CONFIG={\"cluster\": {\"master\": [\"algo-1:2222\"], \"ps\": "
                            "[\"algo-1:2223\", \"algo-2:2223\", \"algo-3:2223\"], \"worker\": "
                            "[\"algo-2:2222\", \"algo-3:2222\"]}, \"environment\": \"cloud\", "
                            "\"task\": {\"index\": 0, \"type\": \"worker\"}}");
    assert_true(plan(&trial, ON("parameter_server"), OF_THREE("algo-1")));
    assert_contains(trial.env.items[0], "\"task\": {\"index\": 0, \"type\": \"master\"}");

    assert_true(plan(&trial, ON("parameter_server"), ALONE));
    assert_int_equal(trial.plan.command.len + trial.env.len, 0);
}

TEST(what_cannot_be_launched_is_refused)
{
    static const char *const table[][3] = {
        {ON("torch_distributed") PROCS("0"), ALONE, "per_host is '0'; use a whole number"},
        {ON("torch_distributed") PROCS("auto"), ALONE, "per_host is 'auto'"},
        {ON("torch_distributed"), OF_THREE("algo-4"), "does not list this host, algo-4"},
        {ON("pytorch_xla_multi_worker"), ALONE, "a launcher that Spotter does not have"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED(trial_done) struct trial trial = {0};
        assert_false(plan(&trial, table[i][0], table[i][1]));
        assert_contains(trial.err.text, table[i][2]);
    }
}

/* A piece is the writer's letter and its bytes. A letter alone flushes, and a dot is a tick. */
static char *merge(const char *pieces)
{
    struct tagger tagger = {0};
    struct tagger_writer writers[] = {{.tag = "A:"}, {.tag = "B:"}};
    SCOPED(strv_done) struct strv list = {0};
    strv_split(&list, pieces, "|");
    struct buf out = {0};
    VEC_EACH(piece, &list) {
        struct tagger_writer *writer = &writers[**piece - 'a'];
        if (str_eq(*piece + 1, ".")) {
            tagger_tick(&tagger, writer, &out);
            continue;
        }
        tagger_add(&tagger, writer, *piece + 1, strlen(*piece + 1), &out);
        if (strlen(*piece) == 1) {
            tagger_flush(&tagger, writer, &out);
        }
    }
    buf_done(&writers[0].held);
    buf_done(&writers[1].held);
    return buf_take(&out);
}

TEST(every_line_and_redraw_has_one_writer_and_one_tag)
{
    static const char *const table[][2] = {
        {"aone\ntwo\n\n", "A:one\nA:two\nA:\n"},
        {"aone|btwo|a\n|b\n", "A:one\nB:two\n"},
        {"aone|a|a more\n", "A:one more\n"},
        {"aone|a|btwo\n|a more\n", "A:one\nB:two\nA: more\n"},
        {"aone|a|btwo\n|a\nthree\n", "A:one\nB:two\nA:three\n"},
        {"a\r1%|a|a\r2%|a|a\n", "\rA:1%\rA:2%\n"},
        {"aon|a.|ae\ntw|a.|bx\n|ao\n", "A:one\nB:x\nA:two\n"},
        {"aone|a.|a more|a.", "A:one more"},
        {"aone\r|a|a\n", "A:one\r\n"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        assert_owned_equal(merge(table[i][0]), table[i][1]);
    }
    SCOPED(freep) char *endless = xasprintf("a%*s", TAGGER_HOLD_BYTES + 1, "");
    SCOPED(freep) char *out = merge(endless);
    assert_int_equal(strlen(out), strlen("A:") + TAGGER_HOLD_BYTES + 1);
}

static const struct proc_status clean = {0};
static const struct proc_status terminated = {128 + SIGTERM, SIGTERM};
static const struct proc_status raised = {1, 0};

static void end_rank(struct rank_group *rank_group, struct proc_status status, int64_t now_ms)
{
    if (status.code != 0) {
        rank_group_rank_failed(rank_group, status, now_ms);
    }
    rank_group_rank_ended(rank_group, status);
}

TEST(a_handler_of_45_seconds_is_left_alone_though_another_rank_has_died)
{
    struct rank_group rank_group = {.grace_ms = 120 * SECOND_MS, .started = 2};
    rank_group_stop(&rank_group);
    end_rank(&rank_group, terminated, 0);
    for (int64_t now_ms = 0; now_ms <= 45 * SECOND_MS; now_ms += SECOND_MS) {
        const struct rank_group_action wish = rank_group_step(&rank_group, now_ms);
        assert_true(wish.ranks == RANK_GROUP_TERM && !wish.kill_launcher && !wish.release);
    }
    end_rank(&rank_group, clean, 45 * SECOND_MS);
    assert_true(rank_group_step(&rank_group, 45 * SECOND_MS).kill_launcher);
    rank_group_launcher_ended(&rank_group, (struct proc_status){137, SIGKILL}, 45 * SECOND_MS);
    assert_true(rank_group_step(&rank_group, 45 * SECOND_MS).done);
    assert_int_equal(rank_group_status(&rank_group).code, 0);
}

TEST(a_stop_does_not_hide_a_handler_that_failed)
{
    struct rank_group rank_group = {.serves_others = true, .started = 3};
    rank_group_stop(&rank_group);
    end_rank(&rank_group, terminated, 0);
    end_rank(&rank_group, raised, 0);
    end_rank(&rank_group, clean, 0);
    assert_false(rank_group_step(&rank_group, HOUR_MS).kill_launcher);
    assert_int_equal(rank_group_status(&rank_group).code, 1);
}

TEST(a_launcher_that_aborts_in_a_stop_is_frozen_until_every_script_is_over)
{
    struct rank_group rank_group = {.serves_others = true, .started = 3, .threatened = true};
    assert_false(rank_group_step(&rank_group, 0).freeze_launcher);
    rank_group_stop(&rank_group);
    end_rank(&rank_group, raised, 0);
    rank_group.in_epilogue = 1;
    struct rank_group_action wish = rank_group_step(&rank_group, 0);
    assert_true(wish.freeze_launcher && !wish.kill_launcher);
    rank_group.in_epilogue = 2;
    wish = rank_group_step(&rank_group, 0);
    assert_true(wish.kill_launcher && !wish.done && wish.ranks == RANK_GROUP_TERM);
}

TEST(after_a_failure_come_a_pause_sigterm_sigkill_and_then_the_launcher)
{
    struct rank_group rank_group = {
        .grace_ms = 120 * SECOND_MS, .serves_others = true, .started = 2};
    end_rank(&rank_group, raised, 0);
    rank_group_stop(&rank_group);
    assert_int_equal(rank_group_step(&rank_group, 4999).ranks, RANK_GROUP_LET_RUN);
    assert_int_equal(rank_group_step(&rank_group, 5000).ranks, RANK_GROUP_TERM);
    assert_int_equal(rank_group_step(&rank_group, 34999).ranks, RANK_GROUP_TERM);
    assert_int_equal(rank_group_step(&rank_group, 35000).ranks, RANK_GROUP_KILL);
    end_rank(&rank_group, (struct proc_status){137, SIGKILL}, 35000);
    assert_true(rank_group_step(&rank_group, 35000).release);
    assert_true(rank_group_step(&rank_group, 40000).kill_launcher);
    assert_int_equal(rank_group_status(&rank_group).code, 1);
}

TEST(a_launcher_that_leaves_its_ranks_is_no_success)
{
    struct rank_group rank_group = {.started = 1};
    rank_group_launcher_ended(&rank_group, clean, 0);
    end_rank(&rank_group, clean, 0);
    assert_true(rank_group_step(&rank_group, 0).done);
    assert_int_equal(rank_group_status(&rank_group).code, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(torchrun_gets_the_options_of_the_toolkit),
        cmocka_unit_test(torchrun_on_a_shared_machine_has_its_own_port_and_no_efa),
        cmocka_unit_test(only_the_distribution_groups_take_part),
        cmocka_unit_test(tf_config_is_the_toolkits_to_the_byte),
        cmocka_unit_test(what_cannot_be_launched_is_refused),
        cmocka_unit_test(every_line_and_redraw_has_one_writer_and_one_tag),
        cmocka_unit_test(a_handler_of_45_seconds_is_left_alone_though_another_rank_has_died),
        cmocka_unit_test(a_stop_does_not_hide_a_handler_that_failed),
        cmocka_unit_test(a_launcher_that_aborts_in_a_stop_is_frozen_until_every_script_is_over),
        cmocka_unit_test(after_a_failure_come_a_pause_sigterm_sigkill_and_then_the_launcher),
        cmocka_unit_test(a_launcher_that_leaves_its_ranks_is_no_success),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
