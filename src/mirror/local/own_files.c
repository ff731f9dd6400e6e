#include "mirror/local/own_files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"

enum { MAX_LINKS = 40 };

void own_files_done(struct own_files *own)
{
    strv_done(&own->folders);
    free(TAKE(own->inputs));
}

void own_files_copy(struct own_files *own, const struct own_files *other)
{
    own_files_done(own);
    strv_extend(&own->folders, other->folders.items);
    own->inputs = xstrdup(other->inputs);
    own->since_ns = other->since_ns;
}

void own_files_add(struct own_files *own, const char *script_path, const char *host_path)
{
    strv_add(&own->folders, script_path);
    strv_add_owned(&own->folders, fs_resolve(host_path));
}

static char *to_host(const struct own_files *own, const char *target)
{
    SCOPED(freep) char *clean = path_clean(target);
    for (size_t i = 0; i < own->folders.len; i += 2) {
        const char *inside = path_below(clean, own->folders.items[i]);
        if (inside) {
            return path_join(own->folders.items[i + 1], inside);
        }
    }
    return own->since_ns ? xstrdup(target) : NULL;
}

static char *resolve(const struct own_files *own, const char *path, int *links_left)
{
    if (str_eq(path, "/")) {
        return xstrdup(path);
    }
    SCOPED(freep) char *dir = path_dir(path);
    SCOPED(freep) char *parent = resolve(own, dir, links_left);
    SCOPED(freep) char *joined = parent ? path_join(parent, path_base(path)) : NULL;
    SCOPED(freep) char *clean = joined ? path_clean(joined) : NULL;
    SCOPED(freep) char *target = clean ? fs_readlink(AT_FDCWD, clean) : NULL;
    if (!target) {
        return TAKE(clean);
    }
    SCOPED(freep) char *meant = *target == '/' ? to_host(own, target) : path_join(parent, target);
    return meant && --*links_left > 0 ? resolve(own, meant, links_left) : NULL;
}

char *own_files_resolve(const struct own_files *own, const char *path)
{
    return resolve(own, path, &(int){MAX_LINKS});
}

bool own_files_has(const struct own_files *own, const char *real)
{
    /* SDK v3 runs its script in the channel "code". */
    const char *input = own->inputs ? path_below(real, own->inputs) : NULL;
    if (input && !path_below(input, "data/code")) {
        return false;
    }
    for (size_t i = 0; i < own->folders.len; i += 2) {
        if (path_below(real, own->folders.items[i + 1])) {
            return true;
        }
    }
    struct statx st;
    return own->since_ns && statx(AT_FDCWD, real, 0, STATX_BTIME, &st) == 0 &&
           (st.stx_mask & STATX_BTIME) &&
           st.stx_btime.tv_sec * SECOND_NS + st.stx_btime.tv_nsec >= own->since_ns;
}
