/* Which offers of several hosts make a commit, as stories with no I/O. */
#include <stdio.h>

#include "base/clock.h"
#include "base/str.h"
#include "mirror/multihost/merge_offers.h"
#include "unit.h"

struct world {
    struct pending_parts pool;
    struct manifest manifest;
    struct map written; /* by host and path: the second at which it last was */
    int64_t lives;
};

static void take_seat(struct world *world, struct merge_offers *merge, size_t host)
{
    SCOPED(freep) char *run = pending_parts_run("job", 0, world->pool.seats.len);
    SCOPED(freep) char *holder = xstrdup(world->pool.seats.items[host].writer.id);
    struct offer request = {.host = host, .run = run, .replaces = holder};
    snprintf(request.writer.id, sizeof(request.writer.id), "%jd", (intmax_t)++world->lives);
    merge_offers_seat(merge, &request);
}

static void begin_run(struct world *world, struct merge_offers *merge, size_t hosts)
{
    merge_offers_disband(merge);
    world->pool.job = xstrdup("job");
    for (size_t host = 0; host < hosts; host++) {
        VEC_PUSH(&world->pool.seats, (struct seat){.name = xasprintf("host %zu", host)});
    }
    for (size_t host = 0; host < hosts; host++) {
        take_seat(world, merge, host);
    }
}

static void add_word(struct world *world, struct offer *offer, int64_t second, char *word)
{
    int sign = strchr("?-!~", *word) ? *word++ : '\0';
    SCOPED(freep) char *key = xasprintf("%zu %s", offer->host, word);
    int64_t *last = map_get(&world->written, key) ?: xcalloc(1, sizeof(*last));
    map_put(&world->written, key, last);
    struct piece piece = {.entry = {.type = ENTRY_FILE, .mtime_ns = second * SECOND_NS}};
    if (sign == '?') {
        strv_add(&offer->busy, word);
        return;
    }
    piece.gap_ns = *last ? (second - *last) * SECOND_NS : 0;
    *last = second;
    if (sign == '~') {
        return;
    }
    char *needs = strchr(word, '>');
    if (needs) {
        *needs = '\0';
        strv_split(&piece.needs, needs + 1, ",");
    }
    if (str_ends(word, "/")) {
        word[strlen(word) - 1] = '\0';
        piece.entry.type = ENTRY_DIR;
    }
    piece.path = xstrdup(word);
    piece.place = save_name_of(word, piece.entry.type == ENTRY_DIR);
    piece.entry.type = sign ? ENTRY_NONE : piece.entry.type;
    piece.entry.side = piece.entry.type == ENTRY_FILE ? xstrdup("0") : NULL;
    piece.swept_ns = sign == '!' ? second * SECOND_NS : 0;
    VEC_PUSH(&offer->pieces, piece);
}

static void make_offer(struct world *world, struct merge_offers *merge, const struct strv *words)
{
    char *rest;
    SCOPED(offer_done) struct offer offer = {.host = strtoul(words->items[0], &rest, 10)};
    int64_t second = strtol(rest + 1, NULL, 10);
    assert_true(offer.host < world->pool.seats.len);
    assert_non_null(world->pool.seats.items);
    const struct seat *seat = &world->pool.seats.items[offer.host];
    memcpy(offer.id, seat->writer.id, sizeof(offer.id));
    offer.number = seat->heard + 1;
    offer.since_ms = offer.alive_ms = second * SECOND_MS;
    offer.state = SEAT_TAKEN;
    for (size_t i = 1; i < words->len; i++) {
        if (str_eq(words->items[i], "ends")) {
            offer.state = SEAT_LEFT_CLEAN;
        } else if (str_eq(words->items[i], "stops")) {
            offer.state = SEAT_LEFT_STOPPED;
        } else {
            add_word(world, &offer, second, words->items[i]);
        }
    }
    assert_true(merge_offers_hear(merge, &offer));
    merge_offers_resolve(merge);
}

