#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/utf8.h"

TEST(times_are_read_and_written)
{
    static const struct {
        const char *text;
        int64_t ms;
        const char *shown;
    } good[] = {
        {"90", 90000, "1m30s"},  {"90s", 90000, "1m30s"},
        {"5m", 300000, "5m"},    {"1h30m", 5400000, "1h30m"},
        {"500ms", 500, "500ms"}, {"4.2", 4200, "4.2s"},
        {"0", 0, "0s"},          {"1.5d", 129600000, "1d12h"},
    };
    static const char *const bad[] = {"", "m", "-1", "1h30", "1m1h", "1e3", "nan", "5 m", "9999d"};
    struct error err;
    int64_t ms;
    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        assert_ok(units_parse_time(good[i].text, &ms, &err));
        assert_int_equal(ms, good[i].ms);
        assert_string_equal(units_time(ms).text, good[i].shown);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_false(units_parse_time(bad[i], &ms, &err));
    }
}

TEST(sizes_are_read_and_written)
{
    struct error err;
    int64_t bytes;
    assert_ok(units_parse_size("1.5GiB", &bytes, &err));
    assert_string_equal(units_size(bytes).text, "1.5 GiB");
    assert_ok(units_parse_size("64m", &bytes, &err));
    assert_int_equal(bytes, 64 * MIB);
    assert_false(units_parse_size("64x", &bytes, &err));
    assert_false(units_parse_size("99999t", &bytes, &err));
}

TEST(a_long_error_keeps_its_step_and_its_cause)
{
    char path[3000] = {0};
    memset(path, 'x', sizeof(path) - 1);
    struct error err;
    error_errno(&err, ENOENT, "open %s", path);
    error_wrap(&err, "restore");
    assert_int_equal(err.kind, ERROR_NOT_FOUND);
    assert_true(str_starts(err.text, "restore: open xx"));
    assert_true(str_ends(err.text, "xx: No such file or directory"));
}

TEST(the_map_agrees_with_an_array)
{
    enum { KEYS = 300 };
    static char values[KEYS];
    bool present[KEYS] = {0};
    SCOPED(map_done) struct map map = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 20000; step++) {
        size_t i = random_next(&seed) % KEYS;
        char key[24];
        snprintf(key, sizeof(key), "%zu", i);
        bool put = random_next(&seed) % 2;
        void *before = put ? map_put(&map, key, &values[i]) : map_remove(&map, key);
        assert_ptr_equal(before, present[i] ? &values[i] : NULL);
        present[i] = put;
    }
    size_t seen = 0;
    MAP_EACH(entry, &map) {
        seen += present[(char *)entry->value - values];
    }
    assert_int_equal(seen, map.len);
}

TEST(paths_as_text)
{
    assert_owned_equal(path_clean("//a/./b/../../../c/"), "/c");
    assert_owned_equal(path_join("/", "/a"), "/a");
    assert_owned_equal(path_dir("/a"), "/");
    assert_string_equal(path_below("/a/b", "/a"), "b");
    assert_null(path_below("/ab", "/a"));
    assert_true(path_is_confined("a/..b/.c"));
    static const char *const loose[] = {"", "/a", "a/", "a//b", "./a", "a/../b", ".."};
    for (size_t i = 0; i < ARRAY_LEN(loose); i++) {
        assert_false(path_is_confined(loose[i]));
    }
}

TEST(uris_have_one_kept_form)
{
    static const char *const good[][2] = {
        {"s3://bucket", "s3://bucket"},
        {"s3://bucket/a b/%20/", "s3://bucket/a b/%20/"},
        {"file:///a//b/", "file:///a/b"},
        {"/a/./b:c", "file:///a/b:c"},
    };
    static const char *const bad[] = {"", "s3://", "s3:///k", "S3://bucket", "s3:b", "https://h/k"};
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        SCOPED(uri_done) struct uri uri = {0};
        assert_ok(uri_parse(good[i][0], &uri, &err));
        assert_owned_equal(uri_format(&uri), good[i][1]);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_false(uri_parse(bad[i], &(struct uri){0}, &err));
    }
}

TEST(utf8_is_strict)
{
    static const char *const bad[] = {"\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_false(utf8_valid(bad[i], strlen(bad[i])));
    }
    assert_int_equal(utf8_count("a€😀"), 3);
    assert_int_equal(utf8_prefix("a€😀", 2), 4);
    assert_owned_equal(utf8_printable("é\n\xff"), "é\\x0a\\xff");
}

TEST(slips_get_a_suggestion_and_other_words_none)
{
    static const char *const choices[] = {"retries", "output", "checkpoints", "ls", NULL};
    assert_string_equal(str_closest("retires", choices), "retries");
    assert_string_equal(str_closest("check", choices), "checkpoints");
    assert_null(str_closest("banana", choices));
    assert_null(str_closest("x", choices));
}

TEST(nothing_follows_a_link_out_of_a_tree)
{
    SCOPED(scratch_free) char *outside = scratch_new();
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *link = path_join(dir, "link");
    scratch_write(outside, "kept", "");
    assert_int_equal(symlink(outside, link), 0);
    SCOPED(fd_close) int root = open(dir, O_RDONLY | O_CLOEXEC);
    struct error err;
    int parent;
    assert_false(fs_open_parent(root, "link/new", true, &parent, &err));
    assert_false(fs_open_parent(root, "../new", true, &parent, &err));
    assert_ok(tree_remove(dir, &err));
    assert_true(tree_has_files(outside));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_and_written),
        cmocka_unit_test(sizes_are_read_and_written),
        cmocka_unit_test(a_long_error_keeps_its_step_and_its_cause),
        cmocka_unit_test(the_map_agrees_with_an_array),
        cmocka_unit_test(paths_as_text),
        cmocka_unit_test(uris_have_one_kept_form),
        cmocka_unit_test(utf8_is_strict),
        cmocka_unit_test(slips_get_a_suggestion_and_other_words_none),
        cmocka_unit_test(nothing_follows_a_link_out_of_a_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
