#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/units.h"
#include "cache/cache.h"
#include "unit.h"

enum { SIZE = 100000, ENTRY_BYTES = 102400 };

static struct progress progress;
static char content[SIZE];

static struct cache_key key_of(int number)
{
    return (struct cache_key){{(unsigned char)number, 7}, .size = SIZE};
}

static enum cache_answer claim(struct cache *cache, int number, struct cache_entry *entry)
{
    struct cache_key key = key_of(number);
    return cache_claim(cache, &key, entry);
}

/* The second half goes first. */
static void fill(struct cache_entry *entry)
{
    struct error err;
    assert_ok(fd_pwrite_all(entry->fd, content + SIZE / 2, SIZE / 2, SIZE / 2, &err));
    assert_ok(fd_pwrite_all(entry->fd, content, SIZE / 2, 0, &err));
    assert_true(cache_publish(entry, crc32c_add(0, content, SIZE)));
}

static bool add(struct cache *cache, int number)
{
    SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
    if (claim(cache, number, &entry) != CACHE_CLAIMED) {
        return false;
    }
    fill(&entry);
    return true;
}

static enum cache_answer find(struct cache *cache, int number)
{
    SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
    struct cache_key key = key_of(number);
    return cache_find(cache, &key, &entry);
}

static int open_behind_its_back(const char *dir, int number)
{
    SCOPED(freep) char *path = xasprintf("%s/objects-1/%02x/07%028d", dir, number, 0);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    assert_true(fd >= 0);
    return fd;
}

static void set_age(const char *dir, int number, int64_t age_ms)
{
    SCOPED(fd_close) int fd = open_behind_its_back(dir, number);
    struct timespec then = {.tv_sec = (clock_wall_ms() - age_ms) / SECOND_MS};
    assert_int_equal(futimens(fd, (struct timespec[]){then, then}), 0);
}

static void overwrite(const char *dir, int number, int64_t offset)
{
    SCOPED(fd_close) int fd = open_behind_its_back(dir, number);
    assert_int_equal(pwrite(fd, "????", 4, offset), 4);
}

static struct cache_key key_in(const char *endpoint, const char *root, const char *key,
                               struct store_object object)
{
    SCOPED(strv_done) struct strv env = {0};
    strv_setenv(&env, "AWS_ENDPOINT_URL", endpoint);
    SCOPED(store_freep) struct store *store = NULL;
    struct error err;
    assert_ok(store_open_in(&env, root, &store, &err));
    return cache_key_of(store, key, &object);
}

TEST(a_key_differs_with_the_endpoint_bucket_name_and_version)
{
    const struct store_object object = {.size = 1, .etag = "a"};
    const struct cache_key keys[] = {
        key_in("http://127.0.0.1:1", "s3://bucket", "d/k", object),
        key_in("http://127.0.0.1:2", "s3://bucket", "d/k", object),
        key_in("http://127.0.0.1:1/base", "s3://bucket", "d/k", object),
        key_in("http://127.0.0.1:1", "s3://other", "d/k", object),
        key_in("http://127.0.0.1:1", "s3://bucket", "d/l", object),
        key_in("http://127.0.0.1:1", "s3://bucket", "d/k",
               (struct store_object){.size = 1, .etag = "b"}),
        key_in("http://127.0.0.1:1", "s3://bucket", "d/k",
               (struct store_object){.size = 2, .etag = "a"}),
    };
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        for (size_t j = 0; j < i; j++) {
            assert_memory_not_equal(keys[i].hash, keys[j].hash, sizeof(keys[i].hash));
        }
    }
    const struct cache_key same = key_in("http://127.0.0.1:1", "s3://bucket/d", "k", object);
    assert_memory_equal(same.hash, keys[0].hash, sizeof(same.hash));
}

TEST(one_process_fills_an_entry_and_the_others_then_find_it)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *first = cache_new(dir, -1);
    SCOPED(cache_freep) struct cache *second = cache_new(dir, -1);
    SCOPED(cache_entry_done) struct cache_entry filled = CACHE_ENTRY_NONE;
    SCOPED(cache_entry_done) struct cache_entry found = CACHE_ENTRY_NONE;
    assert_int_equal(find(second, 1), CACHE_MISSING);
    assert_int_equal(claim(first, 1, &filled), CACHE_CLAIMED);
    assert_int_equal(claim(second, 1, &found), CACHE_BUSY);
    fill(&filled);
    assert_int_equal(claim(second, 1, &found), CACHE_FOUND);

    struct error err;
    SCOPED(fd_close) int copy = -1;
    SCOPED(buf_done) struct buf bytes = {0};
    assert_ok(fs_open_nameless(dir, &copy, &err) && cache_copy(&found, copy, &progress, &err) &&
              fd_read_all(copy, MIB, &bytes, &err));
    assert_int_equal(bytes.len, SIZE);
    assert_memory_equal(bytes.data, content, SIZE);
}

TEST(the_claim_of_a_dead_process_is_taken_over_at_once)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    struct cache_entry dead = CACHE_ENTRY_NONE;
    assert_int_equal(claim(cache, 1, &dead), CACHE_CLAIMED);
    assert_int_equal(write(dead.fd, content, SIZE), SIZE);
    close(dead.fd);
    free(dead.sums);
    assert_int_equal(find(cache, 1), CACHE_MISSING);
    assert_true(add(cache, 1));
}

