#include <unistd.h>

#include "base/fs.h"
#include "base/vec.h"
#include "bytes.h"
#include "formats/checkpoint.h"

#define FIXTURES "fixtures/formats/"

static enum checkpoint_verdict verdict_of(const void *data, size_t len)
{
    SCOPED(fd_close) int fd = bytes_open(data, len);
    return checkpoint_check(fd, (int64_t)len, NULL);
}

static enum checkpoint_verdict verdict_of_fixture(const char *name)
{
    SCOPED(buf_done) struct buf bytes = bytes_of_file(FIXTURES, name);
    return verdict_of(bytes.data, bytes.len);
}

static struct strv fixtures_in(const char *dir)
{
    struct error err;
    struct strv names = {0};
    assert_ok(fs_list(dir, &names, &err));
    assert_true(names.len > 0);
    return names;
}

/* A cut may go unnoticed while the format is not yet plain to see, and in a pickle after a dot. */
static bool may_be_unknown(const char *name, const struct buf *bytes, size_t len)
{
    if (strstr(name, ".pickle")) {
        return len < 100 || bytes->data[len - 1] == '.';
    }
    return len < (strstr(name, "userblock") ? 520 : 10);
}

TEST(a_whole_file_is_whole_and_every_cut_of_it_torn)
{
    SCOPED(strv_done) struct strv names = fixtures_in(FIXTURES "whole");
    VEC_EACH(name, &names) {
        SCOPED(buf_done) struct buf bytes = bytes_of_file(FIXTURES "whole", *name);
        SCOPED(fd_close) int fd = bytes_open(bytes.data, bytes.len);
        const char *format = *name;
        checkpoint_check(fd, (int64_t)bytes.len, &format);
        assert_string_equal(format, strchr(*name, '.') + 1);
        assert_int_equal(checkpoint_check(fd, (int64_t)bytes.len, NULL), CHECKPOINT_WHOLE);
        for (size_t len = bytes.len; len-- > 0;) {
            assert_int_equal(ftruncate(fd, (off_t)len), 0);
            enum checkpoint_verdict verdict = checkpoint_check(fd, (int64_t)len, NULL);
            if (verdict != CHECKPOINT_TORN &&
                !(verdict == CHECKPOINT_UNKNOWN && may_be_unknown(*name, &bytes, len))) {
                fail_msg("%s cut to %zu bytes gives %d", *name, len, verdict);
            }
        }
        assert_int_equal(lseek(fd, 0, SEEK_CUR), 0);
    }
}

TEST(what_cannot_be_proved_whole_is_unknown_and_its_cuts_are_not_whole)
{
    SCOPED(strv_done) struct strv names = fixtures_in(FIXTURES "unknown");
    VEC_EACH(name, &names) {
        SCOPED(buf_done) struct buf bytes = bytes_of_file(FIXTURES "unknown", *name);
        SCOPED(fd_close) int fd = bytes_open(bytes.data, bytes.len);
        if (checkpoint_check(fd, (int64_t)bytes.len, NULL) != CHECKPOINT_UNKNOWN) {
            fail_msg("%s is not unknown", *name);
        }
        /* A .distcp file is one torch.save after another, and the first is whole by itself. */
        const char *end = memmem(bytes.data, bytes.len, "PK\5\6", 4);
        size_t first_save = end ? (size_t)(end - bytes.data) + 22 : SIZE_MAX;
        for (size_t len = 0; len < bytes.len; len++) {
            bool whole = checkpoint_check(fd, (int64_t)len, NULL) == CHECKPOINT_WHOLE;
            if (whole != (len == first_save)) {
                fail_msg("%s cut to %zu bytes is misjudged", *name, len);
            }
        }
    }
}

TEST(a_whole_file_with_more_after_it_is_not_torn)
{
    SCOPED(strv_done) struct strv names = fixtures_in(FIXTURES "whole");
    VEC_EACH(name, &names) {
        SCOPED(buf_done) struct buf bytes = bytes_of_file(FIXTURES "whole", *name);
        buf_add(&bytes, (char[100]){0}, 100);
        assert_int_equal(verdict_of(bytes.data, bytes.len), CHECKPOINT_UNKNOWN);
    }
}