static char *list_commit(const struct world *world)
{
    SCOPED(strv_done) struct strv lines = {0};
    MAP_EACH(item, &world->manifest.entries) {
        const struct entry *entry = item->value;
        strv_addf(&lines, "%s@%jd", item->key, (intmax_t)(entry->mtime_ns / SECOND_NS));
    }
    strv_sort(&lines);
    return strv_join(&lines, " ");
}

/* "hosts N" begins a run, and "rejoin H" restarts one host. "= PATH@SECOND ..." is the commit.
 * "HOST@SECOND WORD..." is an offer. A word is a file, "folder/", "list>a,b", "?busy", "-removed",
 * "!removed with its whole save", "~written but skipped", "ends" or "stops". */
static void step(struct world *world, const char *line)
{
    SCOPED(merge_offers_done)
    struct merge_offers merge = {.pool = &world->pool, .manifest = &world->manifest};
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, line, " ");
    if (*line == '=') {
        assert_owned_equal(list_commit(world), line + 1 + (line[1] == ' '));
    } else if (str_starts(line, "hosts")) {
        begin_run(world, &merge, strtoul(words.items[1], NULL, 10));
    } else if (str_starts(line, "rejoin")) {
        take_seat(world, &merge, strtoul(words.items[1], NULL, 10));
    } else {
        make_offer(world, &merge, &words);
    }
    /* The next turn is another host's. */
    SCOPED_JSON json_t *stored = pending_parts_format(&world->pool);
    struct error err;
    pending_parts_done(&world->pool);
    assert_ok(pending_parts_parse(&world->pool, stored, &err));
}

static void world_done(struct world *world)
{
    pending_parts_done(&world->pool);
    manifest_done(&world->manifest);
    map_done_with(&world->written, free);
}

static void tell_in(struct world *world, const char *story)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, story, ";");
    VEC_EACH(line, &lines) {
        step(world, str_trim(*line));
    }
}

static void tell(const char *story)
{
    SCOPED(world_done) struct world world = {0};
    tell_in(&world, story);
}

