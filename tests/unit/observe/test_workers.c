#include "observe/stall/workers.h"
#include "unit.h"

enum { SCRIPT = 10, FIRST = 20, SECOND = 30, THIRD = 40 };

/* What a task does in each sample is a letter: '-' does not exist, '.' sleeps, 'p' polls, 'w'
 * writes a line, 'r' reads a line and writes it, 'c' computes, 'd' downloads, 'W' writes many
 * lines, 'Q' does so when it is woken, and 'l' works lightly. */
static void add_task(struct process_activity *activity, pid_t pid, pid_t tid, uint64_t program,
                     char deed)
{
    if (deed != '-') {
        VEC_PUSH(&activity->tasks,
                 (struct task_activity){
                     .pid = pid,
                     .tid = tid,
                     .owner = tid == SCRIPT ? 0 : SCRIPT,
                     .program = program,
                     .python = true,
                     .woke = deed != '.',
                     .computed = deed == 'c',
                     .on_call = deed == 'Q',
                     .did = {.run_ns = deed == 'l' ? 20000000 : 0,
                             .writes = strchr("WQ", deed) ? 40 : deed == 'w' || deed == 'r',
                             .read_bytes = deed == 'r' ? 20 : 0,
                             .fetched_bytes = deed == 'd' ? 20000 : 0},
                 });
    }
}

static enum workers_wait answer(pid_t pid, void *arg)
{
    return pid == SCRIPT ? *(const enum workers_wait *)arg : WORKERS_WAIT_OTHER;
}

static const char *verdict_of(const struct workers *workers)
{
    if (workers->wrote || workers->moved_data || workers->busy.len > 0) {
        return "works";
    }
    return workers->stirred ? "stirs" : workers->doubtful ? "doubtful" : "stuck";
}

TEST(only_those_that_do_the_work_count)
{
    enum kin { THREADS, CHILDREN, RANKS };
    static const struct {
        const char *name;
        enum kin kin;
        enum workers_wait wait;
        const char *script;
        const char *first;
        const char *second;
        const char *verdict; /* of the last sample */
    } cases[] = {
        {"heartbeat", THREADS, WORKERS_WAIT_OTHER, "www..", "wwwww", "-----", "stuck"},
        {"tracker", CHILDREN, WORKERS_WAIT_INPUT, "cccpp", "w...w", "-----", "stuck"},
        {"a tracker's burst", CHILDREN, WORKERS_WAIT_OTHER, "www..", "wwwcc", "-----", "stuck"},
        {"compiler", CHILDREN, WORKERS_WAIT_OTHER, "www...", "...ccc", "------", "works"},
        {"loader", THREADS, WORKERS_WAIT_OTHER, "www...", "d..ddd", "------", "works"},
        {"joined thread", THREADS, WORKERS_WAIT_END, "www..", "wwwww", "-----", "works"},
        {"dead main thread", THREADS, WORKERS_WAIT_DEAD, "w.", "ww", "--", "stuck"},
        {"no history", THREADS, WORKERS_WAIT_OTHER, "w........", "wwwwwwwww", "---------",
         "doubtful"},
        {"polled child", CHILDREN, WORKERS_WAIT_OTHER, "wpppppppp", "wwwwwwwww", "---------",
         "works"},
        {"hung pool", THREADS, WORKERS_WAIT_END, "www..", "wwwww", "ppp..", "doubtful"},
        {"main thread polls", THREADS, WORKERS_WAIT_OTHER, "wpp", "www", "---", "doubtful"},
        {"hung child", CHILDREN, WORKERS_WAIT_END, "www...", "wwwwww", "---p..", "stuck"},
        {"monitor in a shell", CHILDREN, WORKERS_WAIT_END, ".......", "wwwwwww", "ccccc..",
         "stuck"},
        {"ranks take turns", RANKS, WORKERS_WAIT_END, ".......", "......w", "ccccc..", "works"},
        {"launcher", CHILDREN, WORKERS_WAIT_INPUT, "rrrrr", "wwwww", "-----", "works"},
        {"relayed monitor", CHILDREN, WORKERS_WAIT_INPUT, "rrrrrrr", "wwwwwww", "ccccc..", "stuck"},
        {"script that reads", CHILDREN, WORKERS_WAIT_OTHER, "cccrr", "wwwww", "-----", "works"},
        {"main thread monitors", THREADS, WORKERS_WAIT_OTHER, "wwwwwwwwwww", "WWW........",
         "-----------", "doubtful"},
        {"thread has finished", THREADS, WORKERS_WAIT_OTHER, "wwwwwwwwwww", "WWW--------",
         "-----------", "works"},
        {"thread has died", THREADS, WORKERS_WAIT_DEAD, "wwww", "WWW-", "----", "doubtful"},
        {"thread that sent for it", THREADS, WORKERS_WAIT_OTHER, "wwwwwwwwwww", "QQQ........",
         "-----------", "works"},
        {"light work beside a shell's monitor", CHILDREN, WORKERS_WAIT_END, "...........",
         "wwwwwwwwwww", "WWW........", "doubtful"},
        {"light work", THREADS, WORKERS_WAIT_OTHER, "wlllll", "------", "------", "stirs"},
        {"polling", THREADS, WORKERS_WAIT_OTHER, "wppppp", "lllll.", "------", "stuck"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct workers workers = {0};
        enum workers_wait wait = cases[i].wait;
        workers.thread_has_died = wait == WORKERS_WAIT_DEAD;
        bool threads = cases[i].kin == THREADS;
        for (size_t at = 0; cases[i].script[at]; at++) {
            struct process_activity activity = {.elapsed_ms = 1000};
            add_task(&activity, SCRIPT, SCRIPT, 1, cases[i].script[at]);
            add_task(&activity, threads ? SCRIPT : FIRST, FIRST, 2, cases[i].first[at]);
            add_task(&activity, threads ? SCRIPT : SECOND, SECOND, cases[i].kin == RANKS ? 2 : 3,
                     cases[i].second[at]);
            workers_judge(&workers, &activity, answer, &wait);
            process_activity_done(&activity);
        }
        if (strcmp(verdict_of(&workers), cases[i].verdict) != 0) {
            fail_msg("%s: %s", cases[i].name, verdict_of(&workers));
        }
        workers_done(&workers);
    }
}

TEST(a_worker_is_named_if_it_was_replaced_soon_and_its_twin_stayed)
{
    static const struct {
        const char *lost;
        const char *twin;
        const char *newcomer;
        pid_t replaced;
    } cases[] = {
        {"ww--", "wwww", "--..", FIRST},
        {"ww--", "wwww", "---.", FIRST},
        {"ww--", "wwww", "----", 0},
        {"ww--", "ww--", "--..", 0},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct workers workers = {0};
        enum workers_wait wait = WORKERS_WAIT_END;
        for (size_t at = 0; cases[i].lost[at]; at++) {
            struct process_activity activity = {.elapsed_ms = 1000};
            add_task(&activity, SCRIPT, SCRIPT, 1, '.');
            add_task(&activity, FIRST, FIRST, 1, cases[i].lost[at]);
            add_task(&activity, SECOND, SECOND, 1, cases[i].twin[at]);
            add_task(&activity, THIRD, THIRD, 1, cases[i].newcomer[at]);
            workers_judge(&workers, &activity, answer, &wait);
            process_activity_done(&activity);
        }
        assert_int_equal(workers.replaced, cases[i].replaced);
        workers_done(&workers);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_those_that_do_the_work_count),
        cmocka_unit_test(a_worker_is_named_if_it_was_replaced_soon_and_its_twin_stayed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
