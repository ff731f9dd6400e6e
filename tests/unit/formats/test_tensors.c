#include <inttypes.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/str.h"
#include "base/vec.h"
#include "bytes.h"
#include "formats/tensors_map.h"

#define FIXTURES "fixtures/formats/"

static int preads;

/* Stands in for the C library's, to count the calls. */
ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    preads++;
    return syscall(SYS_pread64, fd, buf, nbytes, offset);
}

static const struct dtype {
    const char *name;
    size_t width;
    enum float_kind kind;
    int fraction_bits;
} dtypes[] = {
    {"F64", 8, FLOAT_64, 52},
    {"F32", 4, FLOAT_32, 23},
    {"F16", 2, FLOAT_16, 10},
    {"BF16", 2, FLOAT_BF16, 7},
    {"F8_E5M2", 1, FLOAT_8_E5M2, 2},
    {"F8_E4M3", 1, FLOAT_8_E4M3, 3},
    {"F8_E4M3FNUZ", 1, FLOAT_8_FNUZ, 3},
    {"F8_E8M0", 1, FLOAT_8_E8M0, 0},
    {"U8", 1, FLOAT_NONE, 0},
};

/* Counts one value by its fields, as the definition of its type has them. */
static void count_scalar(const struct dtype *dtype, uint64_t value, struct tensor_counts *counts)
{
    if (dtype->kind == FLOAT_NONE) {
        return;
    }
    counts->values++;
    uint64_t sign_bit = UINT64_C(1) << (8 * dtype->width - 1);
    uint64_t magnitude = value % sign_bit;
    if (dtype->kind == FLOAT_8_FNUZ) {
        counts->nans += value == sign_bit;
    } else if (dtype->kind == FLOAT_8_E8M0) {
        counts->nans += value == UINT8_MAX;
    } else if (dtype->kind == FLOAT_8_E4M3) {
        counts->nans += magnitude == sign_bit - 1;
    } else if (magnitude >> dtype->fraction_bits == (sign_bit - 1) >> dtype->fraction_bits) {
        bool has_fraction = magnitude % (UINT64_C(1) << dtype->fraction_bits) != 0;
        counts->nans += has_fraction;
        counts->infinities += !has_fraction;
    }
}

/* Half the values are an infinity, or one bit away from it. */
static uint64_t random_value(const struct dtype *dtype, uint64_t *seed)
{
    size_t bits = 8 * dtype->width;
    uint64_t all = UINT64_MAX >> (64 - bits);
    uint64_t infinity = all >> 1 >> dtype->fraction_bits << dtype->fraction_bits;
    switch (random_next(seed) % 4) {
    case 0:
        return infinity;
    case 1:
        return infinity ^ UINT64_C(1) << random_next(seed) % bits;
    default:
        return random_next(seed) & all;
    }
}

static void add_value(struct buf *out, size_t width, uint64_t value, bool big_endian)
{
    for (size_t i = 0; i < width; i++) {
        buf_add_char(out, (char)(value >> 8 * (big_endian ? width - 1 - i : i)));
    }
}

static void assert_counts(const char *what, struct tensor_counts actual,
                          struct tensor_counts wanted)
{
    if (actual.values != wanted.values || actual.nans != wanted.nans ||
        actual.infinities != wanted.infinities) {
        fail_msg("%s: %" PRId64 " values, %" PRId64 " NaNs and %" PRId64 " infinities, not %" PRId64
                 ", %" PRId64 " and %" PRId64,
                 what, actual.values, actual.nans, actual.infinities, wanted.values, wanted.nans,
                 wanted.infinities);
    }
}

/* Counts the bytes from `start` to `end`: in one piece if `seed` is NULL, else in random ones. */
static struct tensor_counts count_part(const struct tensor_map *map, const struct buf *file,
                                       size_t start, size_t end, uint64_t *seed)
{
    struct tensor_counter counter = {0};
    size_t longest = seed ? (size_t)2 << random_next(seed) % 14 : 0;
    for (size_t at = start, len; at < end; at += len) {
        len = seed ? random_next(seed) % longest : end - at;
        len = MIN(len, end - at);
        /* In a copy of just its size, a read beyond the piece is a finding. */
        SCOPED(freep) char *piece = memcpy(xmalloc(MAX(len, 1)), file->data + at, len);
        tensor_counter_add(&counter, map, piece, len, (int64_t)at);
    }
    return counter.counts;
}