TEST(names_give_the_save)
{
    static const char *const cases[][2] = {
        {"model.pt", ""},
        {"ckpt/rank3.pt", "ckpt/"},
        {"ckpt/__3_0.distcp", "ckpt/"},
        {"rank_3/model-00001-of-00002.safetensors", "rank_#/"},
        {"checkpoint-500/global_step500/zero_pp_rank_1_mp_rank_00_optim.pt", "checkpoint-500"},
        {"checkpoint-500/optimizer_0/__1_0.distcp", "checkpoint-500"},
        {"run7/step-20/a.pt", "run7/step-20"},
        {"3/step-20/a.pt", "#/step-20"},
        {"worker1/20/a.pt", "worker#/20"},
        {"ckpt-20-rank1/a.pt", "ckpt-20-rank#"},
        {"run7/ckpt-20-rank1.pt", "run7/ckpt-20-rank#.pt"},
        {"model_20_1.pt", "model_20_#.pt"},
        {"epoch=1-step=20.ckpt", "epoch=1-step=20.ckpt"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(save_name_done) struct save_name place = save_name_of(cases[i][0], false);
        assert_string_equal(place.save, cases[i][1]);
    }
}

TEST(silent_hosts_neither_hold_up_nor_delete)
{
    tell("hosts 3; 1@1 step-1/ ?db.lock; =; 0@2 step-1/model.pt model.pt;"
         "= model.pt@2 step-1/model.pt@2 step-1@1;"
         "0@3 step-2/model.pt; 2@4 !step-1/model.pt -model.pt;"
         "= model.pt@2 step-1/model.pt@2 step-1@1 step-2/model.pt@3");
}

TEST(of_one_path_the_last_written_counts_and_none_is_awaited)
{
    tell("hosts 2; 1@1 ?step-1/a; 0@2 step-1/a a; 1@1 step-1/a a; = a@2 step-1/a@2;"
         "1@3 step-2/a; 0@4 step-3/a; = a@2 step-1/a@2 step-2/a@3 step-3/a@4");
}

TEST(a_first_save_waits_for_hosts_that_are_busy_with_it_or_that_its_names_imply)
{
    tell("hosts 2; 1@1 ?step-1/b; 0@2 step-1/a; =; 1@2 step-1/b; = step-1/a@2 step-1/b@2");
    tell("hosts 2; 0@1 checkpoint-1/rng_state_0.pth; =; 1@1 checkpoint-1/rng_state_1.pth;"
         "= checkpoint-1/rng_state_0.pth@1 checkpoint-1/rng_state_1.pth@1");
    tell("hosts 2; 0@1 step1/mp_rank_00_model_states.pt; = step1/mp_rank_00_model_states.pt@1");
}

TEST(a_later_save_waits_for_the_hosts_of_the_last_and_so_do_its_pointer_and_removals)
{
    tell("hosts 3; 0@1 s1/a latest; 1@1 s1/b; 0@5 s2/a; 0@6 latest !s1/a;"
         "= latest@1 s1/a@1 s1/b@1; 1@5 s2/b; = latest@6 s2/a@5 s2/b@5");
}

TEST(a_list_of_shards_is_awaited_and_awaits_them)
{
    tell("hosts 3; 1@1 c/__1_0.distcp; 0@1 c/__0_0.distcp; =;"
         "0@2 c/.metadata>__0_0.distcp,__1_0.distcp,__2_0.distcp; =; 2@1 c/__2_0.distcp;"
         "= c/.metadata@2 c/__0_0.distcp@1 c/__1_0.distcp@1 c/__2_0.distcp@1;"
         "0@9 c/__0_0.distcp; 1@9 c/__1_0.distcp; 2@9 c/__2_0.distcp; 0@9 ends; 1@9 ends; 2@9 ends;"
         "= c/.metadata@2 c/__0_0.distcp@1 c/__1_0.distcp@1 c/__2_0.distcp@1");
}

TEST(commits_go_on_behind_a_slow_host)
{
    tell("hosts 2; 0@1 s1/a; 1@1 s1/b; 0@2 s2/a !s1/a latest; 0@3 s3/a !s2/a latest;"
         "0@4 s4/a !s3/a latest; 0@5 s5/a !s4/a latest; = s1/a@1 s1/b@1;"
         "1@2 s2/b; = latest@2 s2/a@2 s2/b@2; 1@4 s4/b; = latest@4 s4/a@4 s4/b@4;"
         "1@3 s3/b s3/; = latest@4 s4/a@4 s4/b@4");
}

TEST(a_save_that_the_deleting_host_skipped_is_never_committed_and_goes_in_the_end)
{
    SCOPED(world_done) struct world world = {0};
    tell_in(&world, "hosts 2; 0@1 s1/a; 1@1 s1/b; 0@4 s4/a !s1/a; 1@4 s4/b; 1@2 s2/b; 1@3 s3/score;"
                    "0@5 ends; 1@5 ends; = s3/score@3 s4/a@4 s4/b@4");
    assert_int_equal(world.pool.parts.len, 1);
    tell_in(&world, "0@6 s6/a !s4/a; 1@6 s6/b; = s3/score@3 s6/a@6 s6/b@6");
    assert_int_equal(world.pool.parts.len, 0);
}

TEST(shards_under_fixed_names_are_matched_by_time)
{
    tell("hosts 2; 0@10 rank0; 1@11 rank1; 0@20 rank0; 0@30 rank0; 0@40 rank0;"
         "= rank0@10 rank1@11; 1@21 ~rank1; 1@31 rank1; = rank0@30 rank1@31;"
         "1@41 ~rank1; 1@51 rank1; = rank0@30 rank1@31; 0@50 rank0; = rank0@50 rank1@51");
}

TEST(waiting_versions_are_limited)
{
    SCOPED(world_done) struct world world = {0};
    tell_in(&world, "hosts 2; 0@1 rank0; 1@1 rank1");
    for (int second = 2; second <= 50; second++) {
        SCOPED(freep) char *line = xasprintf("0@%d rank0", second);
        step(&world, line);
    }
    assert_int_equal(world.pool.parts.len, 32);
    assert_string_equal(world.pool.parts.items->wait_reason,
                        "rank0 is waiting for the part of host 1");
    tell_in(&world, "1@44 ~rank1; 1@45 rank1; = rank0@45 rank1@45");
}

static void tell_each(const char *start, const char *const *ends, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        SCOPED(freep) char *story = xasprintf("%s%s", start, ends[i]);
        tell(story);
    }
}

