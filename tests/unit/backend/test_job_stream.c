#include "backend/stream/file_feed.h"
#include "backend/stream/piece.h"
#include "backend/stream/stream_writer.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/units.h"
#include "scratch_store.h"
#include "unit.h"

#define EVENTS "attempt-1/algo-1/events"

static char *content_of(const char *dir, const char *name)
{
    SCOPED(freep) char *path = path_join(dir, name);
    struct buf text = {0};
    struct error err;
    assert_ok(fs_read(path, GIB, &text, &err));
    return buf_take(&text);
}

static struct stream_writer *take_over(struct scratch_store *scratch)
{
    SCOPED(stream_head_done) struct stream_head head = {0};
    struct stream_writer *writer = NULL;
    struct error err;
    assert_ok(stream_head_refresh(&head, scratch->store, &scratch->progress, NULL, &err));
    assert_ok(stream_writer_new(scratch->store, &head, scratch->dir, &writer, &err));
    return writer;
}

/* Adds `len` of one letter to the file of events, whose content so far is `whole`. */
static bool write_letters(struct scratch_store *scratch, struct stream_writer *writer,
                          struct buf *whole, char letter, size_t len, struct error *err)
{
    SCOPED(buf_done) struct buf piece = {0};
    piece_add(&piece, EVENTS, (int64_t)whole->len, memset(buf_reserve(whole, len), letter, len),
              len);
    buf_set_len(whole, whole->len + len);
    if (!stream_writer_add(writer, &piece, err)) {
        return false;
    }
    stream_writer_publish(writer, json_object(), true);
    return stream_writer_flush(writer, &scratch->progress, err);
}

static void assert_fetches(struct scratch_store *scratch, int64_t *cursor, const struct buf *whole)
{
    SCOPED(stream_head_done) struct stream_head head = {0};
    struct error err;
    assert_ok(stream_head_refresh(&head, scratch->store, &scratch->progress, NULL, &err));
    assert_ok(
        job_stream_fetch(&head, scratch->store, scratch->dir, cursor, &scratch->progress, &err));
    assert_int_equal(*cursor, head.bytes);
    assert_owned_equal(content_of(scratch->dir, EVENTS), buf_str(whole));
}

TEST(a_reader_gets_every_byte_across_segments_and_writers)
{
    SCRATCH_STORE(scratch);
    SCOPED(buf_done) struct buf whole = {0};
    uint64_t seed = 21;
    int64_t cursor = 0;
    for (int turn = 0; turn < 4; turn++) {
        struct stream_writer *writer = take_over(&scratch);
        for (int i = 0; i < 6; i++) {
            size_t len = 1 + random_next(&seed) % (i % 2 ? 100 : PIECE_MAX_BYTES);
            assert_ok(write_letters(&scratch, writer, &whole, (char)('a' + i), len, &err));
        }
        stream_writer_free(writer);
        assert_fetches(&scratch, &cursor, &whole);
    }
    assert_true(whole.len > 64 * (size_t)STREAM_SEGMENT_BYTES);
    assert_fetches(&scratch, &(int64_t){0}, &whole);
}

TEST(a_writer_that_was_replaced_changes_nothing)
{
    SCRATCH_STORE(scratch);
    SCOPED(buf_done) struct buf whole = {0};
    SCOPED(buf_done) struct buf stale = {0};
    struct stream_writer *old = take_over(&scratch);
    assert_ok(write_letters(&scratch, old, &whole, 'a', 10, &err));
    buf_add_str(&stale, whole.data);
    struct stream_writer *new = take_over(&scratch);
    assert_ok(write_letters(&scratch, new, &whole, 'b', MIB, &err));
    assert_false(write_letters(&scratch, old, &stale, 'x', MIB, &err));
    assert_true(stream_writer_is_replaced(old) && !stream_writer_is_replaced(new));
    stream_writer_free(old);
    stream_writer_free(new);
    assert_fetches(&scratch, &(int64_t){0}, &whole);
}

TEST(a_stream_can_write_only_what_hosts_write)
{
    static const char *const refused[] = {
        "spec.json -1 0\n",          "../logs/algo-1.log 0 0\n", "/logs/algo-1.log 0 0\n",
        "logs/algo-/../x.log 0 0\n", "logs/algo-1.log -2 0\n",   "logs/algo-1.log 0 99999999\n",
        "logs/algo-1.log 0\n",       "logs/algo-1.log 5 1\nx",
    };
    SCOPED(scratch_free) char *dir = scratch_new();
    for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
        struct error err;
        assert_false(piece_apply_all(refused[i], strlen(refused[i]), dir, &(size_t){0}, &err));
        assert_int_equal(err.kind, ERROR_CORRUPT);
    }
}

TEST(a_newer_head_is_refused)
{
    static const char text[] = "{\"Version\": 2}\n";
    struct error err;
    assert_false(stream_head_parse(&(struct stream_head){0}, text, strlen(text), &err));
    assert_contains(err.text, "newer Spotter");
}

TEST(a_feed_gives_whole_records_and_continues_another_file)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(file_feed_done) struct file_feed feed = {.job_dir = dir};
    SCOPED(buf_done) struct buf pieces = {0};
    file_feed_add(&feed, EVENTS, 4, 100);
    scratch_write(dir, EVENTS, "old\none\ntwo\ncut");
    assert_true(file_feed_read(&feed, &pieces));
    assert_false(file_feed_read(&feed, &pieces));
    SCOPED_JSON json_t *sizes = json_pack("{si}", EVENTS, 104);
    file_feed_rewind(&feed, sizes);
    assert_true(file_feed_read(&feed, &pieces));
    assert_string_equal(pieces.data, EVENTS " 100 8\none\ntwo\n" EVENTS " 104 4\ntwo\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_gets_every_byte_across_segments_and_writers),
        cmocka_unit_test(a_writer_that_was_replaced_changes_nothing),
        cmocka_unit_test(a_stream_can_write_only_what_hosts_write),
        cmocka_unit_test(a_newer_head_is_refused),
        cmocka_unit_test(a_feed_gives_whole_records_and_continues_another_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
