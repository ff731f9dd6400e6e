#include "unit.h"

#include <signal.h>

#include "base/buf.h"
#include "host/process/sigterm_plan.h"

static int64_t now_ms = 1;

static void note(pid_t pid, int signal, void *sent)
{
    buf_printf(sent, "%s%d ", signal == SIGTERM ? "" : sigabbrev_np(signal), pid);
}

/* Shows the plan a tree, and returns the pids that it signals. */
static char *step_with(struct sigterm_plan *plan, struct proctree_node *nodes, size_t count)
{
    struct buf sent = {0};
    sigterm_plan_step(plan, &(struct proctree){{nodes, count, count}}, now_ms, note, &sent);
    return buf_take(&sent);
}

#define NODES(...) ((struct proctree_node[]){__VA_ARGS__})
#define STEP(plan, ...) step_with(plan, NODES(__VA_ARGS__), ARRAY_LEN(NODES(__VA_ARGS__)))
#define PLAIN(id, above, text)                                                                     \
    {                                                                                              \
        .pid = (id), .parent = (above), .name = #text                                              \
    }
#define TRAPS(id, above, text)                                                                     \
    {                                                                                              \
        .pid = (id), .parent = (above), .name = #text, .catches_term = true                        \
    }
#define PIPED(id, above, text)                                                                     \
    {                                                                                              \
        .pid = (id), .parent = (above), .name = #text, .reads_pipe = true                          \
    }

TEST(the_script_is_signalled_once_and_its_workers_are_not)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {0};
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, python), PLAIN(2, 1, python)), "1 ");
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, python), PLAIN(2, 1, python)), "");
}

TEST(shells_without_a_trap_end_before_the_script)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {0};
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, sh), PLAIN(2, 1, bash), PLAIN(3, 2, python)),
                       "1 2 3 ");
    assert_owned_equal(STEP(&plan, PLAIN(3, 0, python)), "");
}

TEST(a_shell_with_a_trap_waits_for_the_script_and_its_commands_are_spared)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {0};
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, bash), PLAIN(2, 1, python)), "2 ");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, bash), PLAIN(2, 1, python)), "");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, bash)), "1 ");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, bash), PLAIN(3, 1, cp)), "");
}

TEST(a_filter_is_left_to_finish)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {0};
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, sh), PLAIN(2, 1, python), PIPED(3, 1, tee)), "1 2 ");
    assert_owned_equal(STEP(&plan, PLAIN(2, 0, python), PIPED(3, 0, tee)), "");
}

TEST(the_script_below_a_launcher_that_died_is_reached)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {0};
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, python), PLAIN(2, 1, sh), PLAIN(3, 2, python)),
                       "1 ");
    assert_owned_equal(STEP(&plan, PLAIN(2, 0, sh), PLAIN(3, 2, python)), "2 3 ");
}

static enum sigterm_role relays_below_three(const struct proctree *tree, pid_t pid)
{
    (void)tree;
    return pid < 3 ? SIGTERM_RELAY : SIGTERM_SCRIPT;
}

TEST(relays_are_left_to_end_with_the_script)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {.recognise = relays_below_three};
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, bash), PLAIN(2, 1, python), PLAIN(3, 2, python),
                            PLAIN(4, 3, python)),
                       "3 ");
    assert_owned_equal(STEP(&plan, PLAIN(1, 0, bash), PLAIN(2, 1, python)), "");
}

static enum sigterm_role first_launches(const struct proctree *tree, pid_t pid)
{
    (void)tree;
    return pid == 1 ? SIGTERM_LAUNCHER : SIGTERM_SCRIPT;
}

TEST(a_launcher_is_frozen_before_it_kills_a_rank_that_saves)
{
    SCOPED(sigterm_plan_done) struct sigterm_plan plan = {.recognise = first_launches};
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun), PLAIN(2, 1, a), PLAIN(3, 1, b)), "2 3 ");
    now_ms += 40000;
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun), PLAIN(2, 1, a), PLAIN(3, 1, b)), "");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun), PLAIN(2, 1, a)), "");
    now_ms += 29000;
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun), PLAIN(2, 1, a)), "STOP1 ");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun), PLAIN(2, 1, a)), "");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun)), "CONT1 ");
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun)), "");
    now_ms += SIGTERM_LEAVE_WITHIN_MS;
    assert_owned_equal(STEP(&plan, TRAPS(1, 0, torchrun)), "1 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_script_is_signalled_once_and_its_workers_are_not),
        cmocka_unit_test(shells_without_a_trap_end_before_the_script),
        cmocka_unit_test(a_shell_with_a_trap_waits_for_the_script_and_its_commands_are_spared),
        cmocka_unit_test(a_filter_is_left_to_finish),
        cmocka_unit_test(the_script_below_a_launcher_that_died_is_reached),
        cmocka_unit_test(relays_are_left_to_end_with_the_script),
        cmocka_unit_test(a_launcher_is_frozen_before_it_kills_a_rank_that_saves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
