/* The folders that attempts have left to the cache. Each is named NAME.BYTES.RANDOM, and whoever
 * renames it first has it. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/vec.h"
#include "cache/cache_internal.h"

/* The NAME of a folder that is being removed. Nobody asks for it. */
#define DOOMED "doomed"

bool cache_keep_folder(struct cache *cache, const char *name, const char *dir, int64_t bytes,
                       bool is_awaited)
{
    int root = cache_is_off(cache) && !is_awaited ? -1 : cache_root(cache);
    SCOPED(freep)
    char *kept = xasprintf(CACHE_FOLDERS "/%s.%" PRId64 ".%" PRIx64, name, bytes, random_number());
    int64_t used_ms = clock_wall_ms() + (is_awaited ? CACHE_AWAIT_MS : 0);
    const struct timespec used = {used_ms / SECOND_MS, used_ms % SECOND_MS * MILLISECOND_NS};
    mkdirat(root, CACHE_FOLDERS, 0700);
    if (utimensat(AT_FDCWD, dir, (struct timespec[]){used, used}, 0) < 0 ||
        renameat(AT_FDCWD, dir, root, kept) < 0) {
        return false;
    }
    cache->has_grown |= !is_awaited;
    return true;
}

bool cache_take_folder(struct cache *cache, const char *name, const char *dir)
{
    SCOPED(freep) char *folders = path_join(cache->dir, CACHE_FOLDERS);
    SCOPED(freep) char *start = xasprintf("%s.", name);
    SCOPED(strv_done) struct strv names = {0};
    struct error absent;
    fs_list(folders, &names, &absent);
    VEC_EACH(kept, &names) {
        SCOPED(freep) char *path = path_join(CACHE_FOLDERS, *kept);
        if (str_starts(*kept, start) && renameat(cache_root(cache), path, AT_FDCWD, dir) == 0) {
            return true;
        }
    }
    return false;
}

int64_t cache_folder_bytes(const char *name)
{
    const char *dot = strchr(name, '.');
    int64_t bytes = dot ? strtoll(dot + 1, NULL, 10) : 0;
    return MIN(MAX(bytes, 0), INT64_MAX >> 16);
}

bool cache_remove_folder(const struct cache *cache, const char *path)
{
    SCOPED(freep)
    char *doomed = xasprintf("%s/" CACHE_FOLDERS "/" DOOMED ".%" PRId64 ".%" PRIx64, cache->dir,
                             cache_folder_bytes(path), random_number());
    struct error ignored;
    if (renameat(cache->root, path, AT_FDCWD, doomed) < 0) {
        return true; /* somebody has taken it */
    }
    return tree_remove(doomed, &ignored);
}