static struct tensor_map *map_of(const struct buf *file)
{
    SCOPED(fd_close) int fd = bytes_open(file->data, file->len);
    return tensor_map_read(fd, 0, (int64_t)file->len);
}

/* Counts the file as it lies in a spool, after `offset` other bytes and before some more. */
static struct tensor_counts count_file(const struct buf *file, size_t offset, uint64_t *seed)
{
    SCOPED(buf_done) struct buf spool = bytes_random(1, offset);
    buf_add(&spool, file->data, file->len);
    buf_add_str(&spool, "\377\377\377\377\377\377\377\377");
    SCOPED(fd_close) int fd = bytes_open(spool.data, spool.len);
    SCOPED(tensor_map_freep)
    struct tensor_map *map = tensor_map_read(fd, (int64_t)offset, (int64_t)file->len);
    struct tensor_counts counts = count_part(map, file, 0, file->len, seed);
    tensor_map_count_packed(map, fd, (int64_t)offset, &counts);
    assert_int_equal(lseek(fd, 0, SEEK_CUR), 0);
    return counts;
}

static void add_entry(struct buf *entries, const char *dtype, size_t start, size_t end)
{
    buf_printf(entries, "%s\"t%zu\":{\"dtype\":\"%s\",\"data_offsets\":[%zu,%zu]}",
               entries->len > 0 ? "," : "", entries->len, dtype, start, end);
}

static struct buf safetensors_of(const char *entries, const void *data, size_t len)
{
    struct buf file = {0};
    add_value(&file, 8, strlen(entries) + 2, false);
    buf_printf(&file, "{%s}", entries);
    buf_add(&file, data, len);
    return file;
}

static struct buf random_safetensors(uint64_t *seed, struct tensor_counts *counts)
{
    SCOPED(buf_done) struct buf entries = {0};
    SCOPED(buf_done) struct buf data = {0};
    buf_add_char(&data, '\0');
    for (uint64_t tensors = 1 + random_next(seed) % 12; tensors > 0; tensors--) {
        const struct dtype *dtype = &dtypes[random_next(seed) % ARRAY_LEN(dtypes)];
        size_t start = data.len;
        uint64_t most = UINT64_C(2) << random_next(seed) % 12;
        for (uint64_t left = random_next(seed) % most; left > 0; left--) {
            uint64_t value = random_value(dtype, seed);
            add_value(&data, dtype->width, value, false);
            count_scalar(dtype, value, counts);
        }
        add_entry(&entries, dtype->name, start, data.len);
    }
    return safetensors_of(buf_str(&entries), data.data, data.len);
}

TEST(files_of_the_real_writers_have_the_counts_that_those_give)
{
    uint64_t seed = 1;
    SCOPED(buf_done) struct buf table = bytes_of_file(FIXTURES, "tensors.txt");
    assert_true(table.len > 0);
    for (char *rest = table.data, *line; *(line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, " ");
        struct tensor_counts wanted;
        assert_true(str_to_int(strsep(&line, " "), 0, INT64_MAX, &wanted.values));
        assert_true(str_to_int(strsep(&line, " "), 0, INT64_MAX, &wanted.nans));
        assert_true(str_to_int(strsep(&line, " "), 0, INT64_MAX, &wanted.infinities));

        SCOPED(buf_done) struct buf file = bytes_of_file(FIXTURES "tensors", name);
        SCOPED(tensor_map_freep) struct tensor_map *map = map_of(&file);
        assert_int_equal(map != NULL, wanted.values > 0);
        assert_counts(name, count_file(&file, 0, NULL), wanted);
        for (size_t offset = 1; offset < 20; offset++) {
            assert_counts(name, count_file(&file, offset * 1001, &seed), wanted);
        }
    }
}

