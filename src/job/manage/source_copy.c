#include "job/manage/source_copy.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/utf8.h"
#include "contract/pyproject.h"
#include "job/manage/source_git.h"
#include "job/manage/source_version.h"
#include "spec/parameters.h"
#include "spec/request.h"

enum { MODULES_MAX = 200, MODULE_SEARCH_NAMES = 200 };

/* A lock decides what is installed, and a build leaves files in a package that its import needs. */
static bool is_needed_anyway(const char *dir, const char *path)
{
    const char *name = path_base(path);
    bool is_built =
        str_ends(name, ".so") || str_eq(name, "_version.py") || str_eq(name, "version.py");
    SCOPED(freep) char *marker = xasprintf("%s/%.*s__init__.py", dir, (int)(name - path), path);
    return str_eq(path, PYPROJECT_LOCK) || (is_built && fs_exists(marker));
}

/* Looks at a few names only, since an ignored folder may be a data set of millions of files. */
static bool holds_python(const char *path)
{
    SCOPED(freep) char *marker = path_join(path, "__init__.py");
    bool found = str_ends(path, ".py") || fs_exists(marker);
    DIR *dir = found ? NULL : opendir(path);
    if (!dir) {
        return found;
    }
    const struct dirent *entry;
    for (int i = 0; !found && i < MODULE_SEARCH_NAMES && (entry = readdir(dir)); i++) {
        found = str_ends(entry->d_name, ".py");
    }
    closedir(dir);
    return found;
}

static void leave_out_ignored(struct source_copy *source)
{
    SCOPED(strv_done) struct strv ignored = {0};
    source->is_versioned = source_git_ignored(source->dir, &ignored);
    VEC_EACH(path, &ignored) {
        if (is_needed_anyway(source->dir, *path)) {
            continue;
        }
        map_put(&source->left_out, *path, NULL);
        SCOPED(freep) char *whole = path_join(source->dir, *path);
        if (source->ignored_modules.len < MODULES_MAX && utf8_valid(*path, strlen(*path)) &&
            holds_python(whole)) {
            strv_add(&source->ignored_modules, *path);
        }
    }
}

static void leave_out_path(struct source_copy *source, const char *path)
{
    SCOPED(freep) char *real = path ? realpath(path, NULL) : NULL;
    const char *inside = real ? path_below(real, source->dir) : NULL;
    if (!str_empty(inside)) {
        map_put(&source->left_out, inside, NULL);
    }
}

static void leave_out_data(struct source_copy *source, const struct spec *spec)
{
    static const char *const fields[] = {"OutputDataConfig.S3OutputPath", "CheckpointConfig.S3Uri",
                                         "TensorBoardOutputConfig.S3OutputPath",
                                         "DebugHookConfig.S3OutputPath"};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        leave_out_path(source,
                       str_after(request_get_str(spec->request, fields[i]) ?: "", "file://"));
    }
    VEC_EACH(channel, &spec->channels) {
        leave_out_path(source, str_after(channel->uri, "file://"));
    }
}

static bool is_python_environment(const struct tree_entry *entry)
{
    SCOPED(freep) char *venv = path_join(entry->name, "pyvenv.cfg");
    SCOPED(freep) char *conda = path_join(entry->name, "conda-meta");
    return S_ISDIR(entry->st.st_mode) && (faccessat(entry->dir, venv, F_OK, 0) == 0 ||
                                          faccessat(entry->dir, conda, F_OK, 0) == 0);
}

static bool is_wanted(const struct source_copy *source, struct tree_entry *entry)
{
    bool leads_to_program = source->program && path_below(source->program, entry->path);
    entry->skip = !leads_to_program &&
                  (str_eq(entry->name, ".git") || map_has(&source->left_out, entry->path) ||
                   is_python_environment(entry));
    return !entry->skip;
}

struct weight {
    char name[NAME_MAX + 1];
    int64_t bytes;
    int64_t files;
};

struct survey {
    const struct source_copy *source;
    struct weight all;
    struct weight current; /* the entry of the top folder that is being walked */
    struct weight heaviest;
};

static double share_of_limit(const struct weight *weight)
{
    return MAX((double)weight->bytes / SOURCE_COPY_MAX_BYTES,
               (double)weight->files / SOURCE_COPY_MAX_FILES);
}

