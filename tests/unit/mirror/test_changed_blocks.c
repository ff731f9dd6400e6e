/* Finding a stored file's blocks in a new one, and planning the parts that rebuild it. */
#include "base/clock.h"
#include "base/units.h"
#include "mirror/upload/block_match.h"
#include "unit.h"

#define SMALLEST PART_PLAN_SMALLEST_BYTES

static const char origin[] = "base";

static int64_t draw(uint64_t *seed, int64_t below)
{
    return (int64_t)(random_next(seed) % (uint64_t)below);
}

static void assert_legal(const struct part_plan *plan, int64_t size,
                         const struct shared_ranges *shared)
{
    int64_t covered = 0;
    int64_t copied = 0;
    const struct shared_range *range = shared->items;
    assert_in_range(plan->len, 1, STORE_MAX_PARTS);
    VEC_EACH(part, plan) {
        assert_int_equal(part->offset, covered);
        covered += part->len;
        assert_in_range(part->len, covered == size ? 1 : SMALLEST, 5 * GIB);
        if (part->origin) {
            while (range->offset + range->len < covered) {
                assert_true(++range < shared->items + shared->len);
            }
            assert_true(range->offset <= part->offset);
            assert_int_equal(part->origin_offset - range->base_offset,
                             part->offset - range->offset);
            copied += part->len;
        }
    }
    assert_int_equal(covered, size);
    assert_int_equal(copied, plan->copied_bytes);
}

TEST(any_plan_is_legal_and_copies_only_what_is_shared)
{
    uint64_t seed = 19;
    for (int round = 0; round < 2000; round++) {
        int64_t size = 1 + draw(&seed, round % 50 == 0 ? 5120 * GIB : MIB << draw(&seed, 14));
        int64_t scale = MAX(MIB << draw(&seed, 8), size / 50000);
        struct shared_ranges shared = {0};
        int64_t sure = 0;
        for (int64_t at = 0, len; (at += draw(&seed, 2) * draw(&seed, scale)) < size; at += len) {
            len = 1 + draw(&seed, scale);
            len = MIN(len, size - at);
            VEC_PUSH(&shared, (struct shared_range){at, len, draw(&seed, size)});
            sure += len >= 2 * SMALLEST ? len - SMALLEST : 0;
        }
        SCOPED(part_plan_done) struct part_plan plan = part_plan_make(size, &shared, origin);
        assert_legal(&plan, size, &shared);
        assert_true(size > STORE_MAX_PARTS * SMALLEST || plan.copied_bytes >= sure);
        free(shared.items);
    }
}

TEST(a_copy_of_any_size_sends_nothing)
{
    const int64_t sizes[] = {1, MIB, SMALLEST, 129 * MIB + 1, 5120 * GIB};
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        const struct shared_ranges all = {&(struct shared_range){.len = sizes[i]}, 1, 1};
        SCOPED(part_plan_done) struct part_plan plan = part_plan_make(sizes[i], &all, origin);
        assert_legal(&plan, sizes[i], &all);
        assert_int_equal(plan.copied_bytes, sizes[i]);
    }
}

struct sample {
    struct buf bytes;
    struct block_sums blocks;
    int64_t bytes_read;
    struct progress progress;
};

static void sample_done(struct sample *sample)
{
    buf_done(&sample->bytes);
    block_sums_done(&sample->blocks);
}

static void add_noise(struct sample *sample, int64_t len, uint64_t *seed)
{
    size_t start = sample->bytes.len;
    buf_reserve(&sample->bytes, (size_t)len + sizeof(*seed));
    for (size_t at = 0; at < (size_t)len; at += sizeof(*seed)) {
        memcpy(sample->bytes.data + start + at, &(uint64_t){random_next(seed)}, sizeof(*seed));
    }
    buf_set_len(&sample->bytes, start + (size_t)len);
}

static bool read_sample(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    struct sample *sample = arg;
    assert_true(offset >= 0 && (size_t)offset + len <= sample->bytes.len);
    memcpy(data, sample->bytes.data + offset, len);
    sample->bytes_read += (int64_t)len;
    return true;
}

static struct new_file seal(struct sample *sample)
{
    int64_t size = (int64_t)sample->bytes.len;
    block_sums_init(&sample->blocks, size);
    for (int64_t at = 0; at < size; at += MIB) {
        const char *block = sample->bytes.data + at;
        sample->blocks.sums[at / MIB] = block_sum_of(block, (size_t)MIN(size - at, MIB));
        sample->blocks.marks[at / MIB] = size - at >= MIB ? block_mark_of(block) : 0;
    }
    progress_init(&sample->progress, NEVER_MS);
    return (struct new_file){{read_sample, .arg = sample}, size, &sample->progress};
}