static void assert_matchers_count(const struct dtype *dtype, const uint64_t *values, size_t count)
{
    for (int big_endian = 0; big_endian < 2; big_endian++) {
        struct tensor_counts wanted = {0};
        SCOPED(buf_done) struct buf data = {0};
        buf_add_char(&data, '\0'); /* which makes the values unaligned */
        for (size_t i = 0; i < count; i++) {
            add_value(&data, dtype->width, values[i], big_endian);
            count_scalar(dtype, values[i], &wanted);
        }
        struct float_type type = {dtype->kind, big_endian};
        struct nonfinite found[] = {floats_count(type, data.data + 1, count),
                                    floats_count_baseline(type, data.data + 1, count)};
        for (size_t i = 0; i < ARRAY_LEN(found); i++) {
            struct tensor_counts actual = {(int64_t)count, found[i].nans, found[i].infinities};
            assert_counts(dtype->name, actual, wanted);
        }
    }
}

TEST(vectors_of_each_size_agree_with_a_scalar_count)
{
    static uint64_t values[1 << 16];
    uint64_t seed = 2;
    for (const struct dtype *dtype = dtypes; dtype->kind != FLOAT_NONE; dtype++) {
        uint64_t all = UINT64_MAX >> (64 - 8 * dtype->width);
        for (size_t i = 0; i < ARRAY_LEN(values); i++) {
            values[i] = random_value(dtype, &seed);
        }
        for (size_t count = 0; count < ARRAY_LEN(values); count += 1 + count / 3) {
            assert_matchers_count(dtype, values, count);
        }

        /* These are all the patterns of the highest 16 bits. */
        for (size_t i = 0; i < ARRAY_LEN(values); i++) {
            values[i] = (uint64_t)i << 48 >> (64 - 8 * dtype->width);
        }
        assert_matchers_count(dtype, values, ARRAY_LEN(values));

        /* A lane that matches every time must not overflow. */
        for (size_t i = 0; i < ARRAY_LEN(values); i++) {
            values[i] = all;
        }
        assert_matchers_count(dtype, values, ARRAY_LEN(values));
    }
}

TEST(any_cutting_into_pieces_gives_the_scalar_count)
{
    uint64_t seed = 3;
    for (int round = 0; round < 300; round++) {
        struct tensor_counts wanted = {0};
        SCOPED(buf_done) struct buf file = random_safetensors(&seed, &wanted);
        for (int cutting = 0; cutting < 4; cutting++) {
            assert_counts("a random file", count_file(&file, 0, &seed), wanted);
        }
    }
}

TEST(two_parts_lose_only_a_value_that_straddles_them)
{
    enum { VALUES = 6, WIDTH = 8 };
    uint64_t seed = 4;
    SCOPED(buf_done) struct buf data = {0};
    for (int i = 0; i < VALUES; i++) {
        add_value(&data, WIDTH, UINT64_C(0xfff0000000000000), false);
    }
    SCOPED(buf_done) struct buf entries = {0};
    add_entry(&entries, "F64", 0, data.len);
    SCOPED(buf_done) struct buf file = safetensors_of(entries.data, data.data, data.len);
    SCOPED(tensor_map_freep) struct tensor_map *map = map_of(&file);
    for (size_t round = 0; round < 30 * file.len; round++) {
        size_t cut = round % file.len;
        struct tensor_counts sum = count_part(map, &file, 0, cut, &seed);
        struct tensor_counts second = count_part(map, &file, cut, file.len, &seed);
        sum.values += second.values;
        sum.nans += second.nans;
        sum.infinities += second.infinities;
        int64_t kept = VALUES - (file.len - cut < data.len && (file.len - cut) % WIDTH != 0);
        assert_counts("two parts", sum, (struct tensor_counts){kept, 0, kept});
    }
}

