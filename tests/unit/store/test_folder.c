#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "fake_clock.h"
#include "scratch_store.h"
#include "store/draft.h"
#include "store/keylock.h"
#include "store/transfer.h"
#include "sys/lock.h"
#include "sys/thread.h"

static bool note_key(const char *key, const struct store_object *object, void *keys,
                     struct error *err)
{
    (void)object;
    (void)err;
    strv_add(keys, key);
    return true;
}

static void assert_listed(struct scratch_store *s, const char *prefix, const char *expected)
{
    struct error err;
    SCOPED(strv_done) struct strv keys = {0};
    assert_ok(store_list(s->store, prefix, note_key, &keys, &s->progress, &err));
    strv_sort(&keys);
    assert_owned_equal(strv_join(&keys, " "), expected);
}

static bool write_if(struct scratch_store *s, const char *key, const char *text,
                     struct store_condition condition, struct error *err)
{
    return store_write(s->store, key, text, strlen(text), &condition, &s->progress, NULL, err);
}

static bool put(struct scratch_store *s, const char *key, struct error *err)
{
    return write_if(s, key, "x", (struct store_condition){0}, err);
}

static bool delete_keys(struct scratch_store *s, const char *names, struct error *err)
{
    SCOPED(strv_done) struct strv keys = {0};
    strv_split(&keys, names, " ");
    return store_delete(s->store, &keys, &s->progress, err);
}

static int wait_for(pid_t pid)
{
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

TEST(an_object_is_an_ordinary_file)
{
    SCRATCH_STORE(s);
    struct store_object found;
    assert_ok(store_check(s.store, &s.progress, &err));
    assert_listed(&s, "", "");
    assert_fails(store_head(s.store, "a/b", &s.progress, &found, &err), ERROR_NOT_FOUND,
                 "store/a/b");
    assert_tree(s.dir, "");

    struct store_object written = scratch_store_put(&s, "a/b", "hello");
    scratch_store_put(&s, "\xff \n", "");
    assert_tree(s.root, "a/ a/b \xff \n");
    assert_file_holds(s.root, "a/b", "hello");
    assert_ok(store_head(s.store, "a/b", &s.progress, &found, &err));
    assert_string_equal(found.etag, written.etag);
    assert_int_equal(found.size, 5);
    assert_int_equal(s.progress.done_bytes, 5);
    assert_fails(store_head(s.store, "a", &s.progress, &found, &err), ERROR_NOT_FOUND, "store/a");
    assert_fails(store_head(s.store, "a/b/c", &s.progress, &found, &err), ERROR_NOT_FOUND, "a/b/c");

    SCOPED(buf_done) struct buf text = {0};
    assert_fails(store_read(s.store, "a/b", 4, &text, &s.progress, NULL, &err), ERROR_INVALID,
                 "a/b: larger than the limit");
    assert_ok(store_read(s.store, "a/b", 5, &text, &s.progress, NULL, &err));
    assert_string_equal(buf_str(&text), "hello");
}

TEST(every_version_has_its_own_etag)
{
    SCRATCH_STORE(s);
    SCOPED(strv_done) struct strv etags = {0};
    for (int i = 0; i < 20; i++) {
        struct store_object object = scratch_store_put(&s, "key", i % 2 ? "a" : "b");
        assert_false(strv_has(&etags, object.etag));
        strv_add(&etags, object.etag);
    }
}

static bool append_range(void *out, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    buf_printf(out, "%jd:%.*s", (intmax_t)offset, (int)len, (const char *)data);
    return true;
}

TEST(a_range_comes_from_one_version)
{
    SCRATCH_STORE(s);
    struct store_object first = scratch_store_put(&s, "key", "0123456789");
    SCOPED(buf_done) struct buf out = {0};
    struct store_sink sink = {append_range, &out};
    struct store_range range = {3, 4, first.etag};
    assert_ok(store_get(s.store, "key", &range, &sink, &s.progress, NULL, &err));
    assert_string_equal(buf_str(&out), "3:3456");
    scratch_store_put(&s, "key", "9876543210");
    assert_fails(store_get(s.store, "key", &range, &sink, &s.progress, NULL, &err), ERROR_CONFLICT,
                 "store/key");
}

TEST(a_listing_goes_by_prefix)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir,
                 "mkdir -p store/a/b store/ab store/empty; cd store; touch a/b/c a/x ab/y a.z z"
                 "; touch " DRAFT_PREFIX "1; ln -s z link; ln -s a alias; mkfifo pipe");
    assert_listed(&s, "", "a.z a/b/c a/x ab/y z");
    assert_listed(&s, "a", "a.z a/b/c a/x ab/y");
    assert_listed(&s, "a/", "a/b/c a/x");
    assert_listed(&s, "a/b/c", "a/b/c");
    assert_listed(&s, "../", "");
}

