#include "bytes.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"

struct buf bytes_random(uint64_t seed, size_t len)
{
    struct buf bytes = {0};
    uint64_t *words = (uint64_t *)buf_reserve(&bytes, len + sizeof(uint64_t));
    for (size_t i = 0; i <= len / sizeof(uint64_t); i++) {
        words[i] = random_next(&seed);
    }
    buf_set_len(&bytes, len);
    return bytes;
}

struct buf bytes_of_file(const char *dir, const char *name)
{
    struct error err;
    struct buf bytes = {0};
    SCOPED(freep) char *path = path_join(dir, name);
    assert_ok(fs_read(path, INT32_MAX, &bytes, &err));
    return bytes;
}

void bytes_to_file(const char *dir, const char *name, const struct buf *bytes)
{
    struct error err;
    scratch_write(dir, name, "");
    SCOPED(freep) char *path = path_join(dir, name);
    assert_ok(fs_write(path, bytes->data, bytes->len, 0666, &err));
}

int bytes_open(const void *data, size_t len)
{
    struct error err;
    int fd = memfd_create("bytes", MFD_CLOEXEC);
    assert_ok(fd_pwrite_all(fd, data, len, 0, &err));
    return fd;
}

void assert_bytes_equal(const struct buf *actual, const struct buf *expected)
{
    assert_int_equal(actual->len, expected->len);
    assert_true(memcmp(buf_str(actual), buf_str(expected), actual->len) == 0);
}

void assert_file_holds(const char *dir, const char *name, const char *text)
{
    SCOPED(buf_done) struct buf bytes = bytes_of_file(dir, name);
    assert_string_equal(buf_str(&bytes), text);
}

static bool note_entry(struct tree_entry *entry, void *names, struct error *err)
{
    (void)err;
    mode_t mode = entry->st.st_mode;
    strv_addf(names, "%s%s", entry->path, S_ISDIR(mode) ? "/" : S_ISLNK(mode) ? "@" : "");
    return true;
}

void assert_tree(const char *dir, const char *expected)
{
    struct error err;
    SCOPED(strv_done) struct strv names = {0};
    assert_ok(tree_walk(dir, note_entry, NULL, &names, &err));
    assert_owned_equal(strv_join(&names, " "), expected);
}

void assert_shell(const char *dir, const char *script)
{
    char *argv[] = {"sh", "-ec", "cd \"$0\"; eval \"$1\"", (char *)dir, (char *)script, NULL};
    pid_t pid;
    int status = -1;
    if (posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ) != 0 ||
        waitpid(pid, &status, 0) != pid || status != 0) {
        fail_msg("this failed: %s", script);
    }
}
