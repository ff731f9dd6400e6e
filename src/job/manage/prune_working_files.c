/* Frees what an ended job's attempts were given to run with: the Python environment, the
 * working copy of the code, and the checkpoint files that were kept for a next attempt. What the
 * script wrote stays. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "job/manage/prune.h"
#include "spec/layout.h"

struct sweep {
    bool deletes;
    int source; /* the job's own copy of the code, which stays; or -1 */
    int64_t bytes;
};

static bool is_unchanged_copy(const struct sweep *sweep, const struct tree_entry *entry)
{
    struct stat original;
    return fstatat(sweep->source, entry->path, &original, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(original.st_mode) && original.st_size == entry->st.st_size &&
           original.st_mtim.tv_sec == entry->st.st_mtim.tv_sec &&
           original.st_mtim.tv_nsec == entry->st.st_mtim.tv_nsec;
}

static bool sweep_code(struct tree_entry *entry, void *arg, struct error *err)
{
    struct sweep *sweep = arg;
    /* A container may have left a folder that is not ours to change. */
    entry->skip =
        S_ISDIR(entry->st.st_mode) && faccessat(entry->dir, entry->name, R_OK | W_OK, 0) < 0;
    if (!S_ISREG(entry->st.st_mode) || !is_unchanged_copy(sweep, entry)) {
        return true;
    }
    sweep->bytes += entry->st.st_blocks * S_BLKSIZE;
    return !sweep->deletes || unlinkat(entry->dir, entry->name, 0) == 0 ||
           error_errno(err, errno, "remove %s", entry->path);
}

/* A link that the script has put on the way may lead to the user's own files. */
static bool is_plain_folder(const char *path)
{
    SCOPED(freep) char *real = fs_resolve(path);
    return str_eq(real, path) && fs_is_dir(path);
}

static bool sweep_folder(struct sweep *sweep, const char *dir, const char *name, struct error *err)
{
    SCOPED(freep) char *path = path_join(dir, name);
    if (!is_plain_folder(path)) {
        return true;
    }
    sweep->bytes += prune_measure(path);
    return !sweep->deletes || tree_remove(path, err);
}

static bool sweep_host(struct sweep *sweep, const char *dir, struct error *err)
{
    SCOPED(freep) char *mark = path_join(dir, LAYOUT_UNSTORED);
    SCOPED(freep) char *code = path_join(dir, "ml/code");
    if (fs_exists(mark)) {
        return true;
    }
    return sweep_folder(sweep, dir, LAYOUT_VENV, err) &&
           (!is_plain_folder(code) || tree_walk(code, sweep_code, NULL, sweep, err));
}

static bool sweep_job(struct sweep *sweep, const struct job *job, const char *dir,
                      struct error *err)
{
    sweep->bytes = 0;
    if (!sweep_folder(sweep, dir, LAYOUT_KEPT, err) ||
        !sweep_folder(sweep, dir, LAYOUT_VENV, err)) {
        return false;
    }
    for (int number = 1; number <= job->state.attempt; number++) {
        VEC_EACH(host, &job->spec->hosts) {
            SCOPED(freep) char *host_dir = layout_attempt_dir(dir, number, *host);
            if (!sweep_host(sweep, host_dir, err)) {
                return false;
            }
        }
    }
    return true;
}

bool prune_working_files(struct prune *prune, const struct job *job, struct error *err)
{
    SCOPED(freep) char *dir = fs_resolve(job->dir);
    SCOPED(freep) char *source_path = path_join(dir, LAYOUT_SOURCE);
    SCOPED(fd_close) int source = open(source_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct sweep sweep = {.source = source};
    if (!sweep_job(&sweep, job, dir, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    if (sweep.bytes == 0) {
        return true;
    }
    SCOPED(place_uses_done) struct place_uses uses = {0};
    if (!place_users_find(&prune->users, prune->db, job->id, dir, &uses, err)) {
        return false;
    }
    struct prune_item item = {PRUNE_WORKING_FILES, job->spec->name, job->dir, .bytes = sweep.bytes};
    item.fate = uses.all.len > 0                                          ? PRUNE_IN_USE
                : job->state.ended_ms > prune->unused_since_ms[item.kind] ? PRUNE_TOO_NEW
                                                                          : PRUNE_FREED;
    sweep.deletes = !prune->is_dry && item.fate == PRUNE_FREED;
    SCOPED(fd_close) int lock = -1;
    if (sweep.deletes && (!job_take_over(job, &lock, err) || !sweep_job(&sweep, job, dir, err))) {
        return err->kind == ERROR_NOT_FOUND;
    }
    prune->report(&item, prune->arg);
    return true;
}
