#include "host/harvest.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/artifacts.h"
#include "host/stage.h"
#include "spec/layout.h"
#include "sys/thread.h"

struct work {
    struct attempt *attempt;
    const struct mirror_ending *ending;
    struct progress *progress;
    size_t first; /* of the parts that run side by side */
    bool failed[HARVEST_PARTS];
    struct error errors[HARVEST_PARTS];
};

bool harvest_mark_unstored(const struct attempt *attempt, struct error *err)
{
    SCOPED(freep) char *path = path_join(attempt->dir, LAYOUT_UNSTORED);
    return fs_write(path, "", 0, 0644, err);
}

static bool say_how_to_finish(const char *dir, const char *uri, struct error *err)
{
    SCOPED(buf_done) struct buf command = {0};
    str_add_shell_word(&command, dir);
    buf_add_char(&command, ' ');
    str_add_shell_word(&command, uri_display(uri));
    return error_hint(err, "the files are kept, and this uploads them: spotter sync --once %s",
                      command.data);
}

static bool flush(const struct attempt_folder *folder, const struct mirror_ending *ending,
                  struct progress *progress, struct error *err)
{
    return mirror_finish(folder->mirror, ending, progress, err) ||
           say_how_to_finish(folder->dir, folder->spec->uri, err);
}

static bool upload(const struct attempt *attempt, const char *folder, const char *name,
                   struct progress *progress, struct error *err)
{
    SCOPED(freep) char *dir = path_join(attempt->ml, folder);
    SCOPED(freep) char *archive = xasprintf("%s.tar.gz", name);
    SCOPED(freep) char *unpacked = path_join(attempt->spec->output_uri, name);
    SCOPED(store_freep) struct store *store = NULL;
    if (store_open(attempt->spec->output_uri, &store, err) &&
        (attempt->spec->compress_output ? artifacts_pack(dir, store, archive, progress, err)
                                        : artifacts_copy(dir, store, name, progress, err))) {
        return true;
    }
    error_wrap(err, "store %s", name);
    return say_how_to_finish(dir, unpacked, err);
}

static bool store_part(const struct work *work, enum harvest_part part, struct error *err)
{
    const struct attempt *attempt = work->attempt;
    struct progress *progress = &work->progress[part];
    switch (part) {
    case HARVEST_CHECKPOINTS:
        return flush(&attempt->checkpoints, work->ending, progress, err);
    case HARVEST_TENSORBOARD:
        return flush(&attempt->tensorboard, work->ending, progress, err);
    case HARVEST_MODEL:
        return upload(attempt, "model", "model", progress, err);
    case HARVEST_OUTPUT:
    case HARVEST_PARTS:
        break;
    }
    return upload(attempt, "output/data", "output", progress, err);
}

/* Never fails, since one part's failure must not keep another from starting. */
static bool run_part(size_t index, void *arg, struct error *unused)
{
    (void)unused;
    struct work *work = arg;
    size_t part = work->first + index;
    work->failed[part] = !store_part(work, (enum harvest_part)part, &work->errors[part]);
    return true;
}

static bool earlier(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

static bool remove_if_untouched(struct tree_entry *entry, void *started, struct error *err)
{
    bool untouched =
        S_ISREG(entry->st.st_mode) && earlier(entry->st.st_ctim, *(struct timespec *)started);
    return !untouched || unlinkat(entry->dir, entry->name, 0) == 0 ||
           error_errno(err, errno, "remove the input %s", entry->path);
}

/* Downloads can be had again. What the script wrote among them stays, like that beside its code. */
static bool remove_downloads(const struct attempt *attempt, struct timespec started,
                             struct error *err)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        SCOPED(freep) char *dir = stage_channel_source(attempt, channel);
        if (str_starts(channel->uri, "s3://") && attempt_holds(attempt, dir) && fs_is_dir(dir) &&
            !tree_walk(dir, remove_if_untouched, NULL, &started, err)) {
            return false;
        }
    }
    return true;
}

/* A link that the script has put on the way may lead to the user's own files. */
static bool remove_own(const struct attempt *attempt, const char *dir, struct error *err)
{
    return !attempt_holds(attempt, dir) || tree_remove(dir, err);
}

static bool remove_result(const struct attempt *attempt, const char *name, struct error *err)
{
    SCOPED(freep) char *dir = path_join(attempt->ml, name);
    return remove_own(attempt, dir, err);
}

static bool remove_mirrored(const struct attempt *attempt, const struct attempt_folder *folder,
                            struct error *err)
{
    return tree_remove(folder->state_dir, err) && remove_own(attempt, folder->dir, err);
}

static bool clear_away(const struct attempt *attempt, bool keep_results, struct error *err)
{
    /* The mark goes first: a salvage must never take a half-removed folder for the script's. */
    SCOPED(freep) char *mark = path_join(attempt->dir, LAYOUT_UNSTORED);
    struct stat st;
    if (stat(mark, &st) < 0 || unlink(mark) < 0) {
        return error_errno(err, errno, "remove %s", mark);
    }
    return remove_mirrored(attempt, &attempt->checkpoints, err) &&
           remove_mirrored(attempt, &attempt->tensorboard, err) &&
           remove_downloads(attempt, st.st_mtim, err) &&
           (keep_results ||
            (remove_result(attempt, "model", err) && remove_result(attempt, "output/data", err)));
}

void harvest(struct attempt *attempt, const struct mirror_ending *ending,
             struct progress progress[HARVEST_PARTS], struct outcome *outcome)
{
    struct work work = {.attempt = attempt, .ending = ending, .progress = progress};
    struct error err;
    attempt_mend_folders(attempt);
    if (outcome->kind == OUTCOME_INTERRUPTED) {
        /* The machine is about to go, so the checkpoints have the link to themselves. */
        run_part(HARVEST_CHECKPOINTS, &work, &err);
        work.first = HARVEST_CHECKPOINTS + 1;
        for (size_t part = work.first; !work.failed[HARVEST_CHECKPOINTS] && part < HARVEST_PARTS;
             part++) {
            progress_advance(&progress[part], 0);
        }
    }
    thread_each(HARVEST_PARTS - work.first, HARVEST_PARTS, run_part, &work, &err);
    outcome->model_stored = !work.failed[HARVEST_MODEL];
    for (size_t part = 0; part < HARVEST_PARTS; part++) {
        if (work.failed[part] && outcome->store_failure) {
            log_error("%s", work.errors[part].text);
        } else if (work.failed[part]) {
            outcome->store_failure = xstrdup(work.errors[part].text);
        }
    }
    /* A next attempt's archives would replace this one's, which then exist only here. */
    bool may_retry = outcome->kind == OUTCOME_INTERRUPTED ||
                     (outcome->kind != OUTCOME_COMPLETED && outcome->kind != OUTCOME_STOPPED &&
                      attempt->spec->retries > 0);
    if (!outcome->store_failure && !clear_away(attempt, may_retry, &err)) {
        log_warning("%s", err.text);
    }
}
