#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/units.h"
#include "bytes.h"
#include "formats/targz.h"

static bool collect(void *out, const void *data, size_t len, size_t plain_len, struct error *err)
{
    (void)plain_len;
    (void)err;
    buf_add(out, data, len);
    return true;
}

static struct buf pack(const char *dir, const char *name)
{
    struct error err;
    struct buf packed = {0};
    SCOPED(freep) char *path = path_join(dir, name);
    assert_ok(targz_pack(path, NULL, collect, &packed, &err));
    return packed;
}

static bool unpack(const void *data, size_t len, const char *dir, struct error *err)
{
    SCOPED(fd_close) int fd = bytes_open(data, len);
    SCOPED(freep) char *out = path_join(dir, "out");
    return targz_unpack(fd, out, err);
}

static bool unpack_file(const char *dir, const char *name, struct error *err)
{
    SCOPED(buf_done) struct buf bytes = bytes_of_file(dir, name);
    return unpack(bytes.data, bytes.len, dir, err);
}

#define MAKE_TREE                                                                                  \
    "mkdir -p in/empty in/a/b; cd in; echo 1 > a/b/c; ln a/b/c hard; ln -s a/b/c soft"             \
    "; ln -s /nowhere/$(printf %0150d 0) dangling; echo 2 > run.sh; chmod 750 run.sh; : > zero"    \
    "; echo 3 > é☃; echo 4 > \"$(printf 'x\\377\\ny')\"; echo 5 > a/$(printf %0200d 0)"         \
    "; seq 100000 > text; truncate -s 1M holes; touch -d @1000000000 run.sh"

#define CHECK_TREE                                                                                 \
    "diff -r --no-dereference in out; test out/hard -ef out/a/b/c"                                 \
    "; test $(stat -c %a-%Y out/run.sh) = 750-1000000000; rm -r out"

TEST(tar_python_and_we_read_what_we_pack)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    assert_shell(dir, MAKE_TREE "; mkfifo pipe"
                                "; python3 -c 'import socket; socket.socket(1).bind(\"socket\")'");
    SCOPED(buf_done) struct buf noise = bytes_random(1, 3 * MIB);
    bytes_to_file(dir, "in/noise", &noise);
    SCOPED(buf_done) struct buf packed = pack(dir, "in");
    bytes_to_file(dir, "t.tgz", &packed);

    assert_shell(dir, "rm in/pipe in/socket; test $(tar tzf t.tgz | head -1) = a/; mkdir out"
                      "; tar xzf t.tgz -C out 2> said; test ! -s said; " CHECK_TREE);
    assert_shell(dir, "python3 -W ignore -c 'import tarfile"
                      "; tarfile.TarFile.extraction_filter = staticmethod(lambda entry, _: entry)"
                      "; tarfile.open(\"t.tgz\", \"r|gz\").extractall(\"out\")'; " CHECK_TREE);
    assert_ok(unpack_file(dir, "t.tgz", &err) && unpack_file(dir, "t.tgz", &err));
    assert_shell(dir, CHECK_TREE);
}

TEST(we_read_what_tar_packs)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    assert_shell(dir, MAKE_TREE "; cd ..; tar cSf plain -C in . ./hard; tar czf pax -H pax -C in ."
                                "; (head -c 999 plain | gzip; tail -c +1000 plain | gzip"
                                "; head -c 99 /dev/zero) > members");
    static const char *const names[] = {"plain", "pax", "members"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        assert_ok(unpack_file(dir, names[i], &err));
        assert_shell(dir, CHECK_TREE);
    }
}

TEST(we_read_the_names_that_python_packs)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(buf_done) struct buf bytes = bytes_of_file("fixtures/formats", "pax.tar.gz");
    assert_ok(unpack(bytes.data, bytes.len, dir, &err));
    assert_file_holds(dir, "out/donn\u00e9es/caf\u00e9.txt", "ok");
    assert_file_holds(dir, "out/cafe\u0301", "ok");
    assert_file_holds(dir, "out/\xff", "ok");
}

TEST(a_missing_or_empty_folder_is_an_empty_archive)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(buf_done) struct buf empty = pack(dir, "");
    SCOPED(buf_done) struct buf missing = pack(dir, "missing");
    assert_bytes_equal(&missing, &empty);
    bytes_to_file(dir, "t.tgz", &empty);
    assert_shell(dir, "tar xzf t.tgz");
    assert_ok(unpack_file(dir, "t.tgz", &err));
    assert_tree(dir, "out/ t.tgz");
}

TEST(gzip_holds_at_the_edges_of_blocks)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    static const size_t sizes[] = {0, 1, 256 * KIB - 1, 256 * KIB, 256 * KIB + 1, 512 * KIB};
    for (size_t i = 0; i < 3 * ARRAY_LEN(sizes); i++) {
        SCOPED(buf_done) struct buf plain = bytes_random(i, sizes[i / 3]);
        if (i % 3 > 0) { /* ISA-L has a path of its own for each of these */
            memset(plain.data, i % 3 == 1 ? 0 : 0xff, plain.len);
        }
        SCOPED(buf_done) struct buf packed = {0};
        SCOPED(gzip_writer_freep) struct gzip_writer *writer = gzip_writer_new(collect, &packed);
        assert_ok(gzip_write(writer, plain.data, plain.len, &err) && gzip_finish(writer, &err));
        assert_true(packed.len <= plain.len + 100);
        bytes_to_file(dir, "plain", &plain);
        bytes_to_file(dir, "packed", &packed);
        assert_shell(dir, "gzip -d < packed > back; cmp plain back");
    }
}

struct meddler {
    const char *dir;
    struct buf packed;
};

