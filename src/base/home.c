#include "base/home.h"

#include <errno.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"

static char *configured_home(void)
{
    const char *own = getenv("SPOTTER_HOME");
    const char *data = getenv("XDG_DATA_HOME");
    const char *user = getenv("HOME");
    if (!str_empty(own)) {
        return xstrdup(own);
    }
    if (data && data[0] == '/') {
        return path_join(data, "spotter");
    }
    return str_empty(user) ? NULL : path_join(user, ".local/share/spotter");
}

bool home_path(const char *name, char **ret_path, struct error *err)
{
    SCOPED(freep) char *home = configured_home();
    if (!home) {
        return error_set(err, ERROR_INVALID, "HOME is not set; set SPOTTER_HOME to a folder");
    }
    /* Private, because jobs' variables and logs may hold secrets. */
    if (!fs_mkdirs(home, 0700, err)) {
        return error_hint(err, "set SPOTTER_HOME to a folder that you can write");
    }
    SCOPED(freep) char *real = realpath(home, NULL);
    if (!real) {
        return error_errno(err, errno, "open %s", home);
    }
    *ret_path = path_join(real, name);
    return true;
}