TEST(only_a_job_that_goes_on_without_a_host_or_a_clean_end_of_all_lifts_the_wait)
{
    static const char *const ends[] = {
        "1@9000; = s1/a@1 s1/b@1", /* it hangs, and the other waits for it */
        "0@20 s3/a; = s1/a@1 s1/b@1; 1@400; = s2/a@10 s3/a@20",
        "0@20 s3/a; 1@400 ?s2/b; = s1/a@1 s1/b@1; 1@500 ?s3/b; = s1/a@1 s1/b@1",
        "1@201 ends; = s1/a@1 s1/b@1; 0@901 ends; = s2/a@10",
        "1@201 ends; 0@901 s3/a; = s2/a@10 s3/a@901",
        "1@201 s3/b stops; 0@202 stops; = s1/a@1 s1/b@1",
    };
    tell_each("hosts 2; 0@1 s1/a; 1@1 s1/b; 0@10 s2/a !s1/a; 1@200;", ends, ARRAY_LEN(ends));
    tell("hosts 2; 0@1 rank0; 1@1 rank1; 0@10 rank0; 1@9000; 0@9001 stops; 1@9001 stops;"
         "= rank0@1 rank1@1");
}

TEST(a_lone_rank_in_a_name_holds_up_the_first_save_only_briefly)
{
    static const char *const ends[] = {
        "1@20; = s1/rank0@1; 0@21 s2/rank0; = s1/rank0@1 s2/rank0@21",
        "1@2 stops; = s1/rank0@1",
        "1@2 ends; = s1/rank0@1",
        "1@20 ?s1/rank1; =; 1@21 ?s1/rank1 stops; =",
        "1@2 s1/rng; =; 1@20 ?s2/rng; = s1/rank0@1 s1/rng@2",
        "0@2 s1/rank1; 1@9000; =; 1@9001 stops; =",
    };
    tell_each("hosts 2; 0@1 s1/rank0; 1@10; =;", ends, ARRAY_LEN(ends));
    tell("hosts 2; 0@1 lora_rank8/a0 lora_rank8/a1; 1@20; = lora_rank8/a0@1 lora_rank8/a1@1");
}

TEST(a_delete_takes_no_file_that_its_writer_still_wants)
{
    static const char *const pairs[][2] = {
        {"fold1/epoch-5/a", "fold2/epoch-5/a"},
        {"0/epoch-5/a", "1/epoch-5/a"},
        {"model_3_100.pt", "model_3_200.pt"},
        {"step5-part1.pt", "step5-part2.pt"},
    };
    for (size_t i = 0; i < ARRAY_LEN(pairs); i++) {
        SCOPED(freep)
        char *story = xasprintf("hosts 2; 0@1 %s; 0@2 %s z; 0@3 !%s; = %s@1 z@2", pairs[i][0],
                                pairs[i][1], pairs[i][1], pairs[i][0]);
        tell(story);
    }
    tell("hosts 2; 0@1 m_3_0.pt z; 1@1 m_3_1.pt; 0@3 !m_3_0.pt; = m_3_1.pt@1 z@1");
    tell("hosts 2; 0@1 s1/best z; 1@1 s1/rng; 1@3 !s1/rng; = s1/best@1 z@1");
    tell("hosts 2; 0@1 s1/a z; 0@5 !s1/a; 0@4 s1/a; = s1/a@4 z@1"); /* renamed into its place */
}