static bool weigh(struct tree_entry *entry, void *arg, struct error *err)
{
    struct survey *survey = arg;
    if (!is_wanted(survey->source, entry)) {
        return true;
    }
    if (!strchr(entry->path, '/')) {
        survey->current = (struct weight){0};
        snprintf(survey->current.name, sizeof(survey->current.name), "%s", entry->name);
    }
    int64_t bytes = S_ISREG(entry->st.st_mode) ? entry->st.st_size : 0;
    survey->all.bytes += bytes;
    survey->all.files++;
    survey->current.bytes += bytes;
    survey->current.files++;
    if (share_of_limit(&survey->current) > share_of_limit(&survey->heaviest)) {
        survey->heaviest = survey->current;
    }
    return share_of_limit(&survey->all) <= 1 ||
           error_set(err, ERROR_INVALID,
                     "the source folder %s is too large to copy (the limits are %s and %d files), "
                     "and '%s' is the largest part; pass data with --input, list it in "
                     ".gitignore, or name a smaller folder with --source-dir",
                     survey->source->dir, units_size(SOURCE_COPY_MAX_BYTES).text,
                     SOURCE_COPY_MAX_FILES, survey->heaviest.name);
}

bool source_copy_survey(struct source_copy *source, const char *dir, const struct spec *spec,
                        struct error *err)
{
    SCOPED(freep) char *home = NULL;
    source->program = spec->program ?: parameters_script(spec);
    source->dir = realpath(dir, NULL);
    if (!source->dir) {
        return error_errno(err, errno, "the source folder %s", dir);
    }
    if (!home_path("", &home, err)) {
        return false;
    }
    if (str_eq(home, source->dir)) {
        return error_set(err, ERROR_INVALID,
                         "the source folder %s is Spotter's own; set SPOTTER_HOME to another",
                         home);
    }
    leave_out_ignored(source);
    leave_out_path(source, home);
    leave_out_data(source, spec);
    return tree_walk(source->dir, weigh, NULL, &(struct survey){.source = source}, err);
}

struct copy {
    const struct source_copy *source;
    const char *to;
};

static bool copy_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct copy *copy = arg;
    return !is_wanted(copy->source, entry) || tree_copy_entry(entry, copy->to, err);
}

static bool link_unwanted(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct copy *copy = arg;
    /* Python would write the copy's bytecode over the original's. */
    if (is_wanted(copy->source, entry) || str_eq(entry->name, "__pycache__")) {
        return true;
    }
    SCOPED(freep) char *original = path_join(copy->source->dir, entry->path);
    SCOPED(freep) char *link = path_join(copy->to, entry->path);
    return symlink(original, link) == 0 || error_errno(err, errno, "create %s", link);
}

static bool replace_link(const char *link, const char *target, struct error *err)
{
    return (unlink(link) == 0 && symlink(target, link) == 0) ||
           error_errno(err, errno, "create %s", link);
}

/* A link must lead to the copy of its target if there is one, wherever that comes to be mounted,
 * and else to the original. */
static bool mend_link(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct copy *copy = arg;
    SCOPED(freep) char *original = path_join(copy->source->dir, entry->path);
    SCOPED(freep) char *target = S_ISLNK(entry->st.st_mode) ? realpath(original, NULL) : NULL;
    if (!target) {
        return true;
    }
    SCOPED(freep) char *link = path_join(copy->to, entry->path);
    const char *inside = path_below(target, copy->source->dir);
    SCOPED(freep) char *copied = inside ? path_join(copy->to, inside) : NULL;
    if (!copied || !fs_exists(copied)) {
        return replace_link(link, target, err);
    }
    SCOPED(freep) char *reached = realpath(link, NULL);
    SCOPED(buf_done) struct buf relative = {0};
    for (const char *c = entry->path; (c = strchr(c, '/')); c++) {
        buf_add_str(&relative, "../");
    }
    buf_add_str(&relative, *inside ? inside : ".");
    return str_eq(reached, copied) || replace_link(link, relative.data, err);
}

/* It takes the place of the project's template, which may be a link into the user's files. */
static bool put_archival(const struct copy *copy, struct error *err)
{
    const char *text = copy->source->archival;
    SCOPED(freep) char *path = path_join(copy->to, SOURCE_VERSION_FILE);
    return !text || (tree_remove(path, err) && fs_write(path, text, strlen(text), 0666, err));
}

bool source_copy_copy(const struct source_copy *source, const char *to, struct error *err)
{
    SCOPED(freep) char *real = fs_resolve(to);
    struct copy copy = {source, real};
    return (fs_mkdirs(real, 0777, err) && tree_walk(source->dir, copy_entry, NULL, &copy, err) &&
            tree_walk(real, mend_link, NULL, &copy, err) &&
            (!source->links_rest || tree_walk(source->dir, link_unwanted, NULL, &copy, err)) &&
            put_archival(&copy, err)) ||
           error_wrap(err, "copy the source folder %s", source->dir);
}

void source_copy_done(struct source_copy *source)
{
    free(source->dir);
    free(source->archival);
    map_done(&source->left_out);
    strv_done(&source->ignored_modules);
    *source = (struct source_copy){0};
}
