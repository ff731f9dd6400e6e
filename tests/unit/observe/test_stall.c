#include "base/buf.h"
#include "base/str.h"
#include "observe/stall/output_progress.h"
#include "observe/stall/stall_timer.h"
#include "observe/system/gpu_activity.h"
#include "observe/system/process_activity.h"
#include "unit.h"

#define NOW_MS INT64_C(1798207200000)

static enum output_grade grade_at(struct output_progress *progress, const char *text, int64_t ms)
{
    memset(progress->counts, 0, sizeof(progress->counts));
    output_progress_add(progress, 1, text, strlen(text), NOW_MS + ms);
    output_progress_take(progress, NOW_MS + ms);
    enum output_grade grade = OUTPUT_TRAINING;
    while (grade > OUTPUT_NOTHING && progress->counts[grade] == 0) {
        grade--;
    }
    return grade;
}

static bool says(struct output_progress *progress, const char *text)
{
    return grade_at(progress, text, 0) >= OUTPUT_NEWS;
}

TEST(a_line_is_progress_unless_only_its_time_has_changed)
{
    static const struct {
        const char *first;
        const char *second;
        bool progress;
    } cases[] = {
        {"step 1\n", "step 2\n", true},
        {"loss 0.25\n", "loss 0.24\n", true},
        {"[1:20] loss\n", "[1:21] loss\n", true},
        {"1234567890 tokens\n", "1234567990 tokens\n", true},
        {"12:00:01 step 1\n", "12:00:01 step 2\n", true},
        {"saved step-100000.10\n", "saved step-100000.11\n", true},
        {".", ".", true},
        {"attempt 1, loss 3\n", "attempt 2, loss 2\n", true},
        {"1 file, 0 retries\n", "2 file, 0 retries\n", true},
        {"waiting for cats\n", "waiting for dogs\n", true},
        {"Refused, retrying (attempt 9)\n", "Refused, retrying (attempt 10)\n", false},
        {"waited 30s for <lock at 0x7fa0>\n", "waited 35s for <lock at 0x7fb8>\n", false},
        {"waiting\n", "waiting\n", false},
        {"waiting\r\n", "waiting\r\n", false},
        {"waiting\n", "\n\n", false},
        {"2026-12-25 23:59:59,999 retry\n", "2026-12-26 00:00:04,003 retry\n", false},
        {"2026-12-25T13:00:00.123456Z retry\n", "2026-12-25T13:00:05.000001Z retry\n", false},
        {"2026/12/25 13:00 retry\n", "2026/12/25 13:01 retry\n", false},
        {"W1225 13:00:00.123456 77 a.cc:9] x\n", "W1225 13:00:09.654321 77 a.cc:9] x\n", false},
        {"Fri Dec 25 9:59:59 UTC\n", "Fri Dec 25 10:00:00 UTC\n", false},
        {"{\"ts\": 1798207200.25}\n", "{\"ts\": 1798207201.5}\n", false},
        {"1798207200123 retry\n", "1798207205456 retry\n", false},
        {"[    9.000001] retry\n", "[   12.500000] retry\n", false},
        {"waiting\n", "spotter: warning: the mirror is behind\n", false},
        {"\r 1/9 [00:01<00:08, 1.0it/s]", "\r 2/9 [00:02<00:07, 1.0it/s]", true},
        {"\r 1/9 [00:01<00:08, 1.0it/s]", "\r 1/9 [00:09<01:12, 9.0s/it]", false},
        {"\r7it [59:59,  1.0it/s]", "\r7it [1:00:00,  0.9it/s]", false},
        {"\r7it [00:01, 1it/s, loss=3]", "\r7it [00:01, 1it/s, loss=2]", true},
        {"1/9 [=>..]", "\b\b\b\r2/9 [==>.]", true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct output_progress progress = {0};
        assert_true(says(&progress, cases[i].first));
        if (says(&progress, cases[i].second) != cases[i].progress) {
            fail_msg("after \"%s\": \"%s\"", cases[i].first, cases[i].second);
        }
    }
}

/* In `form`, N is the line's number, C that modulo 60, B that modulo 2, T the time in seconds, M in
 * milliseconds, R is a random number and L two random letters. Each is written after a dollar sign.
 */
static char *fill_in(const char *form, int number, uint64_t *seed)
{
    SCOPED(buf_done) struct buf line = {0};
    for (; *form; form++) {
        const int values[] = {number,     number % 60,   number % 2,
                              number * 3, number * 3001, (int)(random_next(seed) % 100000)};
        if (str_starts(form, "$L")) {
            buf_printf(&line, "%c%c", 'a' + values[5] % 26, 'a' + values[5] / 26 % 26);
            form++;
        } else if (*form == '$') {
            static const char letters[] = "NCBTMR";
            buf_printf(&line, "%d", values[strchr(letters, *++form) - letters]);
        } else {
            buf_add_char(&line, *form);
        }
    }
    buf_add_char(&line, '\n');
    return buf_take(&line);
}

TEST(a_loop_is_graded_by_what_moves_in_its_lines)
{
    static const struct {
        const char *form;
        enum output_grade grade; /* the best that it earns in the long run */
    } cases[] = {
        {"step $N loss 0.$R", OUTPUT_TRAINING},
        {"{'val_loss': 0.$R}", OUTPUT_TRAINING},
        {"attempt 2 at step $N", OUTPUT_TRAINING},
        {"batch $C/60", OUTPUT_NEWS},
        {"document $C", OUTPUT_NEWS},
        {"episode reward $B", OUTPUT_NEWS},
        {"processed $N files, elapsed $Ts, mem 0.$R GB", OUTPUT_NEWS},
        {"$R files; 第$N轮", OUTPUT_NEWS},
        {"translated a$R.txt", OUTPUT_NEWS},
        {"backtested 1$N-01-01", OUTPUT_NEWS},
        {"Retrying the upload of step 69 (attempt $N)", OUTPUT_RETRY},
        {"request 9f$R-a$R failed, retrying", OUTPUT_RETRY},
        {"request $R$L failed, retrying", OUTPUT_RETRY},
        {"$M WARNING queue is empty", OUTPUT_REPEAT},
        {"running for $T.00, node: $R", OUTPUT_REPEAT},
        {"since the last step: $Ts", OUTPUT_REPEAT},
        {"up for 1m$Ns", OUTPUT_REPEAT},
        {"[monitor] step 69 rss=$NMB", OUTPUT_REPEAT},
        {"rank $B step 7$B mem 0.$R", OUTPUT_REPEAT},
        {"Warteschlange $R, Latenz 0.$R", OUTPUT_REPEAT},
        {"batch done", OUTPUT_REPEAT},
        {"WARNING queue is empty", OUTPUT_NOTHING},
        {"rank $B waiting at step 7$B", OUTPUT_NOTHING},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct output_progress progress = {0};
        uint64_t seed = 7;
        enum output_grade best = OUTPUT_NOTHING;
        for (int number = 100; number < 400; number++) {
            bool trains = number < 130;
            SCOPED(freep) char *line = fill_in(trains ? "step $N" : cases[i].form, number, &seed);
            enum output_grade grade = grade_at(&progress, line, number * 3 * SECOND_MS);
            best = number < 260 ? best : MAX(best, grade);
        }
        if (best != cases[i].grade) {
            fail_msg("\"%s\" earns %d", cases[i].form, best);
        }
    }
}

TEST(bare_values_are_progress_in_a_job_that_counts_nothing)
{
    struct output_progress progress = {0};
    uint64_t seed = 7;
    int last_news = 0;
    for (int number = 0; number < 1000; number++) {
        SCOPED(freep) char *line = fill_in("0.$R", number, &seed);
        if (grade_at(&progress, line, number * SECOND_MS) == OUTPUT_NEWS) {
            last_news = number;
        }
        assert_in_range(number - last_news, 0, 2); /* by chance, a value may seem to keep time */
    }
}

TEST(a_date_is_data_unless_it_is_todays)
{
    struct output_progress progress = {0};
    assert_true(says(&progress, "tested 2020-01-01\n") && says(&progress, "tested 2020-01-02\n"));
    assert_true(says(&progress, "tested 2026-12-25\n"));
    assert_false(says(&progress, "tested 2026-12-26\n"));
}

TEST(a_cycle_of_lines_or_a_spinner_is_progress_only_once)
{
    static const char *const cycles[][2] = {{"[rank0] no data\n", "[rank1] no data\n"},
                                            {"\r/ loading", "\r- loading"}};
    for (size_t i = 0; i < ARRAY_LEN(cycles); i++) {
        struct output_progress progress = {0};
        for (int turn = 0; turn < 10; turn++) {
            assert_int_equal(says(&progress, cycles[i][turn % 2]), turn < 2);
        }
    }
}

TEST(a_bar_that_starts_over_still_advances)
{
    struct output_progress progress = {0};
    for (int step = 0; step < 1000; step++) {
        SCOPED(freep) char *bar = xasprintf("\rbatch %d/5", step % 5);
        assert_true(says(&progress, bar));
    }
    assert_false(says(&progress, "\rbatch 4/5"));
    assert_false(says(&progress, "\n"));
}

TEST(a_repeated_line_is_known_however_it_is_cut)
{
    uint64_t seed = 5;
    struct output_progress progress = {0};
    for (int round = 0; round < 200; round++) {
        SCOPED(freep) char *line = xasprintf("13:00:%02d.%03d %3000s\n", round % 60, round, "lost");
        for (size_t at = 0, len = strlen(line), piece; at < len; at += piece) {
            piece = 1 + random_next(&seed) % (len - at);
            output_progress_add(&progress, 2, line + at, piece, NOW_MS);
        }
        assert_int_equal(output_progress_take(&progress, NOW_MS), round == 0);
    }
}

TEST(a_flood_hides_neither_a_new_line_nor_a_repeated_one)
{
    SCOPED(buf_done) struct buf flood = {0};
    while (flood.len < 4 * OUTPUT_PROGRESS_BUDGET_BYTES) {
        buf_add_str(&flood, "the same warning\n");
    }
    struct output_progress progress = {0};
    buf_add_str(&flood, "the sa");
    assert_true(says(&progress, flood.data));
    assert_false(says(&progress, "me warning\n"));
    assert_false(says(&progress, "the same warning\n"));
    buf_add_str(&flood, "me warning\nstep 2\n");
    assert_true(says(&progress, flood.data));
}

TEST(a_rules_threshold_warns_and_only_the_learned_limit_ends)
{
    struct stall_timer stall;
    stall_timer_init(&stall, 0, 0);
    stall.warn_ms = 30 * MINUTE_MS;
    assert_int_equal(stall_timer_limit_ms(&stall), STALL_TIMER_FLOOR_MS);
    stall_timer_progress(&stall, 20 * MINUTE_MS);
    for (int silence = 0; silence < 2; silence++) {
        assert_int_equal(stall_timer_limit_ms(&stall), 30 * MINUTE_MS);
        assert_false(stall_timer_declare(&stall, true));
        assert_int_equal(stall_timer_limit_ms(&stall), HOUR_MS);
        assert_int_equal(stall_timer_calm_ms(&stall), 3 * MINUTE_MS);
        assert_int_equal(stall_timer_progress(&stall, stall.progress_ms + 1), 1);
    }
    assert_false(stall_timer_declare(&stall, true) || stall.declared);
    assert_true(stall_timer_declare(&stall, true) && stall.declared);
    stall_timer_progress(&stall, stall.progress_ms + 1);
    assert_true(!stall_timer_declare(&stall, false) && stall.declared);
}

TEST(idle_stalls_at_the_limit_and_busy_at_ten_times_that)
{
    struct stall_timer stall;
    stall_timer_init(&stall, 5000, 1000);
    assert_int_equal(stall_timer_judge(&stall, 5999), STALL_NONE);
    assert_int_equal(stall_timer_judge(&stall, 6000), STALL_IDLE);
    stall_timer_active(&stall, 4000);
    stall_timer_active(&stall, 2000);
    assert_int_equal(stall_timer_judge(&stall, 8999), STALL_NONE);
    assert_int_equal(stall_timer_judge(&stall, 9000), STALL_IDLE);
    stall_timer_active(&stall, 50000);
    assert_int_equal(stall_timer_judge(&stall, 50999), STALL_NONE);
    assert_int_equal(stall_timer_judge(&stall, 51000), STALL_BUSY);
    stall_timer_excuse(&stall, 50000, 50500);
    assert_int_equal(stall_timer_judge(&stall, 51499), STALL_NONE);
}

TEST(only_newer_progress_ends_a_stall_and_only_once)
{
    struct stall_timer stall;
    stall_timer_init(&stall, 5000, 1000);
    stall.declared = true;
    assert_int_equal(stall_timer_progress(&stall, 900), 0);
    assert_true(stall.declared);
    assert_int_equal(stall_timer_progress(&stall, 8000), 7000);
    assert_int_equal(stall_timer_progress(&stall, 9000), 0);
    assert_int_equal(stall_timer_limit_ms(&stall), 5000);
}

TEST(the_learned_limit_follows_the_longest_silence)
{
    struct stall_timer stall;
    stall_timer_init(&stall, 0, 0);
    stall_timer_progress(&stall, SECOND_MS);
    assert_int_equal(stall_timer_limit_ms(&stall), 10 * MINUTE_MS);

    /* The first validation pass is busy, so it is no stall, and it teaches the rhythm. */
    int64_t now_ms = SECOND_MS + 40 * MINUTE_MS;
    stall_timer_active(&stall, now_ms);
    assert_int_equal(stall_timer_judge(&stall, now_ms), STALL_NONE);
    stall_timer_progress(&stall, now_ms);
    stall_timer_progress(&stall, now_ms + SECOND_MS);
    assert_int_equal(stall_timer_limit_ms(&stall), 2 * HOUR_MS);

    stall_timer_progress(&stall, 3 * DAY_MS);
    assert_int_equal(stall_timer_limit_ms(&stall), 6 * HOUR_MS);
}

static void give_signs(struct stall_timer *stall, int count, int64_t gap_ms, bool working)
{
    for (int i = 0; i < count; i++) {
        int64_t at_ms = stall->progress_ms + gap_ms;
        stall_timer_active(stall, working ? at_ms : 0);
        stall_timer_count(stall, at_ms);
        stall_timer_progress(stall, at_ms);
    }
}

TEST(a_steady_pace_earns_a_minute_or_ten_times_the_longest_silence)
{
    struct stall_timer stall;
    stall_timer_init(&stall, 0, 0);
    give_signs(&stall, 1, 40 * SECOND_MS, true); /* imports */
    give_signs(&stall, STALL_TIMER_STEADY_SIGNS - 2, SECOND_MS, true);
    assert_int_equal(stall_timer_limit_ms(&stall), 10 * MINUTE_MS);
    give_signs(&stall, 1, SECOND_MS, true);
    assert_int_equal(stall_timer_limit_ms(&stall), MINUTE_MS);
    give_signs(&stall, 1, 30 * SECOND_MS, true);
    assert_int_equal(stall_timer_limit_ms(&stall), 5 * MINUTE_MS);
    stall.told_pace_ms = 7 * SECOND_MS;
    assert_int_equal(stall_timer_limit_ms(&stall), 70 * SECOND_MS);

    stall_timer_init(&stall, 0, 0);
    give_signs(&stall, 1, 40 * SECOND_MS, false);
    give_signs(&stall, STALL_TIMER_STEADY_SIGNS, SECOND_MS, false);
    assert_int_equal(stall_timer_limit_ms(&stall), 400 * SECOND_MS);
}

TEST(at_a_steady_pace_retries_get_ten_minutes_and_work_a_hundred)
{
    struct stall_timer stall;
    stall_timer_init(&stall, 0, 0);
    give_signs(&stall, STALL_TIMER_STEADY_SIGNS, SECOND_MS, true);
    int64_t now_ms = stall.progress_ms + 10 * MINUTE_MS;
    stall_timer_repeated(&stall, now_ms - 2);
    assert_int_equal(stall_timer_judge(&stall, now_ms - 1), STALL_NONE);
    assert_int_equal(stall_timer_judge(&stall, now_ms), STALL_REPEATING);
    now_ms = stall.progress_ms + 100 * MINUTE_MS;
    stall_timer_active(&stall, now_ms - 2);
    assert_int_equal(stall_timer_judge(&stall, now_ms - 1), STALL_NONE);
    assert_int_equal(stall_timer_judge(&stall, now_ms), STALL_BUSY);
}

TEST(computing_is_told_from_polling_on_any_machine)
{
    assert_true(process_activity_is_computing(1000, 0, 1000));
    assert_true(process_activity_is_computing(10, 990, 1000));
    assert_true(process_activity_is_computing(3, 1400, 1000));
    assert_false(process_activity_is_computing(10, 0, 1000));
    assert_false(process_activity_is_computing(10, 600, 1000));
    assert_false(process_activity_is_computing(0, 1000, 1000));
}

TEST(only_the_jobs_own_gpus_count)
{
    static const char table[] = "0, GPU-aa11, 2, 1\n1, GPU-bb22, 87, 40\n2, GPU-cc33, 100, 0\n"
                                "3, GPU-dd44, [N/A], [N/A]\nnot a row\n";
    assert_int_equal(gpu_activity_parse(table, NULL), GPU_WORKING);
    assert_int_equal(gpu_activity_parse(table, "0,3"), GPU_IDLE);
    assert_int_equal(gpu_activity_parse(table, "0,2"), GPU_SPINNING);
    assert_int_equal(gpu_activity_parse(table, "GPU-aa"), GPU_IDLE);
    assert_int_equal(gpu_activity_parse(table, "GPU-bb,2"), GPU_WORKING);
    assert_int_equal(gpu_activity_parse(table, ""), GPU_IDLE);
    assert_int_equal(gpu_activity_parse(table, "7"), GPU_IDLE);
    assert_int_equal(gpu_activity_parse(table, "MIG-dd44"), GPU_IDLE);
    assert_int_equal(gpu_activity_parse("", NULL), GPU_IDLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_is_progress_unless_only_its_time_has_changed),
        cmocka_unit_test(a_loop_is_graded_by_what_moves_in_its_lines),
        cmocka_unit_test(bare_values_are_progress_in_a_job_that_counts_nothing),
        cmocka_unit_test(a_date_is_data_unless_it_is_todays),
        cmocka_unit_test(a_cycle_of_lines_or_a_spinner_is_progress_only_once),
        cmocka_unit_test(a_bar_that_starts_over_still_advances),
        cmocka_unit_test(a_repeated_line_is_known_however_it_is_cut),
        cmocka_unit_test(a_flood_hides_neither_a_new_line_nor_a_repeated_one),
        cmocka_unit_test(a_rules_threshold_warns_and_only_the_learned_limit_ends),
        cmocka_unit_test(idle_stalls_at_the_limit_and_busy_at_ten_times_that),
        cmocka_unit_test(only_newer_progress_ends_a_stall_and_only_once),
        cmocka_unit_test(the_learned_limit_follows_the_longest_silence),
        cmocka_unit_test(a_steady_pace_earns_a_minute_or_ten_times_the_longest_silence),
        cmocka_unit_test(at_a_steady_pace_retries_get_ten_minutes_and_work_a_hundred),
        cmocka_unit_test(computing_is_told_from_polling_on_any_machine),
        cmocka_unit_test(only_the_jobs_own_gpus_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
