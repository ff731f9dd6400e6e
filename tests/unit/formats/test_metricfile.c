#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/units.h"
#include "formats/bytes.h"
#include "observe/metrics/points.h"
#include "unit.h"

static void keep(size_t series, const struct metric_point *point, void *points)
{
    (void)series;
    points_add(points, *point);
}

static bool read_on(struct metricfile_reader *reader, struct points *points, struct error *err)
{
    for (bool more = true; more;) {
        if (!metricfile_read(reader, keep, points, &more, err)) {
            return false;
        }
    }
    return true;
}

static struct points read_whole(const char *path)
{
    SCOPED(metricfile_reader_freep) struct metricfile_reader *reader = metricfile_reader_new(path);
    struct points points = {0};
    struct error err;
    assert_ok(read_on(reader, &points, &err));
    return points;
}

static void append(const char *path, const struct metric_point *points, size_t count)
{
    SCOPED(metricfile_writer_freep) struct metricfile_writer *writer = NULL;
    struct error err;
    assert_ok(metricfile_writer_open(path, &writer, &err));
    for (size_t i = 0; i < count; i++) {
        metricfile_append(writer, &points[i]);
    }
    assert_ok(metricfile_flush(writer, &err));
}

TEST(any_points_come_back_to_a_reader_that_follows_several_writers)
{
    enum { WRITERS = 3, EACH = 12000 };
    static const char *const names[] = {"loss", "", "é/ü", "a,b\n"};
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "m");
    SCOPED(metricfile_reader_freep) struct metricfile_reader *reader = metricfile_reader_new(path);
    SCOPED(points_done) struct points written = {0};
    SCOPED(points_done) struct points read = {0};
    struct error err;
    uint64_t seed = 1;
    for (int i = 0; i < WRITERS * EACH; i++) {
        points_add(&written, (struct metric_point){
                                 .source = METRIC_REGEX + (unsigned)(random_next(&seed) % 4),
                                 .name = names[random_next(&seed) % ARRAY_LEN(names)],
                                 .attempt = i / 20000,
                                 .wall_ms = (int64_t)random_next(&seed),
                                 .step = (int64_t)random_next(&seed),
                                 .value = bytes_double_of(random_next(&seed)),
                                 .rank = i % 300 - 1,
                             });
    }
    for (size_t i = 0; i < WRITERS; i++) {
        assert_ok(read_on(reader, &read, &err));
        append(path, written.items + i * EACH, EACH);
    }
    assert_ok(read_on(reader, &read, &err));
    assert_int_equal(read.len, written.len);
    for (size_t i = 0; i < read.len; i++) {
        const struct metric_point *a = &read.items[i];
        const struct metric_point *b = &written.items[i];
        assert_string_equal(a->name, b->name);
        assert_true(a->source == b->source && a->attempt == b->attempt && a->rank == b->rank);
        assert_true(a->wall_ms == b->wall_ms && a->step == b->step);
        assert_true(bytes_bits_of(a->value) == bytes_bits_of(b->value));
    }
}

TEST(a_writer_goes_on_after_a_cut_or_zeros_at_any_byte)
{
    const struct metric_point first = {METRIC_REGEX, "a", .value = 1};
    const struct metric_point lost = {METRIC_REGEX, "b", .value = 2};
    const struct metric_point later = {METRIC_REGEX, "c", .value = 3};
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "m");
    struct stat one;
    struct error err;
    SCOPED(buf_done) struct buf both = {0};
    append(path, &first, 1);
    assert_int_equal(stat(path, &one), 0);
    append(path, &lost, 1);
    assert_ok(fs_read(path, MIB, &both, &err));
    for (size_t len = 0; len < both.len; len++) {
        assert_ok(fs_write(path, both.data, len, 0600, &err));
        bool has_first = len >= (size_t)one.st_size;
        if (len % 2 == 0 && (has_first || len == 0)) {
            assert_int_equal(truncate(path, 4096), 0);
        }
        append(path, &later, 1);
        SCOPED(points_done) struct points points = read_whole(path);
        assert_int_equal(points.len, 1 + has_first);
        assert_string_equal(points.items[has_first].name, "c");
    }
}

TEST(a_newer_file_is_refused_and_left_alone)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "m");
    scratch_write(dir, "m", "spotter-metrics 003\nmore");
    struct metricfile_writer *writer;
    struct error err;
    assert_false(metricfile_writer_open(path, &writer, &err));
    assert_contains(err.text, "newer Spotter");
    SCOPED(buf_done) struct buf left = {0};
    assert_ok(fs_read(path, MIB, &left, &err));
    assert_string_equal(buf_str(&left), "spotter-metrics 003\nmore");
}

TEST(tags_cannot_crowd_out_definitions_and_names_are_mended)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "m");
    SCOPED(points_done) struct points written = {0};
    for (int i = 0; i < METRIC_MAX_SERIES + 10; i++) {
        SCOPED(freep) char *name = xasprintf("tag%d", i);
        points_add(&written, (struct metric_point){.source = METRIC_TENSORBOARD, .name = name});
    }
    char odd[2000] = {0};
    memset(odd, 0xff, sizeof(odd) - 1);
    points_add(&written, (struct metric_point){.source = METRIC_REGEX, .name = odd});
    append(path, written.items, written.len);
    SCOPED(points_done) struct points read = read_whole(path);
    assert_int_equal(read.len, 3840 + 1);
    assert_int_equal(strlen(read.items[3840].name), METRIC_NAME_MAX_BYTES / 3 * 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_points_come_back_to_a_reader_that_follows_several_writers),
        cmocka_unit_test(a_writer_goes_on_after_a_cut_or_zeros_at_any_byte),
        cmocka_unit_test(a_newer_file_is_refused_and_left_alone),
        cmocka_unit_test(tags_cannot_crowd_out_definitions_and_names_are_mended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
