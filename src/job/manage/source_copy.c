#include "job/manage/source_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "spec/parameters.h"
#include "spec/request.h"
#include "sys/proc.h"

#define GIT_TIMEOUT_MS (60 * SECOND_MS)
#define GIT_MAX_BYTES (256 * MIB)

static bool in_repository(const char *dir)
{
    SCOPED(freep) char *git = path_join(dir, ".git");
    SCOPED(freep) char *parent = path_dir(dir);
    return fs_exists(git) || (!str_eq(parent, dir) && in_repository(parent));
}

/* Git is asked, since its rules come from many files. */
static void leave_out_ignored(struct source_copy *source)
{
    char *const argv[] = {"git",      "-c",        "core.fsmonitor=false", "ls-files",    "-z",
                          "--others", "--ignored", "--exclude-standard",   "--directory", NULL};
    SCOPED(proc_capture_done) struct proc_capture git = {0};
    struct error err;
    if (!proc_capture(&(struct proc_options){.argv = argv, .cwd = source->dir}, GIT_TIMEOUT_MS,
                      GIT_MAX_BYTES, &git, &err)) {
        log_warning("copying also what git ignores: %s", err.text);
        return;
    }
    /* A folder that is itself ignored gives "./" or an error, and is then copied whole. */
    if (git.status.code != 0 || str_eq(buf_str(&git.out), "./")) {
        return;
    }
    for (size_t at = 0; at < git.out.len; at += strlen(git.out.data + at) + 1) {
        const char *listed = git.out.data + at;
        SCOPED(freep) char *path = xstrndup(listed, strlen(listed) - str_ends(listed, "/"));
        map_put(&source->left_out, path, NULL);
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

bool source_copy_survey(struct source_copy *source, const struct spec *spec, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    source->program = spec->program ?: parameters_script(spec);
    source->dir = realpath(spec->source_dir, NULL);
    if (!source->dir) {
        return error_errno(err, errno, "the source folder %s", spec->source_dir);
    }
    if (!home_path("", &home, err)) {
        return false;
    }
    if (str_eq(home, source->dir)) {
        return error_set(err, ERROR_INVALID,
                         "the source folder %s is Spotter's own; set SPOTTER_HOME to another",
                         home);
    }
    if (in_repository(source->dir)) {
        leave_out_ignored(source);
    }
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

bool source_copy_copy(const struct source_copy *source, const char *to, struct error *err)
{
    SCOPED(freep) char *real = fs_resolve(to);
    struct copy copy = {source, real};
    return (fs_mkdirs(real, 0777, err) && tree_walk(source->dir, copy_entry, NULL, &copy, err) &&
            tree_walk(real, mend_link, NULL, &copy, err)) ||
           error_wrap(err, "copy the source folder %s", source->dir);
}

void source_copy_done(struct source_copy *source)
{
    free(source->dir);
    map_done(&source->left_out);
    *source = (struct source_copy){0};
}