TEST(no_key_reaches_outside_the_root)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir, "mkdir store out; printf kept > out/f; ln -s ../out store/d"
                        "; ln -s ../out/f store/f");
    static const char *const bad[] = {
        "", "/a", "a/", "a//b", "../out/f", "a/./b", ".spotter-draft-1"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_fails(put(&s, bad[i], &err), ERROR_INVALID, "cannot be a file in");
    }
    SCOPED(freep) char *too_long = xasprintf("%0256d", 0);
    assert_fails(put(&s, too_long, &err), ERROR_INVALID, "255 bytes");

    SCOPED(buf_done) struct buf text = {0};
    assert_fails(store_read(s.store, "d/f", 9, &text, &s.progress, NULL, &err), ERROR_NOT_FOUND,
                 "d/f");
    assert_fails(store_read(s.store, "f", 9, &text, &s.progress, NULL, &err), ERROR_NOT_FOUND,
                 "/f");
    assert_fails(put(&s, "d/f", &err), ERROR_INVALID, "in the way");
    assert_ok(delete_keys(&s, "d/f", &err));
    assert_ok(put(&s, "f", &err));
    assert_tree(s.dir, "out/ out/f store/ store/d@ store/f");
    assert_file_holds(s.dir, "out/f", "kept");
}

TEST(a_name_is_a_file_or_a_folder)
{
    SCRATCH_STORE(s);
    assert_ok(put(&s, "a/b", &err));
    assert_fails(put(&s, "a", &err), ERROR_INVALID, "a folder is in the way");
    assert_fails(put(&s, "a/b/c", &err), ERROR_INVALID, "in the way");
    assert_shell(s.root, "mkdir empty");
    assert_ok(put(&s, "empty", &err));
    assert_tree(s.root, "a/ a/b empty");
}

TEST(a_root_that_is_a_file_fails_the_check)
{
    SCRATCH_STORE(s);
    scratch_write(s.dir, "store", "");
    assert_fails(store_check(s.store, &s.progress, &err), ERROR_INVALID, "is not a folder");
}

TEST(deleting_prunes_emptied_folders)
{
    SCRATCH_STORE(s);
    assert_ok(delete_keys(&s, "missing", &err));
    assert_ok(put(&s, "a/b/c/d", &err) && put(&s, "a/e", &err));
    assert_ok(delete_keys(&s, "a/b/c/d missing/too a", &err));
    assert_tree(s.root, "a/ a/e");
    assert_ok(delete_keys(&s, "a/e", &err));
    assert_tree(s.dir, "store/");
}

static bool put_and_delete(size_t index, void *s, struct error *err)
{
    SCOPED(freep) char *key = xasprintf("a/b/%zu", index);
    return put(s, key, err) && delete_keys(s, key, err);
}

TEST(pruning_does_not_fail_a_write_beside_it)
{
    SCRATCH_STORE(s);
    assert_ok(thread_each(100, 3, put_and_delete, &s, &err));
    assert_listed(&s, "", "");
}

