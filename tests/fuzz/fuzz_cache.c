/* The input cache's records: the input as what follows an entry's content, and as a folder's
 * record. */
#include <fcntl.h>
#include <stdlib.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "fuzz.h"
#include "host/input/input_folder.h"
#include "spec/layout.h"

enum { SIZE = 70000 }; /* two blocks */

static void put(const char *dir, const char *name, const void *data, size_t len)
{
    struct error err;
    SCOPED(freep) char *path = path_join(dir, name);
    SCOPED(freep) char *parent = path_dir(path);
    CHECK_OK(fs_mkdirs(parent, 0700, &err));
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    CHECK_OK(fd_write_all(fd, data, len, &err));
}

/* An entry gives its content, or else it is gone. */
static void check_entry(struct cache *cache, const char *dir, const char *data, size_t len)
{
    static const char content[SIZE];
    const struct cache_key key = {"0000000000000000", SIZE};
    SCOPED(buf_done) struct buf file = {0};
    buf_add(&file, content, SIZE);
    buf_add(&file, data, len);
    put(dir, "objects-1/30/303030303030303030303030303030", file.data, file.len);
    SCOPED(cache_entry_done) struct cache_entry entry = CACHE_ENTRY_NONE;
    struct error err;
    if (cache_find(cache, &key, &entry) != CACHE_FOUND) {
        return;
    }
    size_t offset = len * 997 % SIZE;
    SCOPED(freep) char *part = xmalloc(SIZE - offset);
    if (cache_read(&entry, part, SIZE - offset, (int64_t)offset, &err)) {
        CHECK(memcmp(part, content, SIZE - offset) == 0);
    } else {
        cache_entry_done(&entry);
        CHECK(err.kind == ERROR_CORRUPT && cache_find(cache, &key, &entry) == CACHE_MISSING);
    }
}

/* No record makes a script's own file leave its attempt. */
static void check_record(struct cache *cache, char *dir, const char *data, size_t len)
{
    SCOPED(freep) char *source = path_join(dir, "train");
    SCOPED(freep) char *own = path_join(source, "own");
    put(source, "own", "mine", 4);
    put(dir, LAYOUT_INPUT_RECORDS "/train/record", data, len);
    const struct input input = {&(struct attempt){.dir = dir},
                                &(struct spec_channel){.name = "train"}, .source = source,
                                .cache = cache};
    struct error err;
    CHECK_OK(input_folder_release(&input, false, &err));
    CHECK(fs_exists(own));
}

void fuzz_one(char *data, size_t len)
{
    SCOPED(freep) char *dir = path_join(getenv("TMPDIR") ?: "/tmp", "spotter-fuzz-XXXXXX");
    CHECK(mkdtemp(dir));
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    check_entry(cache, dir, data, len);
    check_record(cache, dir, data, len);
    struct error err;
    CHECK_OK(tree_remove(dir, &err));
}
