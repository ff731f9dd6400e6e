#include "host/handoff/portable_binary.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/vec.h"
#include "sys/proc.h"

struct loaded {
    struct strv libraries; /* the loader among them */
    const char *loader;
};

static int note_library(struct dl_phdr_info *info, size_t size, void *arg)
{
    (void)size;
    struct loaded *loaded = arg;
    if (info->dlpi_name[0] == '/') {
        strv_add(&loaded->libraries, info->dlpi_name);
        if (info->dlpi_addr == getauxval(AT_BASE)) {
            loaded->loader = info->dlpi_name;
        }
    }
    return 0;
}

static bool copy_in(const char *source, const char *dir, const char *name, struct error *err)
{
    SCOPED(freep) char *path = path_join(dir, name);
    SCOPED(fd_close) int from = open(source, O_RDONLY | O_CLOEXEC);
    if (from < 0) {
        return error_errno(err, errno, "open %s", source);
    }
    SCOPED(fd_close) int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700);
    if (to < 0 || fchmod(to, 0755) < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    return fd_copy(from, to, err) || error_wrap(err, "write %s", path);
}

static void add_command(struct strv *command, const char *place, const char *loader)
{
    if (loader) {
        strv_add_owned(command, path_join(place, path_base(loader)));
        strv_extend(command, (char *[]){"--library-path", (char *)place, NULL});
    }
    strv_add_owned(command, path_join(place, "spotter"));
}

void portable_binary_add_self(struct strv *command)
{
    SCOPED(freep) char *path = fs_readlink(AT_FDCWD, PROC_SELF);
    const char *in_kit = path ? str_after(path, PORTABLE_BINARY_DIR "/") : NULL;
    if (in_kit) {
        add_command(command, PORTABLE_BINARY_DIR, str_eq(in_kit, "spotter") ? NULL : in_kit);
    } else if (path && fs_is_file(path)) {
        strv_add(command, path);
    } else {
        strv_addf(command, "/proc/%d/exe", getpid()); /* it has been replaced, or is out of view */
    }
}

bool portable_binary_make(const char *dir, const char *place, struct strv *command,
                          struct error *err)
{
    struct loaded loaded = {0};
    dl_iterate_phdr(note_library, &loaded);
    SCOPED(strv_done) struct strv libraries = loaded.libraries;
    if (!fs_mkdirs(dir, 0700, err) || !copy_in(PROC_SELF, dir, "spotter", err)) {
        return false;
    }
    VEC_EACH(library, &libraries) {
        if (!copy_in(*library, dir, path_base(*library), err)) {
            return false;
        }
    }
    add_command(command, place, loaded.loader);
    return chmod(dir, 0755) == 0 || error_errno(err, errno, "open up %s", dir);
}
