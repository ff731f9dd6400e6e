#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "scratch_store.h"
#include "store/driver.h"
#include "store/transfer.h"
#include "store/writer.h"

/* A folder store, changed to do what only S3 does. */
static const struct store_driver *real;
static struct store_driver changed;

static struct store_driver *change_driver(struct store *store)
{
    real = store->driver;
    changed = *real;
    store->driver = &changed;
    return &changed;
}

static struct store_object checksum;

static bool head_with_checksum(struct store *store, const char *key, struct progress *progress,
                               struct store_object *ret_object, struct error *err)
{
    bool ok = real->head(store, key, progress, ret_object, err);
    ret_object->crc_kind = checksum.crc_kind;
    ret_object->crc = checksum.crc;
    return ok;
}

struct throng {
    int expected;
    atomic_int at_once;
    atomic_int started;
    atomic_bool was_full;
};

/* The first items wait until as many as expected run at once. */
static bool join_throng(size_t index, void *arg, struct error *err)
{
    (void)index;
    struct throng *throng = arg;
    int at_once = ++throng->at_once;
    throng->was_full |= at_once == throng->expected;
    for (int64_t until_ms = clock_now_ms() + MINUTE_MS;
         !throng->was_full && clock_now_ms() < until_ms;) {
        clock_sleep_ms(5);
    }
    clock_sleep_ms(throng->started++ < throng->expected ? 10 : 0);
    throng->at_once--;
    return (throng->was_full && at_once <= throng->expected) ||
           error_set(err, ERROR_INVALID, "%d at once, not %d", at_once, throng->expected);
}

TEST(only_a_crowd_of_small_objects_far_away_gets_many_connections)
{
    static const struct {
        int64_t size;
        size_t count;
        int64_t round_trip_ms;
        int at_once;
    } cases[] = {
        {64 * KIB, 3000, 50, 256}, {0, 3000, 20, 140},         {0, 3000, 1, 16},
        {0, 320, 50, 40},          {110 * KIB, 3000, 50, 128}, {16 * MIB, 100, 50, 16},
        {16 * MIB, 100, 1, 8},     {GIB, 100, 50, 2},
    };
    SCRATCH_STORE(s);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct throng throng = {.expected = cases[i].at_once};
        struct transfer_batch batch = {s.store, cases[i].count, join_throng, &throng,
                                       .item_bytes = cases[i].size};
        s.store->round_trip_ms = cases[i].round_trip_ms;
        assert_ok(transfer_each(&batch, &err));
        assert_int_equal(throng.started, cases[i].count);
    }
}

static int64_t bytes_in_memory_files(void)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    int64_t bytes = 0;
    assert_ok(fs_list("/proc/self/fd", &names, &err));
    VEC_EACH(name, &names) {
        SCOPED(freep) char *path = path_join("/proc/self/fd", *name);
        char target[64] = "";
        struct stat st;
        if (readlink(path, target, sizeof(target) - 1) > 0 && str_starts(target, "/memfd:part") &&
            stat(path, &st) == 0) {
            bytes += st.st_size;
        }
    }
    return bytes;
}

TEST(streams_side_by_side_take_no_more_memory_than_one)
{
    SCRATCH_STORE(s);
    SCOPED(buf_done) struct buf bytes = bytes_random(1, 25 * MIB);
    struct writer *writers[] = {writer_new(s.store, "a", 0, &s.progress),
                                writer_new(s.store, "b", 0, &s.progress)};
    for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
        assert_ok(writer_add(writers[i], bytes.data, bytes.len, &err));
    }
    assert_in_range(bytes_in_memory_files(), 25 * MIB, 32 * MIB);
    for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
        struct store_receipt receipt;
        assert_ok(writer_finish(writers[i], &receipt, &err));
        assert_int_equal(receipt.crc32c, crc32c_add(0, bytes.data, bytes.len));
        writer_free(writers[i]);
    }
}

