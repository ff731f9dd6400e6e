/* The last finite save outlasts the NaNs that follow it, wherever it is waiting when they come. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "audit.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "inline_worker.h"
#include "mirror/commit/parts_match.h"
#include "mirror/commit/run_seats.h"
#include "party.h"
#include "unit.h"

enum { MAX_HOSTS = 2, VALUES = 2000, MASKED = 100, FAMILY = 7 };

/* The kinds are Finite, Masked with infinities, NaN, Partly NaN, and in lower case those of a
 * format in which nothing is counted. */
static void write_shard(const char *dir, size_t host, int step, char kind)
{
    struct {
        char header[128];
        float values[VALUES];
    } file = {.header = "\x93NUMPY\x01\x00\x76"};
    snprintf(file.header + 10, sizeof(file.header) - 10, "%-117s",
             "{'descr': '<f4', 'fortran_order': False, 'shape': (2000,), }");
    file.header[sizeof(file.header) - 1] = '\n';
    if (kind == 'f' || kind == 'n') {
        memset(file.header, 1, sizeof(file.header));
    }
    for (int i = 0; i < VALUES; i++) {
        bool is_nan = kind == 'N' || (kind == 'P' && i < MASKED);
        file.values[i] = is_nan ? NAN : kind == 'M' && i < MASKED ? INFINITY : (float)step;
    }
    SCOPED(freep) char *name = xasprintf("rank%zu.bin", host);
    SCOPED(freep) char *path = path_join(dir, name);
    struct error err;
    scratch_write(dir, name, "");
    assert_ok(fs_write(path, &file, sizeof(file), 0644, &err));
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{step, 0}, {step, 0}}, 0), 0);
}

struct job {
    char *home;
    struct bucket bucket;
    struct party hosts[MAX_HOSTS];
    size_t count;
};

static void job_begin(struct job *job, size_t count, int64_t gap_ms)
{
    *job = (struct job){.home = scratch_new(), .count = count};
    for (size_t i = 0; i < count; i++) {
        SCOPED(freep) char *dir = xasprintf("%s/%zu", job->home, i);
        struct error err;
        party_init(&job->hosts[i], &job->bucket, dir,
                   (struct mirror_job){"job", 1, i, count, false},
                   (struct save_policy){.gap_ms = gap_ms});
        assert_ok(party_resume(&job->hosts[i], &err));
    }
}

static void job_save(struct job *job, int step, char kind)
{
    for (size_t i = 0; i < job->count; i++) {
        mirror_note(job->hosts[i].mirror,
                    kind == 'n' ? SCRIPT_SIGN_NAN_LOSS : SCRIPT_SIGN_FINITE_LOSS);
        write_shard(job->hosts[i].dir, i, step, kind);
    }
}

static void job_wait(struct job *job)
{
    for (int ticks = 0; ticks < 3; ticks++) {
        party_tick(job->hosts, job->count, SECOND_MS);
    }
}

/* Checks that a restore gives that step, and that the job has stored that many saves. */
static void job_end(struct job *job, enum save_ending ending, int step, char kind, int64_t stored)
{
    SCOPED(freep) char *dir = path_join(job->home, "expected");
    for (size_t i = 0; i < job->count; i++) {
        struct error err;
        assert_ok(party_finish(&job->hosts[i], ending, &err));
        party_done(&job->hosts[i]);
        write_shard(dir, i, step, kind);
    }
    SCOPED(freep) char *expected = audit_describe(dir);
    assert_owned_equal(audit_restore(&job->bucket, 0), expected);
    SCOPED(head_done) struct head head = audit_head(&job->bucket);
    if (job->count == 1) {
        assert_int_equal(head.last_number, stored);
    }
    bucket_done(&job->bucket);
    scratch_free(&job->home);
}