/* Pieces of the base are kept, in any order and at any distance, between new bytes. */
TEST(long_pieces_are_found_wherever_they_have_moved)
{
    uint64_t seed = 7;
    SCOPED(sample_done) struct sample base = {0};
    add_noise(&base, 24 * MIB + 77, &seed);
    memset(base.bytes.data + 9 * MIB + 5, 0, 3 * MIB);
    seal(&base);
    for (int round = 0; round < 12; round++) {
        SCOPED(sample_done) struct sample edited = {0};
        int64_t sure = 0;
        for (int piece = 0; piece < 3; piece++) {
            int64_t len = 1 + draw(&seed, 16 * MIB);
            add_noise(&edited, draw(&seed, INT64_C(1) << draw(&seed, 22)), &seed);
            buf_add(&edited.bytes, base.bytes.data + draw(&seed, 24 * MIB - len), (size_t)len);
            sure += len >= 10 * MIB ? len - 3 * MIB : 0;
        }
        const struct new_file file = seal(&edited);
        struct shared_ranges shared = {0};
        struct error err;
        assert_ok(block_match_all(&base.blocks, &file, &edited.blocks, &shared, &err));
        int64_t end = 0;
        VEC_EACH(range, &shared) {
            assert_true(range->offset >= end);
            assert_true(memcmp(edited.bytes.data + range->offset,
                               base.bytes.data + range->base_offset, (size_t)range->len) == 0);
            end = range->offset + range->len;
            sure -= range->len;
        }
        assert_true(sure <= 0);
        free(shared.items);
    }
}

TEST(samples_find_the_base_and_leave_a_new_file_unread)
{
    uint64_t seed = 3;
    SCOPED(sample_done) struct sample base = {0};
    SCOPED(sample_done) struct sample other = {0};
    SCOPED(block_index_done) struct block_index index = {0};
    const struct block_sums *guess;
    struct error err;
    add_noise(&base, 24 * MIB, &seed);
    add_noise(&other, 24 * MIB, &seed);
    seal(&base);
    const struct new_file fresh = seal(&other);
    block_index_add(&index, &base.blocks);
    assert_ok(block_match_guess(&index, &fresh, MIB / 2, &guess, &err));
    assert_null(guess);
    assert_in_range(other.bytes_read, 1, fresh.size / 100);

    block_index_add(&index, &other.blocks);
    const int64_t growths[] = {0, 64, 300 * KIB + 1, 2 * MIB - 1, 3 * MIB + 700 * KIB};
    for (size_t i = 0; i < ARRAY_LEN(growths); i++) {
        SCOPED(sample_done) struct sample grown = {0};
        add_noise(&grown, growths[i], &seed);
        buf_add(&grown.bytes, base.bytes.data, base.bytes.len);
        const struct new_file file = seal(&grown);
        assert_ok(block_match_guess(&index, &file, growths[i], &guess, &err));
        assert_ptr_equal(guess, &base.blocks);
    }
}

/* Later releases must find the blocks of files that this one has stored. */
TEST(the_stored_form_of_a_mark_does_not_change)
{
    SCOPED(block_sums_done) struct block_sums blocks;
    SCOPED(entry_done) struct entry entry = {.size = MIB + 1};
    block_sums_init(&blocks, entry.size);
    blocks.marks[0] = block_mark_of("0123456789abcdef");
    block_sums_format(&blocks, &entry);
    assert_string_equal(entry.marks, "ab43c53b10b8");

    SCOPED(block_sums_done) struct block_sums read = {0};
    assert_true(block_sums_parse(&entry, &read));
    assert_int_equal(read.marks[0], blocks.marks[0]);
    entry.size += MIB;
    assert_false(block_sums_parse(&entry, &read));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_plan_is_legal_and_copies_only_what_is_shared),
        cmocka_unit_test(a_copy_of_any_size_sends_nothing),
        cmocka_unit_test(long_pieces_are_found_wherever_they_have_moved),
        cmocka_unit_test(samples_find_the_base_and_leave_a_new_file_unread),
        cmocka_unit_test(the_stored_form_of_a_mark_does_not_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