TEST(a_frozen_process_loses_its_claim_and_does_no_harm_when_it_wakes)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    struct cache_entry frozen = CACHE_ENTRY_NONE;
    assert_int_equal(claim(cache, 1, &frozen), CACHE_CLAIMED);
    set_age(dir, 1, 2 * CACHE_CLAIM_IDLE_MS);
    SCOPED(cache_entry_done) struct cache_entry taken = CACHE_ENTRY_NONE;
    assert_int_equal(claim(cache, 1, &taken), CACHE_CLAIMED);
    fill(&frozen);
    assert_int_equal(find(cache, 1), CACHE_BUSY);
    fill(&taken);
    frozen.is_claim = true; /* as if it had failed instead */
    cache_entry_done(&frozen);
    assert_int_equal(find(cache, 1), CACHE_FOUND);
}

TEST(a_read_checks_the_blocks_that_it_touches)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    const int64_t places[] = {SIZE - 4, SIZE + 24}; /* the second block, and its sum */
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
        assert_int_equal(claim(cache, 1, &entry), CACHE_CLAIMED);
        cache_note_bytes(&entry, content + 70000, SIZE - 70000, 70000);
        cache_note_bytes(&entry, content, 70000, 0);
        fill(&entry);
        char data[9000];
        struct error err;
        assert_ok(cache_read(&entry, data, sizeof(data), 60000, &err));
        assert_memory_equal(data, content + 60000, sizeof(data));
        overwrite(dir, 1, places[i]);
        assert_ok(cache_read(&entry, data, sizeof(data), 5, &err));
        assert_false(cache_read(&entry, data, sizeof(data), 60000, &err));
        assert_int_equal(err.kind, ERROR_CORRUPT);
        assert_int_equal(find(cache, 1), CACHE_MISSING);
    }
}

TEST(a_copy_of_a_damaged_entry_fails_and_removes_it)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
    assert_true(add(cache, 1));
    overwrite(dir, 1, SIZE - 4);
    assert_int_equal(claim(cache, 1, &entry), CACHE_FOUND);
    struct error err;
    SCOPED(fd_close) int copy = -1;
    assert_ok(fs_open_nameless(dir, &copy, &err));
    assert_false(cache_copy(&entry, copy, &progress, &err));
    assert_int_equal(err.kind, ERROR_CORRUPT);
    assert_int_equal(find(cache, 1), CACHE_MISSING);
}

TEST(data_larger_than_the_cache_keeps_its_first_part)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, 3 * ENTRY_BYTES);
    for (int number = 0; number < 6; number++) {
        assert_int_equal(add(cache, number), number < 3);
    }
    assert_int_equal(find(cache, 0), CACHE_FOUND);
    cache_new_round(cache);
    assert_true(add(cache, 5));
}

TEST(the_least_recently_used_entry_goes_unless_it_is_pinned)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, 3 * ENTRY_BYTES);
    SCOPED(cache_entry_done) struct cache_entry pinned = CACHE_ENTRY_NONE;
    assert_true(add(cache, 0) && add(cache, 1) && add(cache, 2));
    assert_int_equal(claim(cache, 0, &pinned), CACHE_FOUND);
    set_age(dir, 0, 3 * HOUR_MS);
    set_age(dir, 2, 2 * HOUR_MS);
    set_age(dir, 1, HOUR_MS);
    assert_true(add(cache, 3));
    for (int number = 0; number < 4; number++) {
        assert_int_equal(find(cache, number), number == 2 ? CACHE_MISSING : CACHE_FOUND);
    }
}

TEST(the_cache_gives_way_to_files_that_need_the_disk)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    assert_true(add(cache, 0));
    cache_make_room(cache, MIB);
    assert_int_equal(find(cache, 0), CACHE_FOUND);
    cache_make_room(cache, INT64_MAX / 2);
    assert_int_equal(find(cache, 0), CACHE_MISSING);
    assert_false(add(cache, 0));
    cache_make_room(cache, 0);
    assert_true(add(cache, 0));
}

TEST(the_folder_is_made_private)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    struct stat st;
    assert_int_equal(chmod(dir, 0755), 0);
    assert_true(add(cache, 0));
    assert_int_equal(stat(dir, &st), 0);
    assert_int_equal(st.st_mode & ALLPERMS, 0700);
}

int main(void)
{
    progress_init(&progress, NEVER_MS);
    uint64_t seed = 1;
    for (size_t i = 0; i < SIZE; i++) {
        content[i] = (char)random_next(&seed);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_differs_with_the_endpoint_bucket_name_and_version),
        cmocka_unit_test(one_process_fills_an_entry_and_the_others_then_find_it),
        cmocka_unit_test(the_claim_of_a_dead_process_is_taken_over_at_once),
        cmocka_unit_test(a_frozen_process_loses_its_claim_and_does_no_harm_when_it_wakes),
        cmocka_unit_test(a_read_checks_the_blocks_that_it_touches),
        cmocka_unit_test(a_copy_of_a_damaged_entry_fails_and_removes_it),
        cmocka_unit_test(data_larger_than_the_cache_keeps_its_first_part),
        cmocka_unit_test(the_least_recently_used_entry_goes_unless_it_is_pinned),
        cmocka_unit_test(the_cache_gives_way_to_files_that_need_the_disk),
        cmocka_unit_test(the_folder_is_made_private),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
