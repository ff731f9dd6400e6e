#include "cli/sdk_hook.h"

#include <string.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"

#define FOLDER "spotter-sdk-hook"
#define VARIABLE "PYTHONPATH"

bool sdk_hook_install(char **ret_python_path, struct error *err)
{
    SCOPED(freep) char *folder = NULL;
    if (!home_path(FOLDER, &folder, err)) {
        return false;
    }
    if (strchr(folder, ':')) {
        return error_set(err, ERROR_INVALID,
                         VARIABLE " cannot name %s; choose a SPOTTER_HOME without a colon", folder);
    }
    SCOPED(freep) char *file = path_join(folder, "sitecustomize.py");
    if (!fs_mkdirs(folder, 0700, err) ||
        !fs_replace(file, sdk_hook_source, strlen(sdk_hook_source), 0644, err)) {
        return false;
    }
    const char *rest = getenv(VARIABLE);
    *ret_python_path = str_empty(rest) ? TAKE(folder) : xasprintf("%s:%s", folder, rest);
    return true;
}

void sdk_hook_forget(void)
{
    SCOPED(freep) char *entries = xstrdup(getenv(VARIABLE));
    SCOPED(strv_done) struct strv kept = {0};
    /* An empty entry stands for the working folder, and stays. */
    for (char *rest = entries, *entry; (entry = strsep(&rest, ":"));) {
        if (!str_ends(entry, "/" FOLDER)) {
            strv_add(&kept, entry);
        }
    }
    SCOPED(freep) char *joined = strv_join(&kept, ":");
    if (kept.len > 0) {
        setenv(VARIABLE, joined, true);
    } else {
        unsetenv(VARIABLE);
    }
}
