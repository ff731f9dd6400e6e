/* Frees what an ended job's attempts were given to run with: the Python environment, the
 * working copy of the code, the inputs of a killed attempt, and the checkpoint files that were kept
 * for a next attempt. What the script wrote stays, except among its inputs if the user asks. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "host/input/inputs.h"
#include "job/manage/prune.h"
#include "job/manage/written_files.h"
#include "spec/layout.h"

#define CHANNELS "ml/input/data"

struct sweep {
    bool deletes;
    int source; /* the job's own copy of the code, which stays; or -1 */
    bool takes_changed_inputs;
    int64_t bytes;
    int64_t changed_input_bytes; /* that stay */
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

static int64_t measure_folder(const char *dir, const char *parent, const char *name)
{
    SCOPED(freep) char *path = xasprintf("%s/%s/%s", dir, parent, name);
    return is_plain_folder(path) ? prune_measure(path) : 0;
}

/* A channel still has its record only if the attempt was killed before it gave up its downloads. */
static bool sweep_downloads(struct sweep *sweep, const struct job *job, int number,
                            const char *host, const char *dir, struct error *err)
{
    bool has_any = false;
    VEC_EACH(channel, &job->spec->channels) {
        SCOPED(freep)
        char *record = xasprintf("%s/" LAYOUT_INPUT_RECORDS "/%s", dir, channel->name);
        if (fs_exists(record)) {
            has_any = true;
            sweep->bytes += prune_measure(record) + measure_folder(dir, CHANNELS, channel->name) +
                            measure_folder(dir, LAYOUT_READ_ONLY_INPUTS, channel->name);
        }
    }
    SCOPED(attempt_done) struct attempt attempt = {0};
    return !has_any || !sweep->deletes ||
           (attempt_init(&attempt, job->dir, host, number, err) && inputs_discard(&attempt, err));
}

static bool sweep_changed_inputs(struct sweep *sweep, const struct job *job, const char *dir,
                                 struct error *err)
{
    SCOPED(freep) char *channels = path_join(dir, CHANNELS);
    VEC_EACH(channel, &job->spec->channels) {
        if (!written_files_alone_in(dir, channel->name)) {
            continue;
        }
        if (!sweep->takes_changed_inputs) {
            sweep->changed_input_bytes += measure_folder(dir, CHANNELS, channel->name);
        } else if (!sweep_folder(sweep, channels, channel->name, err)) {
            return false;
        }
    }
    return true;
}

static bool sweep_host(struct sweep *sweep, const struct job *job, int number, const char *host,
                       const char *dir, struct error *err)
{
    SCOPED(freep) char *mark = path_join(dir, LAYOUT_UNSTORED);
    SCOPED(freep) char *code = path_join(dir, "ml/code");
    if (fs_exists(mark)) {
        return true;
    }
    return sweep_downloads(sweep, job, number, host, dir, err) &&
           sweep_changed_inputs(sweep, job, dir, err) &&
           sweep_folder(sweep, dir, LAYOUT_VENV, err) &&
           (!is_plain_folder(code) || tree_walk(code, sweep_code, NULL, sweep, err));
}

static bool sweep_job(struct sweep *sweep, const struct job *job, const char *dir,
                      struct error *err)
{
    sweep->bytes = sweep->changed_input_bytes = 0;
    if (!sweep_folder(sweep, dir, LAYOUT_KEPT, err) ||
        !sweep_folder(sweep, dir, LAYOUT_VENV, err)) {
        return false;
    }
    for (int number = 1; number <= job->state.attempt; number++) {
        VEC_EACH(host, &job->spec->hosts) {
            SCOPED(freep) char *host_dir = layout_attempt_dir(dir, number, *host);
            if (!sweep_host(sweep, job, number, *host, host_dir, err)) {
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
    struct sweep sweep = {.source = source, .takes_changed_inputs = prune->takes_changed_inputs};
    if (!sweep_job(&sweep, job, dir, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    prune->changed_input_bytes += sweep.changed_input_bytes;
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
