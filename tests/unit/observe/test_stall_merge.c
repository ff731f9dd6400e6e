/* One report from many hosts' stacks. */

#include "base/str.h"
#include "base/units.h"
#include "observe/stall/stall_merge.h"
#include "unit.h"

static char *const code_dirs[] = {"/code", NULL};

static json_t *rank_at(int rank, int line, const char *code)
{
    return json_pack("{si ss ss si sb s[{s[{ss si ss ss}]}]}", "Pid", 7, "Name", "python", "Kernel",
                     "sleeping", "Rank", rank, "Mpi", 1, "Threads", "Frames", "File",
                     "/code/train.py", "Line", line, "Function", "main", "Code", code);
}

/* Takes `processes`. Returns the size of the share. */
static size_t add(struct stall_merge *merge, int host, size_t hosts, json_t *processes)
{
    SCOPED(freep) char *name = xasprintf("algo-%d", host + 1);
    SCOPED_JSON json_t *share = stall_merge_share(processes, code_dirs, name, hosts);
    stall_merge_add(merge, share);
    json_decref(processes);
    return json_dumpb(share, NULL, 0, JSON_COMPACT);
}

TEST(one_rank_in_eight_thousand_is_named)
{
    struct stall_merge merge = {0};
    for (int host = 999; host >= 0; host--) {
        json_t *processes = json_array();
        for (int rank = 8 * host; rank < 8 * host + 8; rank++) {
            json_array_append_new(processes, rank == 5003 ? rank_at(rank, 4, "time.sleep(9)")
                                                          : rank_at(rank, 9, "comm.Barrier()"));
        }
        assert_in_range(add(&merge, host, 1000, processes), 0, 2 * KIB);
    }
    SCOPED_JSON json_t *report = stall_merge_finish(&merge, 0);
    assert_owned_equal(stall_report_locate(report, true),
                       "train.py:4 in main, rank 5003 on algo-626");
    const json_t *groups = json_object_get(report, "Groups");
    assert_int_equal(json_array_size(groups), 2);
    assert_int_equal(json_get_int(json_array_get(groups, 1), "Count", 0), 7999);
    SCOPED(strv_done) struct strv lines = {0};
    stall_report_lines(report, &lines);
    assert_contains(lines.items[2], "python, ranks 0, 1, 2, ");
    assert_contains(lines.items[2], "15, ... on algo-1, algo-2, algo-3, ... (");
}

TEST(stacks_that_all_differ_keep_the_report_small)
{
    struct stall_merge merge = {0};
    for (int host = 0; host < 1000; host++) {
        add(&merge, host, 1000,
            json_pack("[o o]",
                      rank_at(2 * host, 2 * host + 1, host == 3 ? "load()" : "comm.Barrier()"),
                      rank_at(2 * host + 1, 2 * host + 2, "comm.Barrier()")));
        assert_in_range(merge.groups.len, 0, 1100);
    }
    SCOPED_JSON json_t *report = stall_merge_finish(&merge, 0);
    assert_owned_equal(stall_report_locate(report, true), "train.py:7 in main, rank 6 on algo-4");
    assert_in_range(json_dumpb(report, NULL, 0, JSON_COMPACT), 0, 64 * KIB);
    SCOPED_JSON json_t *brief = stall_merge_brief(report);
    assert_in_range(json_dumpb(brief, NULL, 0, JSON_COMPACT), 0, KIB);
}

TEST(a_rank_without_a_line_comes_before_those_that_wait_for_it)
{
    struct stall_merge merge = {0};
    add(&merge, 0, 2, json_pack("[o]", rank_at(0, 9, "comm.Barrier()")));
    add(&merge, 1, 2,
        json_pack("[{si ss ss si}]", "Pid", 8, "Name", "solver", "Kernel", "reading a pipe", "Rank",
                  1));
    SCOPED_JSON json_t *report = stall_merge_finish(&merge, 0);
    assert_owned_equal(stall_report_locate(report, true),
                       "solver is reading a pipe, rank 1 on algo-2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_rank_in_eight_thousand_is_named),
        cmocka_unit_test(stacks_that_all_differ_keep_the_report_small),
        cmocka_unit_test(a_rank_without_a_line_comes_before_those_that_wait_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
