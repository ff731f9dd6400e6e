#include "job/manage/model_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/utf8.h"
#include "store/transfer.h"

bool model_copy_check(const struct job *job, struct error *err)
{
    const char *name = job->spec->name;
    SCOPED(freep) char *unstored = job_unstored_dir(job);
    if (!state_has_ended(&job->state)) {
        error_set(err, ERROR_NOT_FOUND,
                  "%s is still running, and its model is stored when it ends; 'spotter wait %s' "
                  "waits for that",
                  name, name);
    } else if (job_has_model(job)) {
        return true;
    } else if (job->spec->kind->request_file) {
        error_set(err, ERROR_NOT_FOUND,
                  "%s is a %s job, and has no model; 'spotter describe %s' lists its outputs", name,
                  job->spec->kind->name, name);
    } else if (unstored) {
        error_set(err, ERROR_NOT_FOUND,
                  "%s has stored no model; the files that it could not store are in %s/ml", name,
                  unstored);
    } else {
        error_set(err, ERROR_NOT_FOUND,
                  "%s has no model, since it %s with no file in " SPEC_BASE_DIR
                  "/model ($SM_MODEL_DIR)",
                  name,
                  job->state.status == JOB_COMPLETED ? "completed"
                  : job->state.status == JOB_FAILED  ? "failed"
                                                     : "was stopped");
    }
    bool has_save = json_get_int(json_object_get(job->state.fields, FIELD_MIRROR), "SafeSave", 0);
    return has_save &&
           error_hint(err, "it has checkpoints, and 'spotter restore %s DIR' gets the last", name);
}

static bool fetch(const struct spec *spec, const char *dir, struct progress *progress,
                  struct error *err)
{
    SCOPED(freep) char *uri = spec_model_uri(spec);
    SCOPED(freep) char *prefix = xasprintf("%s/", uri);
    return (spec->compress_output ? transfer_unpack(uri, dir, progress, err)
                                  : transfer_fetch_tree(prefix, dir, progress, err)) ||
           error_wrap(err, "get the model of %s", spec->name);
}

struct merge {
    const char *dir;
    bool replaces;
    bool moves; /* else it only looks for names that are taken */
};

/* A folder that is there already is entered, but never through a link. All else moves whole. */
static bool merge_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct merge *merge = arg;
    SCOPED(freep) char *path = path_join(merge->dir, entry->path);
    SCOPED(freep) char *shown = utf8_printable(path);
    struct stat there;
    bool is_taken = lstat(path, &there) == 0;
    if (!is_taken && errno != ENOENT) {
        return error_errno(err, errno, "look at %s", shown);
    }
    bool is_folder = S_ISDIR(entry->st.st_mode);
    if (is_taken && is_folder != S_ISDIR(there.st_mode)) {
        return error_set(err, ERROR_CONFLICT,
                         "%s is in the way of the model's %s of that name; move it, or name "
                         "another folder",
                         shown, is_folder ? "folder" : "file");
    }
    if (is_taken && !is_folder && !merge->replaces) {
        return error_set(err, ERROR_CONFLICT,
                         "%s exists already; name another folder, or replace such files with "
                         "--force",
                         shown);
    }
    entry->skip = !(is_taken && is_folder);
    return !entry->skip || !merge->moves ||
           renameat(entry->dir, entry->name, AT_FDCWD, path) == 0 ||
           error_errno(err, errno, "create %s", shown);
}

static bool copy_by_way_of(const char *aside, const struct spec *spec, struct merge merge,
                           struct progress *progress, struct error *err)
{
    if (!fetch(spec, aside, progress, err) || !tree_walk(aside, merge_entry, NULL, &merge, err)) {
        return false;
    }
    merge.moves = true;
    return tree_walk(aside, merge_entry, NULL, &merge, err);
}

bool model_copy(const struct spec *spec, const char *dir, bool replaces, struct progress *progress,
                struct error *err)
{
    bool is_new = !fs_exists(dir);
    SCOPED(freep) char *aside = path_join(dir, ".spotter-get-XXXXXX");
    if (!fs_mkdirs(dir, 0777, err)) {
        return false;
    }
    if (!mkdtemp(aside)) {
        return error_errno(err, errno, "write in %s", dir);
    }
    bool ok = copy_by_way_of(aside, spec, (struct merge){dir, .replaces = replaces}, progress, err);
    struct error ignored;
    tree_remove(aside, &ignored);
    if (!ok && is_new) {
        rmdir(dir);
    }
    return ok;
}

void model_copy_warn(const struct job *job)
{
    if (job->state.status != JOB_COMPLETED) {
        log_warning("%s %s, so its model may be unfinished", job->spec->name,
                    job->state.status == JOB_FAILED ? "failed" : "was stopped");
    }
}