TEST(hdf5_from_a_killed_writer_is_never_whole)
{
    assert_int_equal(verdict_of_fixture("killed/default-created.h5"), CHECKPOINT_TORN);
    assert_int_equal(verdict_of_fixture("killed/default-writing.h5"), CHECKPOINT_TORN);
    assert_int_equal(verdict_of_fixture("killed/default-flushed.h5"), CHECKPOINT_UNKNOWN);
    assert_int_equal(verdict_of_fixture("killed/latest-created.h5"), CHECKPOINT_TORN);
    assert_int_equal(verdict_of_fixture("killed/latest-writing.h5"), CHECKPOINT_TORN);
    assert_int_equal(verdict_of_fixture("killed/latest-flushed.h5"), CHECKPOINT_TORN);
}

TEST(a_file_that_was_sized_but_not_filled_is_not_whole)
{
    static const char start[] = "\42\0\0\0\0\0\0\0{\"w\":{\"data_offsets\":[0,5000000]}}";
    const int64_t size = (int64_t)sizeof(start) - 1 + 5000000;
    SCOPED(fd_close) int fd = bytes_open(start, sizeof(start) - 1);
    assert_int_equal(ftruncate(fd, size), 0);
    assert_int_equal(checkpoint_check(fd, size, NULL), CHECKPOINT_UNKNOWN);
    assert_int_equal(pwrite(fd, "x", 1, size - 1), 1);
    assert_int_equal(checkpoint_check(fd, size, NULL), CHECKPOINT_WHOLE);
}

TEST(text_that_only_starts_like_json_is_unknown)
{
    static const char *const texts[] = {
        "",
        "\n",
        "12",
        "\"a string",
        "{\"a\":1}\n{\"a\":2}\n",
        "{}\n{\"a\"",
        "[INFO] start",
        "[2024-01-31] x",
        "[1/10] step",
        "[section]\n",
        "{'a': 1}",
        "[1,]",
        "[\"a\nb",
        "[01",
        "[1 2 3]\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        if (verdict_of(texts[i], strlen(texts[i])) != CHECKPOINT_UNKNOWN) {
            fail_msg("'%s' is not unknown", texts[i]);
        }
    }
}

TEST(json_may_be_long_but_not_endlessly_deep)
{
    SCOPED(buf_done) struct buf text = {0};
    buf_add_str(&text, "\xef\xbb\xbf[");
    for (int i = 0; i < 20000; i++) {
        buf_printf(&text, "{\"step\": %d},\r\n", i);
    }
    assert_int_equal(verdict_of(text.data, text.len), CHECKPOINT_TORN);
    buf_add_str(&text, "0]\n");
    assert_int_equal(verdict_of(text.data, text.len), CHECKPOINT_WHOLE);
    memset(text.data, '[', text.len);
    assert_int_equal(verdict_of(text.data, text.len), CHECKPOINT_UNKNOWN);
}

TEST(a_file_that_cannot_be_read_is_unknown)
{
    SCOPED(fd_close) int fd = bytes_open("PK\3\4", 4);
    assert_int_equal(checkpoint_check(fd, 1000, NULL), CHECKPOINT_UNKNOWN);
    assert_int_equal(checkpoint_check(-1, 1000, NULL), CHECKPOINT_UNKNOWN);
}

TEST(damage_to_a_cut_file_does_not_make_it_whole)
{
    uint64_t seed = 7;
    SCOPED(strv_done) struct strv names = fixtures_in(FIXTURES "whole");
    VEC_EACH(name, &names) {
        SCOPED(buf_done) struct buf bytes = bytes_of_file(FIXTURES "whole", *name);
        for (int round = 0; round < 300; round++) {
            char *byte = &bytes.data[random_next(&seed) % bytes.len];
            char kept = TAKE_AND_SET(*byte, (char)random_next(&seed));
            assert_in_range(verdict_of(bytes.data, bytes.len), CHECKPOINT_UNKNOWN, CHECKPOINT_TORN);
            assert_int_not_equal(verdict_of(bytes.data, bytes.len - 3), CHECKPOINT_WHOLE);
            *byte = kept;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_file_is_whole_and_every_cut_of_it_torn),
        cmocka_unit_test(what_cannot_be_proved_whole_is_unknown_and_its_cuts_are_not_whole),
        cmocka_unit_test(a_whole_file_with_more_after_it_is_not_torn),
        cmocka_unit_test(hdf5_from_a_killed_writer_is_never_whole),
        cmocka_unit_test(a_file_that_was_sized_but_not_filled_is_not_whole),
        cmocka_unit_test(text_that_only_starts_like_json_is_unknown),
        cmocka_unit_test(json_may_be_long_but_not_endlessly_deep),
        cmocka_unit_test(a_file_that_cannot_be_read_is_unknown),
        cmocka_unit_test(damage_to_a_cut_file_does_not_make_it_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