TEST(a_failed_condition_changes_nothing)
{
    SCRATCH_STORE(s);
    const struct store_condition absent = {.absent = true};
    assert_ok(write_if(&s, "key", "1", absent, &err));
    assert_fails(write_if(&s, "key", "2", absent, &err), ERROR_CONFLICT, "store/key");
    assert_file_holds(s.root, "key", "1");
    struct store_object object = scratch_store_put(&s, "key", "3");
    const struct store_condition same = {.etag = object.etag};
    assert_ok(write_if(&s, "key", "4", same, &err));
    assert_fails(write_if(&s, "key", "5", same, &err), ERROR_CONFLICT, "store/key");
    assert_fails(write_if(&s, "other", "6", same, &err), ERROR_CONFLICT, "store/other");
    assert_file_holds(s.root, "key", "4");
    assert_tree(s.root, "key");
}

static int hold_lock(const struct scratch_store *s, const char *name)
{
    struct error err;
    int fd;
    SCOPED(freep) char *path = xasprintf("%s/" KEYLOCK_PREFIX "%s", s->root, name);
    assert_ok(lock_take(path, &fd, &err));
    return fd;
}

TEST(a_lock_that_is_never_released_is_waited_for_only_so_long)
{
    SCRATCH_STORE(s);
    struct store_object object = scratch_store_put(&s, "key", "1");
    SCOPED(fd_close) int fd = hold_lock(&s, "key");
    fake_clock_stop();
    progress_set_idle_timeout(&s.progress, SECOND_MS);
    assert_fails(write_if(&s, "key", "2", (struct store_condition){.etag = object.etag}, &err),
                 ERROR_TRANSIENT, "holds a lock");
    fake_clock_start();
}

TEST(a_dead_writers_lock_is_hidden_taken_over_and_cleared)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir, "mkdir -p store/a; cd store; touch a/b a/.nfs0123456789abcdef00000001");
    assert_shell(s.root, "touch a/" KEYLOCK_PREFIX "b a/" KEYLOCK_PREFIX "c " KEYLOCK_PREFIX "d");
    assert_listed(&s, "", "a/b");
    assert_fails(store_head(s.store, "a/c", &s.progress, NULL, &err), ERROR_NOT_FOUND, "a/c");
    struct store_object object;
    assert_ok(store_head(s.store, "a/b", &s.progress, &object, &err) &&
              write_if(&s, "a/b", "x", (struct store_condition){.etag = object.etag}, &err));
    assert_shell(s.root, "rm a/.nfs* && test ! -e a/" KEYLOCK_PREFIX "b");
    assert_ok(delete_keys(&s, "a/b a/c", &err));

    SCOPED(fd_close) int fd = hold_lock(&s, "live");
    assert_ok(store_abort_uploads(s.store, &(struct strv){0}, &s.progress, &err));
    assert_tree(s.root, KEYLOCK_PREFIX "live");
}

TEST(a_name_that_is_being_replaced_is_not_taken_for_a_missing_one)
{
    SCRATCH_STORE(s);
    assert_ok(put(&s, "other", &err));
    SCOPED(fd_close) int fd = hold_lock(&s, "key");
    fake_clock_stop();
    assert_fails(store_head(s.store, "key", &s.progress, NULL, &err), ERROR_TRANSIENT,
                 "still replacing");
    assert_fails(store_list(s.store, "", note_key, NULL, &s.progress, &err), ERROR_TRANSIENT,
                 "store/key: another process is still replacing");
    fake_clock_start();
}

/* Appends one letter to "count", which may not exist yet. */
static bool increment(struct scratch_store *s, struct error *err)
{
    for (;;) {
        SCOPED(buf_done) struct buf text = {0};
        struct store_object object;
        bool found = store_read(s->store, "count", 100, &text, &s->progress, &object, err);
        buf_add_char(&text, 'i');
        struct store_condition condition = {!found, found ? object.etag : NULL};
        bool ok = write_if(s, "count", text.data, condition, err);
        if (ok || err->kind != ERROR_CONFLICT) {
            return ok;
        }
    }
}

