/* The S3 store against a server that is frozen, slow or failing. Given an s3:// URI, it instead
 * holds that real store to store.h; tests/e2e/test_s3_stores.py does so. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "bytes.h"
#include "fake_clock.h"
#include "store/transfer.h"
#include "sys/thread.h"

#define ODD_KEY "a b+c/é=%41&<?#\r.x"

static const char *root = "s3://bucket/run";
static struct store *store;
static struct progress progress;
static struct error err;

static char byte_at(int64_t offset)
{
    return (char)(offset ^ offset >> 11 ^ offset >> 21);
}

static bool make_bytes(void *arg, void *data, size_t len, int64_t offset, struct error *unused)
{
    (void)arg, (void)unused;
    for (size_t i = 0; i < len; i++) {
        ((char *)data)[i] = byte_at(offset + (int64_t)i);
    }
    return true;
}

static bool check_bytes(void *arg, const void *data, size_t len, int64_t offset,
                        struct error *unused)
{
    (void)unused;
    int64_t *next = arg;
    assert_int_equal(offset, *next);
    for (size_t i = 0; i < len; i += 509) {
        assert_int_equal(((const char *)data)[i], byte_at(offset + (int64_t)i));
    }
    *next += (int64_t)len;
    return true;
}

static const struct store_source pattern = {.read = make_bytes};

static int open_store(__attribute__((unused)) void **state)
{
    progress_init(&progress, MINUTE_MS);
    return !store_open(root, &store, &err);
}

static int close_store(__attribute__((unused)) void **state)
{
    store_free(TAKE(store));
    return 0;
}

/* Takes requests one at a time, reads each at its pace, answers, and hangs up. */
enum { SLOW_BYTES = 600 * 1024, SLOW_STEP_MS = 150 };

struct server {
    int fd;
    bool is_slow;
    const char *answer;
    pthread_t thread;
};

/* Lets time pass each time that the client has seen its bytes move. */
static void dawdle(void)
{
    usleep(100 * 1000);
    if (progress.moved_at_ms == clock_now_ms()) {
        fake_clock_advance(SLOW_STEP_MS);
    }
}