TEST(a_large_object_goes_up_and_comes_back_checked)
{
    SCRATCH_STORE(s);
    SCOPED(buf_done) struct buf bytes = bytes_random(1, TRANSFER_RANGE_BYTES + 12345);
    SCOPED(fd_close) int in = bytes_open(bytes.data, bytes.len);
    struct store_source source = transfer_file_source(&in);
    struct store_receipt sent;
    assert_ok(transfer_send(s.store, "big", &source, (int64_t)bytes.len, &s.progress, &sent, &err));
    assert_int_equal(sent.crc32c, crc32c_add(0, bytes.data, bytes.len));

    SCOPED(fd_close) int out = bytes_open("", 0);
    uint32_t crc;
    assert_ok(transfer_fetch(s.store, "big", &sent.object, out, &s.progress, &crc, &err));
    SCOPED(buf_done) struct buf fetched = {0};
    assert_ok(fd_read_all(out, bytes.len, &fetched, &err));
    assert_bytes_equal(&fetched, &bytes);
    assert_int_equal(crc, sent.crc32c);
    assert_int_equal(s.progress.done_bytes, 2 * bytes.len);

    change_driver(s.store)->head = head_with_checksum;
    for (enum crc_kind kind = CRC_32; kind <= CRC_32C; kind++) {
        checksum.crc_kind = kind;
        checksum.crc = crc_add(kind, 0, bytes.data, bytes.len);
        assert_ok(transfer_fetch(s.store, "big", &sent.object, out, &s.progress, NULL, &err));
        checksum.crc ^= 1;
        assert_fails(transfer_fetch(s.store, "big", &sent.object, out, &s.progress, NULL, &err),
                     ERROR_CORRUPT, "store/big: the download is corrupt");
    }
    scratch_store_put(&s, "big", "replaced");
    assert_fails(transfer_fetch(s.store, "big", &sent.object, out, &s.progress, NULL, &err),
                 ERROR_CONFLICT, "store/big");
}

TEST(a_small_object_is_of_the_version_asked_for)
{
    SCRATCH_STORE(s);
    struct store_object old = scratch_store_put(&s, "key", "old");
    SCOPED(fd_close) int out = bytes_open("", 0);
    uint32_t crc;
    assert_ok(transfer_fetch(s.store, "key", &old, out, &s.progress, &crc, &err));
    assert_int_equal(crc, crc32c_add(0, "old", 3));
    scratch_store_put(&s, "key", "new");
    assert_fails(transfer_fetch(s.store, "key", &old, out, &s.progress, &crc, &err), ERROR_CONFLICT,
                 "store/key");
}

/* Any keys at all. Each object holds its key, or nothing if that ends in "0" or "/". */
static const char *odd_keys;

static struct store_object odd_object(const char *key)
{
    bool empty = str_ends(key, "0") || str_ends(key, "/");
    return (struct store_object){.size = empty ? 0 : (int64_t)strlen(key)};
}

static bool odd_key_valid(const struct store *store, const char *key, struct error *err)
{
    (void)store;
    (void)err;
    return *key;
}

static bool odd_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                     struct progress *progress, struct error *err)
{
    (void)store;
    (void)progress;
    SCOPED(strv_done) struct strv keys = {0};
    strv_split(&keys, odd_keys, " ");
    VEC_EACH(key, &keys) {
        struct store_object object = odd_object(*key);
        if (str_starts(*key, prefix) && !visit(*key, &object, arg, err)) {
            return false;
        }
    }
    return true;
}

static bool odd_get(struct store *store, const char *key, const struct store_range *range,
                    const struct store_sink *sink, struct progress *progress,
                    struct store_object *ret_object, struct error *err)
{
    (void)store;
    (void)range;
    *ret_object = odd_object(key);
    progress_advance(progress, ret_object->size);
    return sink->write(sink->arg, key, (size_t)ret_object->size, 0, err);
}

static bool fetch_odd(struct scratch_store *s, const char *keys, const char *prefix,
                      struct error *err)
{
    if (s->store->driver != &changed) {
        change_driver(s->store);
    }
    changed.key_valid = odd_key_valid;
    changed.list = odd_list;
    changed.get = odd_get;
    odd_keys = keys;
    return transfer_fetch_prefix(s->store, prefix, s->root, &s->progress, err);
}

