#include <ctype.h>
#include <inttypes.h>

#include "mirror/remote/history.h"
#include "unit.h"

/* Makes a save of each letter, numbered from 1: Whole, Unfinished, Nan, Final, Provisional, or X
 * for one that the job "now" has failed to load. Capitals are that job's, in the head's run. */
static struct head head_of(const char *letters)
{
    struct head head = {.run.number = 2};
    for (const char *letter = letters; *letter; letter++) {
        int kind = toupper(*letter);
        struct save *save = history_add(&head, 0);
        save->state = kind == 'U'   ? SAVE_STATE_UNFINISHED
                      : kind == 'N' ? SAVE_STATE_NAN
                                    : SAVE_STATE_WHOLE;
        save->is_final = kind == 'F';
        save->is_provisional = kind == 'P';
        save->failed_for = kind == 'X' ? xstrdup("now") : NULL;
        save->run = kind == *letter ? 2 : 1;
        save->job = xstrdup(kind == *letter ? "now" : "before");
        head.run.unfinished = *letter == 'U' ? save->number : 0;
    }
    return head;
}

static char *numbers_of(const struct head *head)
{
    struct buf numbers = {0};
    VEC_EACH(save, &head->saves) {
        buf_printf(&numbers, "%s%" PRId64, numbers.len > 0 ? " " : "", save->number);
    }
    return buf_take(&numbers);
}

TEST(each_history_keeps_what_it_must_and_no_more)
{
    static const struct {
        const char *saves;
        int64_t keep;
        const char *kept;
        bool is_live;
        int64_t start;
    } cases[] = {
        /* The last whole saves are kept. */
        {"", 3, .kept = ""},
        {"WW", 3, .kept = "1 2"},
        {"WWWWW", 3, .kept = "3 4 5"},
        {"WWW", 1, .kept = "3"},
        /* So is the newest unfinished one, which costs no whole one. */
        {"WWWU", 3, .kept = "1 2 3 4"},
        {"WuWuU", 1, .kept = "3 5"},
        {"WUWWW", 2, .kept = "2 4 5"},
        {"WUWU", 1, "2 3 4", .is_live = true},
        /* The last finite save stays for as long as a NaN that follows it. */
        {"WWNNNN", 3, .kept = "2 4 5 6"},
        {"WWNU", 1, .kept = "2 3 4"},
        {"WWNWW", 3, .kept = "2 3 4 5"},
        {"WWNWWW", 3, .kept = "4 5 6"},
        {"NNN", 2, .kept = "2 3"},
        /* The final save of each job stays. */
        {"fwfwWWW", 2, .kept = "1 3 6 7"},
        {"WWF", 2, .kept = "2 3"},
        /* A save that a crash could still retract does not count. */
        {"WWP", 1, "2 3", .is_live = true},
        {"WWP", 1, .kept = "3"},
        /* The save that a run went back to stays until that run has a safe one. */
        {"wwww", 2, "1 3 4", .start = 1},
        {"wwwNU", 1, "1 3 4 5", .start = 1},
        {"wwwW", 2, "3 4", .start = 1},
        /* The last save that could not be loaded stays. */
        {"xxwWW", 1, .kept = "2 5"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(head_done) struct head head = head_of(cases[i].saves);
        head.run.keep = cases[i].keep;
        head.run.start = cases[i].start;
        VEC_PUSH(&head.run.seats,
                 (struct seat){.state = cases[i].is_live ? SEAT_TAKEN : SEAT_EXITED});
        /* Each commit prunes, so a second time must change nothing. */
        for (int times = 0; times < 2; times++) {
            history_prune(&head);
            SCOPED(freep) char *kept = numbers_of(&head);
            if (strcmp(kept, cases[i].kept) != 0) {
                fail_msg("%s keeps \"%s\", not \"%s\"", cases[i].saves, kept, cases[i].kept);
            }
        }
    }
}

TEST(each_restore_takes_the_right_save)
{
    static const struct {
        const char *saves;
        const char *job;
        int64_t wanted;
        int64_t chosen; /* 0 for none */
    } cases[] = {
        {"", NULL, 0, 0},
        {"WWW", NULL, 0, 3},
        {"WWNU", NULL, 0, 2},
        {"NU", NULL, 0, 0},
        /* The user may ask for any save that is there. */
        {"WWNU", NULL, 1, 1},
        {"WWNU", NULL, 3, 3},
        {"WWNU", NULL, 4, 4},
        {"WWNU", NULL, 5, 0},
        /* A job that went back goes on from its own saves once it has a safe one. */
        {"wwwU", "now", 1, 1},
        {"wwwWN", "now", 1, 4},
        /* A save that a job has failed to load is passed over, for that job alone. */
        {"wwx", "now", 0, 2},
        {"wxnx", "now", 0, 1},
        {"x", "now", 0, 0},
        {"wwx", "other", 0, 3},
        {"wwx", NULL, 0, 3},
        {"wwwX", "now", 1, 1},
        {"wxwX", "now", 2, 1},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(head_done) struct head head = head_of(cases[i].saves);
        const struct save *save = history_choose(&head, cases[i].job, cases[i].wanted);
        if ((save ? save->number : 0) != cases[i].chosen) {
            fail_msg("case %zu takes save %" PRId64, i, save ? save->number : 0);
        }
    }
}

TEST(a_number_is_given_again_only_on_request)
{
    SCOPED(head_done) struct head head = head_of("WWU");
    history_add(&head, 3);
    assert_owned_equal(numbers_of(&head), "1 2 3");
    assert_int_equal(history_safe(&head)->number, 3);
    history_remove(&head, 3);
    history_add(&head, 0);
    assert_owned_equal(numbers_of(&head), "1 2 4");
}

TEST(a_head_whose_numbers_are_out_of_order_or_range_is_damaged)
{
    static const struct {
        int64_t numbers[2];
        int64_t last_number;
        int64_t unfinished;
        bool is_sound;
    } cases[] = {
        {{1, 2}, 2, 0, true},
        {{3, 7}, 9, 7, true},
        {{0, 2}, 2, 0, false},
        {{-1, 2}, 2, 0, false},
        {{2, 1}, 2, 0, false},
        {{2, 2}, 2, 0, false},
        {{1, 3}, 2, 0, false},
        {{1, 2}, 2, 1, false},
        {{1, 2}, 2, 3, false},
        {{1, 2}, INT64_MAX, 0, false},
        {{1, INT64_MAX}, INT64_MAX, 0, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(head_done) struct head head = head_of("WU");
        SCOPED(head_done) struct head parsed = {0};
        SCOPED(buf_done) struct buf text = {0};
        struct manifest unused[HEAD_OLD_SAVES] = {0};
        struct error err;
        head.saves.items[0].number = cases[i].numbers[0];
        head.saves.items[1].number = cases[i].numbers[1];
        head.last_number = cases[i].last_number;
        head.run.unfinished = cases[i].unfinished;
        head_format(&head, &text);
        bool is_sound = head_parse(&parsed, text.data, text.len, unused, &err);
        if (is_sound != cases[i].is_sound || (!is_sound && err.kind != ERROR_CORRUPT)) {
            fail_msg("case %zu: %s", i, is_sound ? "it is accepted" : err.text);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_history_keeps_what_it_must_and_no_more),
        cmocka_unit_test(each_restore_takes_the_right_save),
        cmocka_unit_test(a_number_is_given_again_only_on_request),
        cmocka_unit_test(a_head_whose_numbers_are_out_of_order_or_range_is_damaged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