TEST(conditions_hold_between_processes)
{
    enum { PROCESSES = 4, ROUNDS = 10 };
    SCRATCH_STORE(s);
    pid_t pids[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        pids[i] = fork();
        for (int round = 0; pids[i] == 0; round++) {
            if (round == ROUNDS || !increment(&s, &err)) {
                _exit(round != ROUNDS);
            }
        }
    }
    for (int i = 0; i < PROCESSES; i++) {
        assert_int_equal(wait_for(pids[i]), 0);
    }
    SCOPED(buf_done) struct buf text = bytes_of_file(s.root, "count");
    assert_int_equal(text.len, PROCESSES * ROUNDS);
    assert_tree(s.root, "count");
}

TEST(an_upload_is_invisible_until_complete)
{
    SCRATCH_STORE(s);
    SCOPED(fd_close) int fd = bytes_open("0123456789", 10);
    struct store_source source = transfer_file_source(&fd);
    struct store_receipt receipt;
    SCOPED(store_upload_freep) struct store_upload *upload = NULL;
    assert_ok(store_upload_begin(s.store, "a/key", &s.progress, &upload, &err));
    assert_ok(store_upload_part(upload, 2, &source, 6, 4, &s.progress, &err));
    assert_fails(store_upload_complete(upload, &s.progress, &receipt, &err), ERROR_INVALID,
                 "part 1");
    assert_ok(store_upload_part(upload, 1, &source, 0, 6, &s.progress, &err));
    assert_listed(&s, "", "");
    assert_ok(store_upload_complete(upload, &s.progress, &receipt, &err));
    assert_file_holds(s.root, "a/key", "0123456789");
    assert_int_equal(receipt.crc32c, crc32c_add(0, "0123456789", 10));
    assert_int_equal(receipt.object.size, 10);
}

static bool die_midway(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    (void)arg;
    (void)err;
    memset(data, 'x', len);
    return offset == 0 || raise(SIGKILL);
}

TEST(a_failed_cancelled_or_killed_write_leaves_the_old_object_and_nothing_else)
{
    SCRATCH_STORE(s);
    scratch_store_put(&s, "key", "old");
    SCOPED(fd_close) int fd = bytes_open("short", 5);
    struct store_source source = transfer_file_source(&fd);
    assert_fails(store_put(s.store, "key", &source, 6, NULL, &s.progress, NULL, &err),
                 ERROR_CORRUPT, "ends early");
    pid_t pid = fork();
    if (pid == 0) {
        source.read = die_midway;
        _exit(store_put(s.store, "key", &source, MIB, NULL, &s.progress, NULL, &err));
    }
    assert_int_equal(wait_for(pid), SIGKILL);
    s.progress.cancelled = true;
    assert_fails(put(&s, "key", &err), ERROR_CANCELLED, "cancelled");
    assert_file_holds(s.root, "key", "old");
    assert_tree(s.root, "key");
}

static bool publish_named(struct scratch_store *s, const char *text, bool absent, struct error *err)
{
    SCOPED(draft_done) struct draft draft = DRAFT_NONE;
    struct store_object object;
    return draft_init(&draft, s->root, err) && draft_create_named(&draft, err) &&
           fd_write_all(draft.fd, text, strlen(text), err) &&
           draft_publish(&draft, "a/key", &(struct store_condition){.absent = absent}, &s->progress,
                         &object, err);
}

TEST(drafts_that_need_a_name_are_hidden_and_cleaned_up)
{
    SCRATCH_STORE(s);
    assert_ok(publish_named(&s, "1", true, &err) && publish_named(&s, "2", false, &err));
    assert_fails(publish_named(&s, "3", true, &err), ERROR_CONFLICT, "exists");
    assert_file_holds(s.root, "a/key", "2");
    assert_tree(s.root, "a/ a/key");

    SCOPED(draft_done) struct draft left = DRAFT_NONE;
    assert_ok(draft_init(&left, s.root, &err) && draft_create_named(&left, &err));
    assert_listed(&s, "", "a/key");
    assert_ok(draft_sweep(left.root, HOUR_MS, &err));
    assert_int_equal(faccessat(left.root, left.name, F_OK, 0), 0);
    assert_ok(store_abort_uploads(s.store, &(struct strv){0}, &s.progress, &err));
    assert_tree(s.root, "a/ a/key");
}