TEST(a_prefix_means_what_it_does_to_sagemaker)
{
    static const struct {
        const char *keys, *prefix, *tree;
    } cases[] = {
        {"d/t/a d/t/b/c d/u", "d/t", "a b/ b/c"},
        {"d/t/a d/t/b/c d/t.csv", "d/t/", "a b/ b/c"},
        {"d/t/a d/t.csv d/t2/b", "d/t", "a t.csv t2/ t2/b"},
        {"d/t.csv d/u.csv", "d/t.csv", "t.csv"},
        {"a b/c", "", "a b/ b/c"},
        {"d/ d/e/ d/f/g/", "d", "e/ f/ f/g/"},
        {"d/", "d/", ""},
        {"d/0 d/0/a d/e0", "d/", "0/ 0/a e0"},
        {"d//a d/./b d/c//e", "d/", "a b c/ c/e"},
        {"d/a d/.spotter/manifest d/e/.spotter/x", "d", "a"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCRATCH_STORE(s);
        assert_ok(fetch_odd(&s, cases[i].keys, cases[i].prefix, &err));
        assert_ok(fetch_odd(&s, cases[i].keys, cases[i].prefix, &err));
        assert_tree(s.root, cases[i].tree);
        assert_int_equal(s.progress.done_bytes, s.progress.total_bytes);
    }
}

TEST(keys_that_cannot_be_files_are_refused)
{
    SCRATCH_STORE(s);
    assert_fails(fetch_odd(&s, "e/a", "d", &err), ERROR_NOT_FOUND, "nothing at");
    assert_fails(fetch_odd(&s, "d/../x", "d", &err), ERROR_INVALID, "d/../x cannot be downloaded");
    assert_fails(fetch_odd(&s, "d/a/../../x/", "d", &err), ERROR_INVALID, "cannot be downloaded");
    assert_tree(s.dir, "store/");
    assert_fails(fetch_odd(&s, "d/a d/a/b", "d", &err), ERROR_INVALID, "needs the name 'a'");
    assert_fails(fetch_odd(&s, "d/d.csv d.csv", "d", &err), ERROR_INVALID, "the name 'd.csv'");
}

TEST(a_download_follows_no_link_in_the_folder)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir, "mkdir store out; printf kept > out/f; ln -s ../out store/d"
                        "; ln -s ../out/f store/f");
    assert_false(fetch_odd(&s, "d/f", "", &err));
    assert_ok(fetch_odd(&s, "f", "", &err));
    assert_file_holds(s.root, "f", "f");
    assert_file_holds(s.dir, "out/f", "kept");
}

TEST(many_objects_all_arrive)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir, "mkdir -p store/d; for i in $(seq 300); do echo $i > store/d/$i; done"
                        "; truncate -s 17M store/d/large");
    SCOPED(freep) char *out = path_join(s.dir, "out");
    assert_ok(transfer_fetch_prefix(s.store, "d", out, &s.progress, &err));
    assert_shell(s.dir, "diff -r store/d out");
    assert_int_equal(s.progress.done_bytes, s.progress.total_bytes);
}

TEST(a_local_input_is_one_folder_or_file)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir, "mkdir -p in/empty in/.spotter; echo 1 > in/a; ln -s a in/l; touch in2");
    SCOPED(freep) char *in = path_join(s.dir, "in");
    SCOPED(freep) char *link = path_join(s.dir, "in/l");
    SCOPED(freep) char *missing = path_join(s.dir, "i");
    assert_ok(transfer_check_input(in, &s.progress, &err));
    assert_fails(transfer_check_input(missing, &s.progress, &err), ERROR_NOT_FOUND, "nothing at");
    assert_fails(transfer_fetch_tree(missing, s.root, &s.progress, &err), ERROR_NOT_FOUND, missing);
    assert_fails(transfer_fetch_tree(s.dir, s.root, &s.progress, &err), ERROR_INVALID, "inside");
    assert_ok(transfer_fetch_tree(in, s.root, &s.progress, &err));
    assert_ok(transfer_fetch_tree(in, s.root, &s.progress, &err));
    assert_tree(s.root, "a empty/ l@");
    assert_ok(transfer_fetch_tree(link, s.root, &s.progress, &err));
    assert_tree(s.root, "a empty/ l");
    assert_int_equal(s.progress.total_bytes, 6);
    assert_int_equal(s.progress.done_bytes, 6);
}