TEST(runs_in_numbered_folders_are_not_one_series)
{
    tell("hosts 2; 0@1 f1/step8/rank0; 1@1 f1/step8/rank1; 0@2 f1/step9/rank0 !f1/step8/rank0;"
         "1@2 f1/step9/rank1; 1@3 f2/step1/rank1; 0@3 f2/step1/rank0; 1@4 f2/step9/rank1;"
         "= f1/step9/rank0@2 f1/step9/rank1@2 f2/step1/rank0@3 f2/step1/rank1@3");
}

TEST(leftovers_never_complete_the_next_attempts_save)
{
    tell("hosts 2; 1@1 s1/rank1; hosts 2; 0@9 s1/rank0; =");
    tell("hosts 2; 1@1 s1/rank1; rejoin 0; 0@9 s1/rank0; =; rejoin 1; 1@9 s1/rank1;"
         "= s1/rank0@9 s1/rank1@9");
}

TEST(another_number_of_hosts_is_awaited_in_full)
{
    tell("hosts 2; 0@1 s1/a0; 1@1 s1/a1; hosts 3; 0@5 s2/a0 !s1/a0; 1@5 s2/a1; = s1/a0@1 s1/a1@1;"
         "2@5 s2/a2; = s2/a0@5 s2/a1@5 s2/a2@5;"
         "hosts 2; 0@9 s3/a0 !s2/a0; 1@9 s3/a1; = s3/a0@9 s3/a1@9");
}

TEST(a_host_deletes_no_more_than_it_had_and_never_the_last_file)
{
    tell("hosts 2; 0@1 logs/ logs/a keep; 1@2 logs/b; 1@3 -logs/b -logs/; = keep@1 logs/a@1 logs@1;"
         "0@9 keep; 1@1 -keep; = keep@9 logs/a@1 logs@1;"
         "0@10 -keep -logs/a; = keep@9 logs/a@1 logs@1");
}

TEST(growing_files_wait_for_no_host_and_a_name_is_a_file_or_a_folder)
{
    tell("hosts 2; 0@1 rank0 a.log; = a.log@1; 0@2 x/ x/y; 1@3 x rank1; = a.log@1 rank0@1 rank1@3 "
         "x@3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_give_the_save),
        cmocka_unit_test(silent_hosts_neither_hold_up_nor_delete),
        cmocka_unit_test(of_one_path_the_last_written_counts_and_none_is_awaited),
        cmocka_unit_test(
            a_first_save_waits_for_hosts_that_are_busy_with_it_or_that_its_names_imply),
        cmocka_unit_test(
            a_later_save_waits_for_the_hosts_of_the_last_and_so_do_its_pointer_and_removals),
        cmocka_unit_test(a_list_of_shards_is_awaited_and_awaits_them),
        cmocka_unit_test(commits_go_on_behind_a_slow_host),
        cmocka_unit_test(
            a_save_that_the_deleting_host_skipped_is_never_committed_and_goes_in_the_end),
        cmocka_unit_test(shards_under_fixed_names_are_matched_by_time),
        cmocka_unit_test(waiting_versions_are_limited),
        cmocka_unit_test(
            only_a_job_that_goes_on_without_a_host_or_a_clean_end_of_all_lifts_the_wait),
        cmocka_unit_test(a_lone_rank_in_a_name_holds_up_the_first_save_only_briefly),
        cmocka_unit_test(a_delete_takes_no_file_that_its_writer_still_wants),
        cmocka_unit_test(runs_in_numbered_folders_are_not_one_series),
        cmocka_unit_test(leftovers_never_complete_the_next_attempts_save),
        cmocka_unit_test(another_number_of_hosts_is_awaited_in_full),
        cmocka_unit_test(a_host_deletes_no_more_than_it_had_and_never_the_last_file),
        cmocka_unit_test(growing_files_wait_for_no_host_and_a_name_is_a_file_or_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
