#include "base/clock.h"
#include "observe/stack/wait_kind.h"
#include "observe/stall/stall_report.h"
#include "unit.h"

#define C10D "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"
#define THREADING "/env/lib/python3.12/threading.py"

static char *const code_dirs[] = {"/opt/ml/code", NULL};

/* In `library`, if not NULL, called from `line` of train.py. */
static json_t *thread(const char *library, int line, const char *code)
{
    json_t *frames = json_pack("[{ss si ss ss}]", "File", "/opt/ml/code/train.py", "Line", line,
                               "Function", "step", "Code", code);
    if (library) {
        json_array_insert_new(
            frames, 0, json_pack("{ss si ss}", "File", library, "Line", 1, "Function", "wait"));
    }
    return json_pack("{sb so}", "Running", true, "Frames", frames);
}

static json_t *rank(int number, json_t *main_thread)
{
    return json_pack("{si si ss ss s[o]}", "Pid", 100 + number, "Rank", number, "Name", "python",
                     "Kernel", "sleeping", "Threads", main_thread);
}

/* Takes the reference. */
static char *tell(json_t *processes, const char *host)
{
    SCOPED_JSON json_t *report = stall_report_new(processes, code_dirs, 0);
    json_decref(processes);
    stall_report_declare(
        report, &(struct stall_facts){.detected_wall_ms = 5 * MINUTE_MS + 1700, .host = host});
    SCOPED(strv_done) struct strv lines = {0};
    strv_add(&lines, json_get_str(report, "Summary"));
    stall_report_lines(report, &lines);
    return strv_join(&lines, "\n");
}

TEST(a_summary_keeps_up_with_the_length_of_its_stall)
{
    SCOPED_JSON json_t *report = json_object();
    char *absences[] = {"no answer came from algo-2", NULL};
    stall_report_declare(
        report, &(struct stall_facts){.detected_wall_ms = 61 * SECOND_MS, .absences = absences});
    SCOPED_JSON json_t *soon = stall_report_as_of(report, 70 * SECOND_MS);
    assert_true(json_equal(soon, report));
    SCOPED_JSON json_t *later = stall_report_as_of(report, 125 * MINUTE_MS + 700);
    assert_string_equal(json_get_str(later, "Summary"),
                        "Stalled: no progress for 2h5m; no answer came from algo-2");
    assert_null(stall_report_as_of(NULL, 0));
}

TEST(equal_stacks_are_grouped_and_the_odd_one_is_first)
{
    json_t *processes =
        json_pack("[{si ss ss}]", "Pid", 7, "Name", "sh", "Kernel", "waiting for a child");
    for (int i = 0; i < 4; i++) {
        json_array_append_new(processes, rank(i, i == 2 ? thread(NULL, 9, "time.sleep(9)\x1b")
                                                        : thread(C10D, 30, "dist.barrier()")));
    }
    assert_owned_equal(tell(processes, "algo-2"),
                       "Stalled: no progress for 5m (train.py:9 in step, rank 2 on algo-2)\n"
                       "the processes are idle\n"
                       "python, rank 2 (pid 102): sleeping\n"
                       "    train.py:9 in step: time.sleep(9)\\x1b\n"
                       "python, ranks 0, 1, 3 (pids 100, 101, 103): waiting for other ranks\n"
                       "    torch/distributed/distributed_c10d.py:1 in wait\n"
                       "    train.py:30 in step: dist.barrier()\n"
                       "sh (pid 7): waiting for a child");
}

TEST(ranks_in_their_own_code_come_before_one_that_waits_for_them)
{
    SCOPED(freep)
    char *text = tell(json_pack("[ooo]", rank(0, thread(C10D, 30, "")),
                                rank(1, thread(NULL, 9, "")), rank(2, thread(NULL, 9, ""))),
                      NULL);
    assert_contains(text, "5m (train.py:9 in step, ranks 1, 2)\n");
}

TEST(a_main_thread_that_joins_gives_way_to_the_thread_that_is_stuck)
{
    json_t *process = rank(0, thread(THREADING, 30, "worker.join()"));
    json_array_append_new(json_object_get(process, "Threads"), thread(NULL, 9, "lock.acquire()"));
    SCOPED(freep) char *text = tell(json_pack("[o]", process), NULL);
    assert_contains(text, "5m (train.py:9 in step, rank 0)\n");
}

TEST(a_report_of_many_different_stacks_fits_in_an_event)
{
    SCOPED_JSON json_t *processes = json_array();
    SCOPED(freep) char *code = xasprintf("%5000s", "x");
    for (int i = 0; i < 512; i++) {
        json_array_append_new(processes, rank(i, thread(C10D, i, i % 8 ? "" : code)));
    }
    SCOPED_JSON json_t *report = stall_report_new(processes, code_dirs, 0);
    SCOPED(freep) char *text = json_compact(report);
    assert_int_equal(json_array_size(json_object_get(report, "Groups")), 512);
    assert_contains(text, "too many frames");
    assert_true(strlen(text) < 1024 * 1024);
}

TEST(only_a_known_wait_makes_a_busy_process_a_spinning_one)
{
    static const struct {
        const char *library;
        const char *code;
        bool mpi;
        bool waits;
    } cases[] = {
        {C10D, "dist.all_reduce(x)", false, true},    {NULL, "comm.Barrier()", true, true},
        {NULL, "barrier(x)", false, false},           {NULL, "c = a @ b", true, false},
        {NULL, "total += loss.item()", false, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED_JSON json_t *process = rank(0, thread(cases[i].library, 1, cases[i].code));
        json_object_set_new(process, "Mpi", json_boolean(cases[i].mpi));
        assert_int_equal(wait_kind_for_ranks(process), cases[i].waits);
        json_array_append_new(json_object_get(process, "Threads"), thread(NULL, 2, "c = a @ b"));
        assert_false(wait_kind_for_ranks(process));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_summary_keeps_up_with_the_length_of_its_stall),
        cmocka_unit_test(equal_stacks_are_grouped_and_the_odd_one_is_first),
        cmocka_unit_test(ranks_in_their_own_code_come_before_one_that_waits_for_them),
        cmocka_unit_test(a_main_thread_that_joins_gives_way_to_the_thread_that_is_stuck),
        cmocka_unit_test(a_report_of_many_different_stacks_fits_in_an_event),
        cmocka_unit_test(only_a_known_wait_makes_a_busy_process_a_spinning_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