static bool stream(struct scratch_store *s, const struct buf *bytes, size_t len, int64_t expected,
                   struct error *err)
{
    enum { STEP = 1000003 };
    SCOPED(writer_freep)
    struct writer *writer = writer_new(s->store, "key", expected, &s->progress);
    for (size_t done = 0; done < len; done += STEP) {
        if (!writer_add(writer, bytes->data + done, MIN(len - done, STEP), err)) {
            return false;
        }
    }
    struct store_receipt receipt;
    if (!writer_finish(writer, &receipt, err)) {
        return false;
    }
    assert_int_equal(receipt.object.size, len);
    assert_int_equal(receipt.crc32c, crc32c_add(0, bytes->data, len));
    return true;
}

static bool fail_part_two(struct store_upload *upload, int number,
                          const struct store_source *source, int64_t offset, int64_t len,
                          struct progress *progress, struct error *err)
{
    return number == 2 ? error_set(err, ERROR_DENIED, "no second part")
                       : real->upload_part(upload, number, source, offset, len, progress, err);
}

TEST(a_stream_of_any_length_arrives_whole_or_not_at_all)
{
    SCRATCH_STORE(s);
    SCOPED(buf_done) struct buf bytes = bytes_random(2, 40 * MIB + 1);
    assert_ok(stream(&s, &bytes, 0, 0, &err));
    assert_ok(stream(&s, &bytes, 8 * MIB, 0, &err));
    assert_ok(stream(&s, &bytes, 10 * MIB, 75 * GIB, &err));
    assert_ok(stream(&s, &bytes, bytes.len, 0, &err));
    change_driver(s.store)->upload_part = fail_part_two;
    assert_fails(stream(&s, &bytes, 9 * MIB, 0, &err), ERROR_DENIED, "no second part");
    SCOPED(buf_done) struct buf stored = bytes_of_file(s.root, "key");
    assert_bytes_equal(&stored, &bytes);
    assert_tree(s.root, "key");
}

TEST(a_stream_may_be_a_terabyte_longer_than_expected)
{
    for (int64_t expected = 0; expected < 6 * KIB * GIB; expected = 4 * expected + GIB) {
        int64_t total = 0;
        for (int number = 1; number <= STORE_MAX_PARTS; number++) {
            assert_in_range(writer_part_size(expected, number), 5 * MIB, 5 * GIB);
            total += writer_part_size(expected, number);
        }
        assert_true(total >= expected + KIB * GIB);
    }
    assert_int_equal(writer_part_size(70 * GIB, 9000), 8 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_crowd_of_small_objects_far_away_gets_many_connections),
        cmocka_unit_test(streams_side_by_side_take_no_more_memory_than_one),
        cmocka_unit_test(a_large_object_goes_up_and_comes_back_checked),
        cmocka_unit_test(a_small_object_is_of_the_version_asked_for),
        cmocka_unit_test(a_prefix_means_what_it_does_to_sagemaker),
        cmocka_unit_test(keys_that_cannot_be_files_are_refused),
        cmocka_unit_test(a_download_follows_no_link_in_the_folder),
        cmocka_unit_test(many_objects_all_arrive),
        cmocka_unit_test(a_local_input_is_one_folder_or_file),
        cmocka_unit_test(a_stream_of_any_length_arrives_whole_or_not_at_all),
        cmocka_unit_test(a_stream_may_be_a_terabyte_longer_than_expected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