TEST(a_copy_is_of_one_version_and_outlives_it)
{
    SCRATCH_STORE(s);
    struct store_object old = scratch_store_put(&s, "key", "old");
    struct store_object side;
    assert_ok(store_copy(s.store, "key", &old, ".spotter/side", &s.progress, NULL, &err));
    assert_ok(store_copy(s.store, "key", &old, ".spotter/side", &s.progress, &side, &err));
    assert_ok(store_copy(s.store, "key", &old, "plain", &s.progress, NULL, &err));
    assert_shell(s.root, "test key -ef .spotter/side; test ! key -ef plain");
    scratch_store_put(&s, "key", "new");
    assert_fails(store_copy(s.store, "key", &old, "late", &s.progress, NULL, &err), ERROR_CONFLICT,
                 "store/key");
    assert_file_holds(s.root, "plain", "old");
    assert_ok(store_copy(s.store, ".spotter/side", &side, "key", &s.progress, NULL, &err));
    assert_file_holds(s.root, "key", "old");
    assert_tree(s.root, ".spotter/ .spotter/side key plain");
}

static struct store_object copy(struct scratch_store *s, const char *from, const char *to)
{
    struct error err;
    struct store_object object;
    assert_ok(store_head(s->store, from, &s->progress, &object, &err) &&
              store_copy(s->store, from, &object, to, &s->progress, &object, &err));
    return object;
}

TEST(a_private_object_is_linked_to_one_plain_key_at_most)
{
    SCRATCH_STORE(s);
    struct store_object side = scratch_store_put(&s, ".spotter/side", "saved");
    copy(&s, ".spotter/side", "a");
    copy(&s, ".spotter/side", "a");
    copy(&s, ".spotter/side", "b");
    assert_shell(s.root, "test a -ef .spotter/side && printf ' and edited' >> a");
    assert_file_holds(s.root, "b", "saved");
    assert_fails(store_copy(s.store, ".spotter/side", &side, "c", &s.progress, NULL, &err),
                 ERROR_CONFLICT, "changed");
    assert_tree(s.root, ".spotter/ .spotter/side a b");
}

TEST(a_copy_changes_the_etag_even_if_its_source_has_the_same_size_and_time)
{
    SCRATCH_STORE(s);
    assert_shell(s.dir, "mkdir -p store/.spotter; cd store; echo 1 > key; echo 2 > .spotter/side"
                        "; touch -d @1000 key .spotter/side");
    struct store_object old;
    assert_ok(store_head(s.store, "key", &s.progress, &old, &err));
    struct store_object new = copy(&s, ".spotter/side", "key");
    assert_string_not_equal(new.etag, old.etag);
    assert_file_holds(s.root, "key", "2\n");
}

#define EVENTS "run/events.out.tfevents.1"

static void upload_text(struct scratch_store *s, const char *key, const char *text)
{
    struct error err;
    int64_t len = (int64_t)strlen(text);
    SCOPED(fd_close) int fd = bytes_open(text, (size_t)len);
    struct store_source source = transfer_file_source(&fd);
    SCOPED(store_upload_freep) struct store_upload *upload = NULL;
    assert_ok(store_upload_begin(s->store, key, &s->progress, &upload, &err) &&
              store_upload_part(upload, 1, &source, 0, len, &s->progress, &err) &&
              store_upload_complete(upload, &s->progress, NULL, &err));
}

