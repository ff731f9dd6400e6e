#include "job/manage/own_folder.h"

#include <fcntl.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/uri.h"

bool own_folder_find(const struct spec *spec, const char *setting, const char *uri,
                     char **ret_folder, struct error *err)
{
    SCOPED(freep) char *store = NULL;
    if (!home_path("store", &store, err)) {
        return false;
    }
    *ret_folder = NULL;
    /* The path is checked as well as the setting: the home may be a copy of another. */
    const char *path = uri_display(uri ?: "");
    if (!json_get_bool(spec->settings, setting) || !path_below(path, store)) {
        return true;
    }
    SCOPED(freep) char *parent = path_dir(path);
    SCOPED(freep) char *real_parent = fs_resolve(parent);
    SCOPED(freep) char *folder = path_join(real_parent, path_base(path));
    /* Where the user has put a link in its place, the files are in a folder of theirs. */
    SCOPED(freep) char *target = fs_readlink(AT_FDCWD, folder);
    if (!target && fs_is_dir(folder)) {
        *ret_folder = TAKE(folder);
    }
    return true;
}
