#include "observe/metrics/tensorboard_find.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/vec.h"

enum { FOLDER_MAX_ENTRIES = 50000, ROOT_MAX_ENTRIES = 200000 };

#define TWO_DIGITS "[0-9][0-9]"

struct search {
    const char *fence;
    const char *root;
    const struct strv *other_roots;
    struct strv folders; /* in the order of looking */
    struct strv *files;
    size_t entries;
    bool whole;
};

/* A name that ends so is another's copy in the making, or its mark. */
static bool is_event_file(const char *name)
{
    return strstr(name, "tfevents") && !str_ends(name, ".tmp") && !strstr(name, ".sagemaker-");
}

static bool is_worth_a_look(const char *folder)
{
    return !str_eq(folder, "__pycache__") && !str_eq(folder, "site-packages") &&
           !str_eq(folder, "node_modules");
}

static int type_of(DIR *dir, const struct dirent *entry)
{
    struct stat st;
    if (entry->d_type == DT_UNKNOWN &&
        fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
        return (int)IFTODT(st.st_mode);
    }
    return entry->d_type;
}

int tensorboard_find_open(const char *fence, const char *path, int flags)
{
    flags |= O_RDONLY | O_NONBLOCK | O_CLOEXEC;
    if (!fence) {
        return open(path, flags);
    }
    SCOPED(fd_close) int root = open(fence, O_PATH | O_CLOEXEC);
    SCOPED(fd_close) int parent = -1;
    struct error ignored;
    return root >= 0 &&
                   fs_open_parent(root, path_below(path, fence) ?: "", false, &parent, &ignored)
               ? openat(parent, path_base(path), flags | O_NOFOLLOW)
               : -1;
}

static DIR *open_folder(const struct search *search, const char *folder)
{
    SCOPED(freep) char *path = *folder ? path_join(search->root, folder) : xstrdup(search->root);
    if (*folder && strv_has(search->other_roots, path)) {
        return NULL;
    }
    int fd = tensorboard_find_open(search->fence, path, O_DIRECTORY);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir) {
        fd_close(&fd);
    }
    return dir;
}

static void look_in(struct search *search, const char *folder)
{
    DIR *dir = open_folder(search, folder);
    if (!dir) {
        return;
    }
    size_t limit = MIN(search->entries + FOLDER_MAX_ENTRIES, ROOT_MAX_ENTRIES);
    for (const struct dirent *entry; search->entries < limit && (entry = readdir(dir));
         search->entries++) {
        const char *name = entry->d_name;
        int type = *name == '.' ? DT_UNKNOWN : type_of(dir, entry);
        if (type == DT_DIR && is_worth_a_look(name)) {
            strv_add_owned(&search->folders, path_join(folder, name));
        } else if (type == DT_REG && is_event_file(name)) {
            strv_add_owned(search->files, path_join(folder, name));
        }
    }
    search->whole &= search->entries < limit;
    closedir(dir);
}

bool tensorboard_find_find(const char *fence, const char *root, const struct strv *other_roots,
                           struct strv *out)
{
    struct search search = {fence, root, other_roots, .files = out, .whole = true};
    strv_add(&search.folders, "");
    for (size_t i = 0; i < search.folders.len && search.entries < ROOT_MAX_ENTRIES; i++) {
        look_in(&search, search.folders.items[i]);
    }
    strv_done(&search.folders);
    strv_sort(out);
    return search.whole;
}

static bool says_nothing(const char *part)
{
    static const char *const forms[] = {
        "data",
        "fit",
        "lightning_logs",
        "log",
        "logs",
        "runs",
        "tb",
        "tb_logs",
        "tensorboard",
        "version_[0-9]*",
        "[A-Z][a-z][a-z]" TWO_DIGITS "_" TWO_DIGITS "-" TWO_DIGITS "-" TWO_DIGITS "*",
        "20" TWO_DIGITS TWO_DIGITS TWO_DIGITS "[-_T]" TWO_DIGITS "*[0-9]",
        "20" TWO_DIGITS "-" TWO_DIGITS "-" TWO_DIGITS "*[0-9]",
    };
    for (size_t i = 0; i < ARRAY_LEN(forms); i++) {
        if (fnmatch(forms[i], part, 0) == 0) {
            return true;
        }
    }
    return false;
}

char *tensorboard_find_run_name(const char *folder)
{
    SCOPED(strv_done) struct strv parts = {0};
    SCOPED(strv_done) struct strv kept = {0};
    strv_split(&parts, folder, "/");
    VEC_EACH(part, &parts) {
        if (!says_nothing(*part)) {
            strv_add(&kept, *part);
        }
    }
    return strv_join(&kept, "/");
}
