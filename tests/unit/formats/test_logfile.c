/* The two files that are appended to by processes that may be killed at any byte. */
#include "unit.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "formats/logfile.h"
#include "observe/text/lines.h"
#include "spec/events.h"

static off_t size_of(const char *path)
{
    struct stat st;
    assert_int_equal(stat(path, &st), 0);
    return st.st_size;
}

static void append_text(const char *path, const char *text)
{
    struct error err;
    SCOPED(logfile_writer_freep) struct logfile_writer *writer = NULL;
    assert_ok(logfile_writer_open(path, &writer, &err));
    logfile_append(writer, LOGFILE_STDOUT, text, strlen(text));
}

static char *read_on(struct logfile_reader *reader)
{
    struct error err;
    struct buf text = {0};
    assert_ok(logfile_reader_fill(reader, &err));
    for (struct logfile_record record; logfile_reader_peek(reader, &record);) {
        buf_add(&text, record.data, record.len);
        logfile_reader_skip(reader);
    }
    return buf_take(&text);
}

TEST(a_log_cut_anywhere_goes_on_after_its_last_whole_record)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "log");
    append_text(path, "one");
    off_t first_end = size_of(path);
    for (off_t cut = 0; cut < first_end + 19; cut++) {
        assert_int_equal(unlink(path), 0);
        append_text(path, "one");
        append_text(path, "two");
        assert_int_equal(truncate(path, cut), 0);
        SCOPED(logfile_reader_freep) struct logfile_reader *reader = logfile_reader_new(path);
        assert_owned_equal(read_on(reader), cut >= first_end ? "one" : "");
        append_text(path, "three");
        assert_owned_equal(read_on(reader), "three");
    }
}

TEST(a_log_that_a_power_cut_has_left_as_zeros_is_an_empty_one)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "log");
    scratch_write(dir, "log", "");
    assert_int_equal(truncate(path, 4096), 0);
    SCOPED(logfile_reader_freep) struct logfile_reader *reader = logfile_reader_new(path);
    assert_owned_equal(read_on(reader), "");
    append_text(path, "one");
    assert_owned_equal(read_on(reader), "one");
}

TEST(a_newer_log_is_refused)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "log");
    scratch_write(dir, "log", "spotter-log 002\n");
    struct error err;
    struct logfile_writer *writer;
    assert_false(logfile_writer_open(path, &writer, &err));
    assert_contains(err.text, "newer Spotter");
}

static void note_event(const json_t *event, void *notes)
{
    buf_printf(notes, "%d%s ", (int)json_get_int(event, "Number", 0), json_get_str(event, "Type"));
}

static void append_event(const char *path, const char *type)
{
    struct error err;
    SCOPED(events_done) struct events events = {.fd = -1};
    assert_ok(events_open(path, &events, &err) && events_read(&events, NULL, NULL, &err));
    assert_ok(events_append(&events, type, json_object(), &err));
}

TEST(events_keep_their_numbers_across_a_torn_one)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "events");
    append_event(path, "A");
    append_event(path, "LongerThanTheNext");
    assert_int_equal(truncate(path, size_of(path) - 1), 0);
    append_event(path, "B");
    append_event(path, "C");
    struct error err;
    struct buf notes = {0};
    SCOPED(events_done) struct events events = {.fd = -1};
    assert_ok(events_open(path, &events, &err) && events_read(&events, note_event, &notes, &err));
    assert_owned_equal(buf_take(&notes), "1A 2B 3C ");
}

static void note_line(const char *text, size_t len, int64_t time_ms, void *notes)
{
    (void)time_ms;
    buf_add(notes, text, len);
    buf_add_char(notes, '|');
}

TEST(lines_do_not_depend_on_how_the_bytes_arrive)
{
    const char *text = "a\r\n\n\r1%\r2%\r\r3%\r\nlast";
    for (size_t step = 1; step <= strlen(text); step++) {
        SCOPED(lines_done) struct lines lines = {0};
        struct buf notes = {0};
        for (size_t at = 0; at < strlen(text); at += step) {
            lines_add(&lines, text + at, MIN(step, strlen(text + at)), 1, note_line, &notes);
        }
        lines_flush(&lines, note_line, &notes);
        assert_owned_equal(buf_take(&notes), "a||3%|last|");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_cut_anywhere_goes_on_after_its_last_whole_record),
        cmocka_unit_test(a_log_that_a_power_cut_has_left_as_zeros_is_an_empty_one),
        cmocka_unit_test(a_newer_log_is_refused),
        cmocka_unit_test(events_keep_their_numbers_across_a_torn_one),
        cmocka_unit_test(lines_do_not_depend_on_how_the_bytes_arrive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