TEST(a_first_save_is_kept_when_a_stop_overwrites_it_with_nans)
{
    for (size_t hosts = 1; hosts <= MAX_HOSTS; hosts++) {
        struct job job;
        job_begin(&job, hosts, MINUTE_MS);
        job_save(&job, 1, 'F');
        job_wait(&job);
        for (size_t i = 0; i < hosts; i++) {
            mirror_note_stop(job.hosts[i].mirror, 0);
        }
        job_wait(&job);
        job_save(&job, 2, 'N');
        job_end(&job, SAVE_ENDING_OBEYED, 1, 'F', 2);
    }
}

TEST(a_slow_link_skips_any_save_but_the_last_finite_one)
{
    static const struct {
        const char *saves;
        int safe;
        int64_t stored;
    } cases[] = {
        {"FN", 1, 2},  {"FFFNNN", 3, 2}, {"FFFF", 4, 1}, {"MMM", 3, 1},    {"MMMN", 3, 2},
        {"FPP", 1, 2}, {"FNNF", 4, 1},   {"FNFN", 3, 2}, {"fffnnn", 3, 2},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases) * MAX_HOSTS; i++) {
        const __typeof__(*cases) *test = &cases[i / MAX_HOSTS];
        struct job job;
        job_begin(&job, 1 + i % MAX_HOSTS, SECOND_MS);
        inline_worker_freeze(true);
        for (int step = 1; test->saves[step - 1]; step++) {
            job_save(&job, step, test->saves[step - 1]);
            job_wait(&job);
        }
        inline_worker_freeze(false);
        job_end(&job, SAVE_ENDING_EXITED, test->safe, test->saves[test->safe - 1], test->stored);
    }
}

/* Each letter is a part that is Finite or NaN, or "-" for a save that the host has skipped. */
static void offer_parts(struct head *head, size_t host, const char *letters, enum seat_state state)
{
    SCOPED(seat_done) struct seat offer = {.version = 1, .state = state};
    offer.news = (struct seat_news){.main_family = FAMILY, .main_bytes = 1};
    for (int64_t step = 1; letters[step - 1]; step++) {
        struct part part = {.serial = 2 * step, .batch = step, .is_whole = true};
        part.is_nan = letters[step - 1] == 'N';
        if (letters[step - 1] != '-') {
            part.folder = xstrdup("");
            marks_set(&part.marks, FAMILY, step);
            VEC_PUSH(&offer.parts, part);
        }
    }
    VEC_PUSH(&head->run.seats, (struct seat){0});
    assert_true(run_seats_absorb(head, host, &offer));
}

TEST(parts_that_wait_make_their_last_finite_save_first)
{
    static const struct {
        const char *parts[MAX_HOSTS];
        int64_t step;
    } cases[] = {
        {{"FFF", "FFF"}, 3},
        {{"FFNN", "FFNN"}, 2},
        {{"FFFF", "FFNN"}, 2},
        {{"FFN", "FNN"}, 1},
        {{"FFN", "F-F"}, 1},
        {{"FN", "-N"}, 2},
        /* A host that is far ahead has its oldest parts joined. */
        {{"FFFNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNN", "FFFN"}, 3},
    };
    for (size_t i = 0; i < 2 * ARRAY_LEN(cases); i++) {
        SCOPED(head_done) struct head head = {0};
        for (size_t host = 0; host < MAX_HOSTS; host++) {
            offer_parts(&head, host, cases[i / 2].parts[host], i % 2 ? SEAT_EXITED : SEAT_TAKEN);
        }
        size_t counts[MAX_HOSTS];
        size_t awaited;
        assert_true(parts_match(&head.run, counts, &awaited));
        for (size_t host = 0; host < MAX_HOSTS; host++) {
            const struct part *parts = head.run.seats.items[host].parts.items;
            if (counts[host] == 0 || parts[counts[host] - 1].batch != cases[i / 2].step) {
                fail_msg("case %zu takes %zu parts of host %zu", i / 2, counts[host], host);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_first_save_is_kept_when_a_stop_overwrites_it_with_nans),
        cmocka_unit_test(a_slow_link_skips_any_save_but_the_last_finite_one),
        cmocka_unit_test(parts_that_wait_make_their_last_finite_save_first),
    };
    return cmocka_run_group_tests(tests, party_setup, NULL);
}