static bool meddle(void *arg, const void *data, size_t len, size_t plain_len, struct error *err)
{
    struct meddler *meddler = arg;
    if (meddler->packed.len == 0) {
        assert_shell(meddler->dir, "cd in; echo short > a; rm -r b c");
    }
    return collect(&meddler->packed, data, len, plain_len, err);
}

TEST(files_may_shrink_and_vanish_meanwhile)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    assert_shell(dir, "mkdir -p in/c; cd in; truncate -s 2M a; touch b c/d e");
    SCOPED(freep) char *in = path_join(dir, "in");
    struct meddler meddler = {.dir = dir};
    assert_ok(targz_pack(in, NULL, meddle, &meddler, &err));
    bytes_to_file(dir, "t.tgz", &meddler.packed);
    buf_done(&meddler.packed);
    assert_shell(dir, "mkdir out; tar xzf t.tgz -C out; diff -r in out");
}

static bool refuse(void *calls_left, const void *data, size_t len, size_t plain_len,
                   struct error *err)
{
    (void)data;
    (void)len;
    (void)plain_len;
    assert_true(*(int *)calls_left >= 0);
    return (*(int *)calls_left)-- > 0 || error_set(err, ERROR_DENIED, "the sink's own words");
}

TEST(a_failure_of_the_sink_is_the_one_reported)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    assert_shell(dir, "truncate -s 8M a");
    for (int calls = 0; calls < 36; calls += 5) {
        assert_fails(targz_pack(dir, NULL, refuse, &(int){calls}, &err), ERROR_DENIED, "own words");
    }
}

TEST(damage_is_noticed)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    scratch_write(dir, "in/a", "some text");
    SCOPED(buf_done) struct buf packed = pack(dir, "in");
    for (size_t len = 0; len < packed.len; len++) {
        assert_fails(unpack(packed.data, len, dir, &err), ERROR_CORRUPT, "");
    }
    packed.data[packed.len - 8] ^= 1;
    assert_fails(unpack(packed.data, packed.len, dir, &err), ERROR_CORRUPT, "damaged");
    assert_fails(unpack("print('hello')", 14, dir, &err), ERROR_CORRUPT, "not a whole .tar.gz");
}

struct member {
    const char *name;
    const char *symlink;
    const char *hardlink;
    int64_t size; /* claimed, with no bytes to follow */
};

static bool unpack_members(const struct member *members, const char *dir, struct error *err)
{
    static char bytes[8192];
    size_t len = 0;
    struct archive *tar = archive_write_new();
    archive_write_set_format_gnutar(tar);
    archive_write_set_bytes_per_block(tar, 0);
    archive_write_open_memory(tar, bytes, sizeof(bytes), &len);
    for (; members->name; members++) {
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, members->name);
        archive_entry_set_mode(entry, (members->symlink ? AE_IFLNK : AE_IFREG) | 04555);
        archive_entry_set_symlink(entry, members->symlink);
        archive_entry_set_hardlink(entry, members->hardlink);
        archive_entry_set_size(entry, members->size);
        assert_int_equal(archive_write_header(tar, entry), ARCHIVE_OK);
        archive_entry_free(entry);
    }
    archive_write_free(tar);
    return unpack(bytes, len, dir, err);
}

TEST(nothing_is_written_outside_the_folder)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    scratch_write(dir, "kept", "kept");
    SCOPED(freep) char *absolute = path_join(dir, "kept");
    const struct member refused[][3] = {
        {{.name = absolute}},
        {{.name = "../kept"}},
        {{.name = "a/../../kept"}},
        {{.name = "h", .hardlink = "../kept"}},
        {{.name = "h", .hardlink = absolute}},
        {{.name = "up", .symlink = ".."}, {.name = "up/kept"}},
        {{.name = "up", .symlink = ".."}, {.name = "h", .hardlink = "up/kept"}},
    };
    for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
        assert_fails(unpack_members(refused[i], dir, &err), ERROR_INVALID, "it leads");
    }
    const struct member replaced[] = {{.name = "l", .symlink = "../kept"}, {.name = "l"}, {0}};
    assert_ok(unpack_members(replaced, dir, &err));
    assert_file_holds(dir, "kept", "kept");
    assert_tree(dir, "kept out/ out/l out/up@");
    assert_shell(dir, "test ! -u out/l; stat -c %A out/l | grep -q ^-rwx");
}

TEST(the_limits_are_named)
{
    struct error err;
    SCOPED(scratch_free) char *dir = scratch_new();
    assert_fails(unpack_members((struct member[]){{"huge", .size = GIB * GIB / 2}, {0}}, dir, &err),
                 ERROR_SYSTEM, "is free: No space left");
    SCOPED(buf_done) struct buf deep = {0};
    for (int i = 0; i <= TREE_MAX_DEPTH; i++) {
        buf_add_str(&deep, "d/d");
    }
    assert_fails(unpack_members((struct member[]){{.name = deep.data}, {0}}, dir, &err),
                 ERROR_INVALID, "folders deep");
    assert_tree(dir, "out/");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tar_python_and_we_read_what_we_pack),
        cmocka_unit_test(we_read_what_tar_packs),
        cmocka_unit_test(we_read_the_names_that_python_packs),
        cmocka_unit_test(a_missing_or_empty_folder_is_an_empty_archive),
        cmocka_unit_test(gzip_holds_at_the_edges_of_blocks),
        cmocka_unit_test(files_may_shrink_and_vanish_meanwhile),
        cmocka_unit_test(a_failure_of_the_sink_is_the_one_reported),
        cmocka_unit_test(damage_is_noticed),
        cmocka_unit_test(nothing_is_written_outside_the_folder),
        cmocka_unit_test(the_limits_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