static int open_key(const struct scratch_store *s, const char *key)
{
    SCOPED(freep) char *path = store_locate(s->store, key);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static void assert_reads_on(int fd, const char *expected)
{
    struct error err;
    SCOPED(buf_done) struct buf text = {0};
    assert_ok(fd_read_all(fd, KIB, &text, &err));
    assert_string_equal(buf_str(&text), expected);
}

TEST(an_event_file_grows_under_a_reader_that_keeps_it_open)
{
    SCRATCH_STORE(s);
    scratch_store_put(&s, ".spotter/first", "a");
    copy(&s, ".spotter/first", EVENTS);
    SCOPED(fd_close) int fd = open_key(&s, EVENTS);
    struct store_object longer = scratch_store_put(&s, EVENTS, "ab");
    assert_reads_on(fd, "ab");
    struct store_object again = scratch_store_put(&s, EVENTS, "ab");
    assert_string_not_equal(again.etag, longer.etag);

    copy(&s, EVENTS, ".spotter/kept");
    upload_text(&s, EVENTS, "abc");
    scratch_store_put(&s, ".spotter/last", "abcd");
    struct store_object written = copy(&s, ".spotter/last", EVENTS);
    assert_reads_on(fd, "cd");
    assert_file_holds(s.root, ".spotter/first", "a");
    assert_file_holds(s.root, ".spotter/kept", "ab");

    struct store_object found;
    assert_ok(store_head(s.store, EVENTS, &s.progress, &found, &err));
    assert_string_equal(found.etag, written.etag);
    assert_int_equal(written.size, 4);
}

TEST(any_other_write_replaces_the_file)
{
    static const char *const cases[][3] = {
        {EVENTS, "true", "xbc"},
        {EVENTS, "true", "a"},
        {EVENTS, "ln " EVENTS " backup", "abc"},
        {EVENTS, "chmod a+x " EVENTS, "abc"},
        {"tfevents/log", "true", "abc"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCRATCH_STORE(s);
        scratch_store_put(&s, cases[i][0], "ab");
        assert_shell(s.root, cases[i][1]);
        SCOPED(fd_close) int fd = open_key(&s, cases[i][0]);
        scratch_store_put(&s, cases[i][0], cases[i][2]);
        assert_reads_on(fd, "ab");
        assert_file_holds(s.root, cases[i][0], cases[i][2]);
    }
}

static uint32_t mode_of(const struct scratch_store *s, const char *key)
{
    struct stat st;
    SCOPED(freep) char *path = store_locate(s->store, key);
    assert_int_equal(stat(path, &st), 0);
    return st.st_mode & 07777;
}

TEST(an_object_is_no_more_open_than_its_source)
{
    static const uint32_t cases[][2] = {
        {0, 0644}, {0600, 0600}, {0400, 0600}, {0660, 0640}, {S_IFREG | 04750, 0640}};
    mode_t old_umask = umask(022);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCRATCH_STORE(s);
        SCOPED(fd_close) int fd = bytes_open("secret", 6);
        struct store_source source = transfer_file_source(&fd);
        source.mode = cases[i][0];
        SCOPED(store_upload_freep) struct store_upload *upload = NULL;
        scratch_store_put(&s, "whole", "open to all");
        assert_ok(store_put(s.store, "whole", &source, 6, NULL, &s.progress, NULL, &err));
        assert_ok(store_upload_begin(s.store, "parts", &s.progress, &upload, &err) &&
                  store_upload_part(upload, 1, &source, 0, 6, &s.progress, &err) &&
                  store_upload_complete(upload, &s.progress, NULL, &err));
        copy(&s, "whole", "copied");
        copy(&s, "whole", ".spotter/linked");
        assert_int_equal(mode_of(&s, "whole"), cases[i][1]);
        assert_int_equal(mode_of(&s, "parts"), cases[i][1]);
        assert_int_equal(mode_of(&s, "copied"), cases[i][1]);
        assert_int_equal(mode_of(&s, ".spotter/linked"), cases[i][1]);
    }
    umask(old_umask);
}

TEST(a_named_draft_is_private_before_its_first_byte)
{
    SCRATCH_STORE(s);
    SCOPED(draft_done) struct draft draft = DRAFT_NONE;
    draft.mode = 0600;
    assert_ok(draft_init(&draft, s.root, &err) && draft_create_named(&draft, &err));
    assert_int_equal(mode_of(&s, draft.name), 0600);
}

static bool write_text(const char *path, const char *text, struct error *err)
{
    return fs_write(path, text, strlen(text), 0, err);
}

/* For a child process, which alone sees it. */
static bool mount_small_disk(const char *dir, struct error *err)
{
    SCOPED(freep) char *user = xasprintf("0 %u 1", geteuid());
    SCOPED(freep) char *group = xasprintf("0 %u 1", getegid());
    (void)error_set(err, ERROR_SYSTEM, "this test needs user and mount namespaces");
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_text("/proc/self/setgroups", "deny", err) &&
           write_text("/proc/self/uid_map", user, err) &&
           write_text("/proc/self/gid_map", group, err) &&
           mount("none", dir, "tmpfs", 0, "size=512k") == 0;
}

TEST(a_full_disk_is_named_and_its_room_given_back)
{
    SCRATCH_STORE(s);
    SCOPED(buf_done) struct buf big = bytes_random(1, MIB);
    pid_t pid = fork();
    if (pid == 0) {
        bool ok = mount_small_disk(s.dir, &err) &&
                  !store_write(s.store, "big", big.data, big.len, NULL, &s.progress, NULL, &err) &&
                  strstr(err.text, "store/big: write: No space left on device; the disk that") &&
                  put(&s, "small", &err);
        _exit(ok ? 0 : dprintf(STDERR_FILENO, "%s\n", err.text) != 0);
    }
    assert_int_equal(wait_for(pid), 0);
}

TEST(parts_fit_the_limits_of_s3)
{
    for (int64_t size = 1; size < 6 * KIB * GIB; size += size / 7 + 1) {
        assert_in_range(store_part_size(size), 5 * MIB, 5 * GIB);
        assert_true(store_part_size(size) * STORE_MAX_PARTS >= size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_object_is_an_ordinary_file),
        cmocka_unit_test(every_version_has_its_own_etag),
        cmocka_unit_test(a_range_comes_from_one_version),
        cmocka_unit_test(a_listing_goes_by_prefix),
        cmocka_unit_test(no_key_reaches_outside_the_root),
        cmocka_unit_test(a_name_is_a_file_or_a_folder),
        cmocka_unit_test(a_root_that_is_a_file_fails_the_check),
        cmocka_unit_test(deleting_prunes_emptied_folders),
        cmocka_unit_test(pruning_does_not_fail_a_write_beside_it),
        cmocka_unit_test(a_failed_condition_changes_nothing),
        cmocka_unit_test(a_lock_that_is_never_released_is_waited_for_only_so_long),
        cmocka_unit_test(a_dead_writers_lock_is_hidden_taken_over_and_cleared),
        cmocka_unit_test(a_name_that_is_being_replaced_is_not_taken_for_a_missing_one),
        cmocka_unit_test(conditions_hold_between_processes),
        cmocka_unit_test(an_upload_is_invisible_until_complete),
        cmocka_unit_test(a_failed_cancelled_or_killed_write_leaves_the_old_object_and_nothing_else),
        cmocka_unit_test(drafts_that_need_a_name_are_hidden_and_cleaned_up),
        cmocka_unit_test(a_copy_is_of_one_version_and_outlives_it),
        cmocka_unit_test(a_private_object_is_linked_to_one_plain_key_at_most),
        cmocka_unit_test(a_copy_changes_the_etag_even_if_its_source_has_the_same_size_and_time),
        cmocka_unit_test(an_event_file_grows_under_a_reader_that_keeps_it_open),
        cmocka_unit_test(any_other_write_replaces_the_file),
        cmocka_unit_test(an_object_is_no_more_open_than_its_source),
        cmocka_unit_test(a_named_draft_is_private_before_its_first_byte),
        cmocka_unit_test(a_full_disk_is_named_and_its_room_given_back),
        cmocka_unit_test(parts_fit_the_limits_of_s3),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