TEST(a_header_is_believed_only_as_far_as_it_makes_sense)
{
#define F32(offsets) "\"t\":{\"dtype\":\"F32\",\"data_offsets\":[" offsets "]}"
    static const struct {
        const char *entries;
        int64_t values;
        size_t ranges;
    } cases[] = {
        {F32("8,16") "," F32("0,8") "," F32("16,20"), 5, 1},
        {F32("0,8") "," F32("12,16"), 3, 2},
        {F32("0,8") "," F32("0,8") "," F32("4,12"), 2, 1},
        {F32("0,7") "," F32("7,11"), 2, 2},
        {F32("24,999999999999999999"), 2, 1},
        {F32("32,36") "," F32("999999999999999990,999999999999999999"), 0, 0},
        {F32("8,0") "," F32("-4,4"), 0, 0},
        {F32("0,4") ",\"t\":{]," F32("4,8"), 1, 1},
        {"\"__metadata__\":null," F32("0,4"), 1, 1},
        {"\"t\" : { \"data_offsets\" : [ 0 , 8 ] ,\n\"x\":{\"dtype\":1}, \"dtype\" : \"F16\" }", 4,
         1},
        {"\"t\":{\"dtype\":\"F8_E8M0\",\"data_offsets\":[0,3]}," F32("3,7"), 4, 2},
        {"\"t\":{\"dtype\":\"F320\",\"data_offsets\":[0,4]}", 0, 0},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char data[32];
        memset(data, 0xff, sizeof(data));
        SCOPED(buf_done) struct buf file = safetensors_of(cases[i].entries, data, sizeof(data));
        SCOPED(tensor_map_freep) struct tensor_map *map = map_of(&file);
        assert_counts(cases[i].entries, count_file(&file, 0, NULL),
                      (struct tensor_counts){cases[i].values, cases[i].values, 0});
        assert_int_equal(map ? map->ranges.len : 0, cases[i].ranges);
    }
}

TEST(tensors_beyond_the_limit_are_not_counted)
{
    enum { LIMIT = 250000 };
    SCOPED(buf_done) struct buf entries = {0};
    for (size_t i = 0; i <= LIMIT; i++) {
        add_entry(&entries, "F8_E5M2", i, i + 1);
    }
    SCOPED(buf_done) struct buf data = bytes_random(5, LIMIT + 1);
    SCOPED(buf_done) struct buf file = safetensors_of(entries.data, data.data, data.len);
    assert_int_equal(count_file(&file, 0, NULL).values, LIMIT);
}

TEST(a_cut_array_is_counted_as_far_as_it_goes)
{
    SCOPED(buf_done) struct buf file = bytes_of_file(FIXTURES "tensors", "fortran.npy");
    buf_set_len(&file, file.len - 5);
    assert_int_equal(count_file(&file, 0, NULL).values, 7);
}

TEST(a_small_file_of_no_known_format_costs_one_read)
{
    SCOPED(buf_done) struct buf file = bytes_random(6, 4096);
    SCOPED(fd_close) int fd = bytes_open(file.data, file.len);
    preads = 0;
    assert_null(tensor_map_read(fd, 0, (int64_t)file.len));
    assert_int_equal(preads, 1);
}

TEST(a_file_that_is_empty_or_cannot_be_read_has_no_map)
{
    SCOPED(fd_close) int fd = bytes_open("PK\3\4", 4);
    assert_null(tensor_map_read(fd, 0, 0));
    assert_null(tensor_map_read(fd, 0, 4));
    assert_null(tensor_map_read(fd, 0, 1000));
    assert_null(tensor_map_read(-1, 0, 1000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_of_the_real_writers_have_the_counts_that_those_give),
        cmocka_unit_test(vectors_of_each_size_agree_with_a_scalar_count),
        cmocka_unit_test(any_cutting_into_pieces_gives_the_scalar_count),
        cmocka_unit_test(two_parts_lose_only_a_value_that_straddles_them),
        cmocka_unit_test(a_header_is_believed_only_as_far_as_it_makes_sense),
        cmocka_unit_test(tensors_beyond_the_limit_are_not_counted),
        cmocka_unit_test(a_cut_array_is_counted_as_far_as_it_goes),
        cmocka_unit_test(a_small_file_of_no_known_format_costs_one_read),
        cmocka_unit_test(a_file_that_is_empty_or_cannot_be_read_has_no_map),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