static void *serve(void *arg)
{
    const struct server *server = arg;
    for (int fd; (fd = accept4(server->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
        SCOPED(buf_done) struct buf got = {0};
        ssize_t len;
        do {
            len = read(fd, buf_reserve(&got, 32 * KIB), 32 * KIB);
            buf_set_len(&got, got.len + (size_t)MAX(len, 0));
            if (server->is_slow && got.len < SLOW_BYTES) {
                dawdle();
            }
        } while (len > 0 && !(str_ends(got.data + got.len - MIN(got.len, 6), "==\r\n\r\n")));
        send(fd, server->answer, strlen(server->answer), MSG_NOSIGNAL);
    }
    return NULL;
}

/* Without an answer the server is frozen: only its kernel takes connections and bytes. */
static void server_start(struct server *server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    server->fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(server->fd, SOL_SOCKET, SO_RCVBUF, &(int){32 * KIB}, sizeof(int));
    assert_true(bind(server->fd, &address, sizeof(address)) == 0 && listen(server->fd, 64) == 0 &&
                getsockname(server->fd, &address, &(socklen_t){sizeof(address)}) == 0);
    SCOPED(freep) char *url = xasprintf("http://127.0.0.1:%d", ntohs(address.sin_port));
    setenv("AWS_ENDPOINT_URL", url, true);
    if (server->answer) {
        server->thread = thread_start(serve, server);
    }
}

static void server_done(struct server *server)
{
    shutdown(server->fd, SHUT_RDWR);
    if (server->answer) {
        pthread_join(server->thread, NULL);
    }
    close(server->fd);
}

static bool put(const char *key, int64_t size)
{
    return store_put(store, key, &pattern, size, NULL, &progress, NULL, &err);
}

TEST(keys_are_limited_and_a_frozen_store_times_out)
{
    SCOPED(server_done) struct server server = {0};
    SCOPED(freep) char *long_key = xasprintf("%01021d", 0);
    server_start(&server);
    assert_fails(put(long_key, 1), ERROR_INVALID, "1024 bytes");
    assert_fails(put("\xff", 1), ERROR_INVALID, "'\\xff' cannot be an object");
    assert_ok(store_key_valid(store, long_key + 1, &err));

    progress_set_idle_timeout(&progress, 300);
    assert_fails(put("a", 16 * MIB), ERROR_TRANSIENT,
                 "write s3://bucket/run/a: the store does not answer (gave up after 300ms");
    assert_int_equal(progress.done_bytes, 0);
}

static void *cancel_once_moving(void *arg)
{
    while (progress.done_bytes == 0) {
        clock_sleep_ms(5);
    }
    progress.cancelled = true;
    return arg;
}

TEST(a_call_to_a_frozen_store_can_be_cancelled)
{
    SCOPED(server_done) struct server server = {0};
    server_start(&server);
    progress_set_idle_timeout(&progress, NEVER_MS);
    pthread_t thread = thread_start(cancel_once_moving, NULL);
    assert_fails(put("a", 16 * MIB), ERROR_CANCELLED, "cancelled");
    pthread_join(thread, NULL);
    assert_null(progress_trouble(&progress)); /* it did not take the try's own time limit */
}

/* All of it fits in our socket's buffer, so only the acknowledgements show that it moves. */
TEST(a_slow_upload_outlasts_the_idle_timeout)
{
    SCOPED(server_done)
    struct server server = {
        .is_slow = true,
        .answer = "HTTP/1.1 200 OK\r\nETag: \"e\"\r\nx-amz-checksum-crc32c: AAAAAA==\r\n\r\n"};
    server_start(&server);
    fake_clock_stop();
    progress_set_idle_timeout(&progress, 200);
    int64_t began_ms = clock_now_ms();
    assert_fails(put("a", 700 * KIB), ERROR_CORRUPT, "but the store has AAAAAA==");
    assert_true(clock_now_ms() - began_ms > 200);
    fake_clock_start();
}

TEST(sending_the_same_bytes_again_is_no_progress)
{
    SCOPED(server_done)
    struct server server = {
        .answer = "HTTP/1.1 507 Full\r\n\r\n<Error><Code>Full</Code><Message>No room.</Message>"
                  "</Error>"};
    server_start(&server);
    fake_clock_stop();
    progress_set_idle_timeout(&progress, SECOND_MS);
    assert_fails(put("a", 250 * KIB), ERROR_TRANSIENT,
                 "No room (Full, HTTP 507) (gave up after 1s");
    fake_clock_start();
    assert_int_equal(progress.done_bytes, 0);
}

static bool fail_to_read(void *arg, void *data, size_t len, int64_t offset, struct error *failure)
{
    (void)data, (void)len, (void)offset;
    ++*(int *)arg;
    return error_set(failure, ERROR_TRANSIENT, "the file changed");
}

static size_t inheritable_fds(void)
{
    size_t count = 0;
    for (int fd = 0; fd < 256; fd++) {
        count += fcntl(fd, F_GETFD) == 0;
    }
    return count;
}

TEST(a_failing_source_is_not_retried_and_children_inherit_nothing)
{
    SCOPED(server_done) struct server server = {0};
    server_start(&server);
    size_t before = inheritable_fds();
    int reads = 0;
    struct store_source source = {.read = fail_to_read, .arg = &reads};
    assert_fails(store_put(store, "a", &source, 10, NULL, &progress, NULL, &err), ERROR_TRANSIENT,
                 "the file changed");
    assert_int_equal(reads, 1);
    assert_int_equal(inheritable_fds(), before);
}

static bool write_text(const char *key, const char *text, struct store_condition condition,
                       struct store_object *ret_object)
{
    return store_write(store, key, text, strlen(text), &condition, &progress, ret_object, &err);
}

static char *read_text(const char *key, struct store_object *ret_object)
{
    struct buf text = {0};
    assert_ok(store_read(store, key, KIB, &text, &progress, ret_object, &err));
    return buf_take(&text);
}

static bool note_object(const char *key, const struct store_object *object, void *arg,
                        struct error *unused)
{
    (void)unused;
    strv_addf(arg, "%s %s", key, object->etag);
    return true;
}

static char *listing(const char *prefix)
{
    SCOPED(strv_done) struct strv lines = {0};
    assert_ok(store_list(store, prefix, note_object, &lines, &progress, &err));
    strv_sort(&lines);
    return strv_join(&lines, "|");
}

/* Returns how many bytes came, or -1. */
static int64_t get(const char *key, const struct store_range *range)
{
    int64_t start = range ? range->offset : 0;
    int64_t next = start;
    struct store_sink sink = {check_bytes, &next};
    return store_get(store, key, range, &sink, &progress, NULL, &err) ? next - start : -1;
}

TEST(an_object_has_one_etag_and_conditions_hold)
{
    struct store_object first, seen;
    assert_ok(store_check(store, &progress, &err));
    assert_fails(store_head(store, ODD_KEY, &progress, NULL, &err), ERROR_NOT_FOUND, "no such");
    assert_ok(write_text(ODD_KEY, "one", (struct store_condition){.absent = true}, &first));
    assert_owned_equal(read_text(ODD_KEY, &seen), "one");
    assert_string_equal(seen.etag, first.etag);
    assert_ok(store_head(store, ODD_KEY, &progress, &seen, &err));
    assert_int_equal(seen.size, 3);
    assert_in_range(seen.modified_ms, clock_wall_ms() - HOUR_MS, clock_wall_ms() + SECOND_MS);
    SCOPED(freep) char *line = xasprintf("%s %s", ODD_KEY, seen.etag);
    assert_owned_equal(listing("a b+"), line);

    struct store_condition same = {.etag = first.etag};
    assert_fails(write_text(ODD_KEY, "two", (struct store_condition){.absent = true}, NULL),
                 ERROR_CONFLICT, "412");
    assert_ok(write_text(ODD_KEY, "", same, &seen));
    assert_fails(write_text(ODD_KEY, "three", same, NULL), ERROR_CONFLICT, "412");

    assert_fails(store_copy(store, ODD_KEY, &first, "copy", &progress, NULL, &err), ERROR_CONFLICT,
                 "another writer");
    assert_fails(store_copy(store, "none", &first, "copy", &progress, NULL, &err), ERROR_NOT_FOUND,
                 "no such");
    assert_ok(store_copy(store, ODD_KEY, &seen, "copy", &progress, &first, &err));
    assert_owned_equal(read_text("copy", &seen), "");
    assert_string_equal(seen.etag, first.etag);
}

TEST(ranges_end_with_the_object)
{
    assert_ok(put("range", 1000));
    assert_int_equal(get("range", &(struct store_range){10, 20, NULL}), 20);
    assert_int_equal(get("range", &(struct store_range){990, INT64_MAX, NULL}), 10);
    assert_int_equal(get("range", &(struct store_range){1000, 5, NULL}), 0);
    assert_int_equal(get("range", &(struct store_range){5, 0, NULL}), 0);
    assert_int_equal(progress.done_bytes, 1030);
    assert_fails(get("range", &(struct store_range){1001, 5, NULL}) >= 0, ERROR_INVALID, "outside");
    assert_fails(get("range", &(struct store_range){0, 5, "old"}) >= 0, ERROR_CONFLICT, "changed");
}

/* SeaweedFS gives another kind of ETag at each of these sizes. The last is copied in two parts. */
TEST(large_objects_are_sent_and_copied)
{
    static const int64_t sizes[] = {9 * MIB, 17 * MIB, 129 * MIB};
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        struct store_receipt sent;
        struct store_object copy, seen;
        progress.done_bytes = 0;
        assert_ok(transfer_send(store, "large", &pattern, sizes[i], &progress, &sent, &err));
        assert_int_equal(progress.done_bytes, sizes[i]);
        assert_ok(store_head(store, "large", &progress, &seen, &err));
        assert_true(seen.crc_kind == CRC_NONE || seen.crc == sent.crc32c);
        assert_ok(store_copy(store, "large", &sent.object, "large copy", &progress, &copy, &err));
        assert_ok(store_head(store, "large copy", &progress, &seen, &err));
        assert_string_equal(seen.etag, copy.etag);
        assert_ok(get("large copy", NULL) == sizes[i]);
    }
}

TEST(an_upload_is_invisible_until_complete_and_can_be_aborted)
{
    SCOPED(store_upload_freep) struct store_upload *done = NULL;
    SCOPED(store_upload_freep) struct store_upload *dead = NULL;
    SCOPED(strv_done) struct strv keys = {0};
    struct store_receipt first, again;
    assert_ok(store_upload_begin(store, "up done", &progress, &done, &err));
    assert_fails(store_upload_complete(done, &progress, NULL, &err), ERROR_INVALID, "never sent");
    assert_ok(store_upload_part(done, 1, &pattern, 0, 0, &progress, &err));
    assert_owned_equal(listing("up "), "");
    assert_ok(store_upload_complete(done, &progress, &first, &err));
    assert_ok(store_upload_complete(done, &progress, &again, &err)); /* as after a lost answer */
    assert_string_equal(first.object.etag, again.object.etag);
    assert_int_equal(get("up done", NULL), 0);

    assert_ok(store_upload_begin(store, "up+ dead", &progress, &dead, &err));
    assert_ok(store_upload_part(dead, 1, &pattern, 0, 100, &progress, &err));
    strv_add(&keys, "up+ dead");
    assert_ok(store_abort_uploads(store, &keys, &progress, &err));
    assert_fails(store_upload_complete(dead, &progress, NULL, &err), ERROR_TRANSIENT,
                 "NoSuchUpload");
}

static bool put_one(size_t index, void *keys, struct error *failure)
{
    const char *key = ((struct strv *)keys)->items[index];
    return store_write(store, key, "", 0, NULL, &progress, NULL, failure);
}

TEST(listing_and_deleting_go_past_a_thousand_keys)
{
    SCOPED(strv_done) struct strv keys = {0};
    SCOPED(strv_done) struct strv lines = {0};
    for (int i = 0; i < 1001; i++) {
        strv_addf(&keys, "many/%d &+<", i);
    }
    strv_add(&keys, "many/not in XML \x01");
    assert_ok(thread_each(keys.len, 8, put_one, &keys, &err));
    assert_ok(store_list(store, "many/", note_object, &lines, &progress, &err));
    assert_int_equal(lines.len, keys.len);
    strv_add(&keys, "many/never there");
    assert_ok(store_delete(store, &keys, &progress, &err));
    assert_owned_equal(listing("many/"), "");
}

#define WITH_STORE(test) cmocka_unit_test_setup_teardown(test, open_store, close_store)

int main(int argc, char **argv)
{
    const struct CMUnitTest with_faults[] = {
        WITH_STORE(keys_are_limited_and_a_frozen_store_times_out),
        WITH_STORE(a_call_to_a_frozen_store_can_be_cancelled),
        WITH_STORE(a_slow_upload_outlasts_the_idle_timeout),
        WITH_STORE(sending_the_same_bytes_again_is_no_progress),
        WITH_STORE(a_failing_source_is_not_retried_and_children_inherit_nothing),
    };
    const struct CMUnitTest with_real_store[] = {
        WITH_STORE(an_object_has_one_etag_and_conditions_hold),
        WITH_STORE(ranges_end_with_the_object),
        WITH_STORE(large_objects_are_sent_and_copied),
        WITH_STORE(an_upload_is_invisible_until_complete_and_can_be_aborted),
        WITH_STORE(listing_and_deleting_go_past_a_thousand_keys),
    };
    if (argc > 1) {
        root = argv[1];
        return cmocka_run_group_tests(with_real_store, NULL, NULL);
    }
    clearenv();
    setenv("AWS_ACCESS_KEY_ID", "test", true);
    setenv("AWS_SECRET_ACCESS_KEY", "test", true);
    return cmocka_run_group_tests(with_faults, NULL, NULL);
}
