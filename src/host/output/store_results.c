#include "host/output/store_results.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "host/attempt/kept_folder.h"
#include "host/attempt/smdebug.h"
#include "host/input/inputs.h"
#include "host/output/artifacts.h"
#include "host/output/output_folders.h"
#include "host/output/own_links.h"
#include "spec/layout.h"
#include "store/unfinished.h"
#include "sys/thread.h"

enum { CLASHES_TOLD = 5, EMPTY_ARCHIVE_MAX_BYTES = 64 };

/* The parts that are no mirrors. */
static const struct result {
    const char *folder;
    const char *name;
} results[RESULT_PARTS] = {
    [RESULT_MODEL] = {"model", "model"},
    [RESULT_OUTPUT] = {"output/data", "output"},
};

struct work {
    struct attempt *attempt;
    const struct mirror_ending *ending;
    const struct outcome *outcome;
    struct store_results_hooks hooks;
    struct progress *progress;
    atomic_int holds;     /* the parts for which the next attempt still has to wait */
    bool has_forecast;    /* so the checkpoints are no longer among them */
    pthread_mutex_t lock; /* guards `has_filled` */
    bool has_filled[RESULT_PARTS];
    char *const *others; /* the hosts whose results go in with ours */
    struct artifacts_parts theirs[RESULT_PARTS];
    size_t first; /* of the parts that run side by side */
    bool is_empty[RESULT_PARTS];
    bool failed[RESULT_PARTS];
    struct error errors[RESULT_PARTS];
};

bool store_results_mark_unstored(const struct attempt *attempt, struct error *err)
{
    SCOPED(freep) char *path = path_join(attempt->dir, LAYOUT_UNSTORED);
    return fs_write(path, "", 0, 0644, err);
}

/* Stores `dir` under `name`, with the parts of other hosts. */
static bool send_result(const struct spec *spec, const char *dir, struct artifacts_parts *theirs,
                        struct store *store, const char *name, struct progress *progress,
                        struct error *err)
{
    SCOPED(freep) char *archive = xasprintf("%s.tar.gz", name);
    return spec->compress_output
               ? artifacts_pack(dir, theirs, store, archive, progress, err)
               : artifacts_copy(dir, store, name, progress, err) &&
                     artifacts_merge_copy(theirs, dir, store, name, progress, err);
}

static bool has_objects(const struct artifacts_parts *parts)
{
    VEC_EACH(part, &parts->all) {
        if (part->objects.len > 0) {
            return true;
        }
    }
    return false;
}

/* SageMaker's clients expect the archive to exist, but an empty one must not take the place of what
 * an earlier attempt, or an earlier job of the same name, has stored. */
static bool send_nothing(const struct spec *spec, const char *dir, struct store *store,
                         const char *name, struct progress *progress, struct error *err)
{
    SCOPED(freep) char *archive = xasprintf("%s.tar.gz", name);
    struct store_object earlier;
    if (!spec->compress_output || spec->kind->request_file) {
        return true;
    }
    if (!store_head(store, archive, progress, &earlier, err)) {
        return err->kind == ERROR_DENIED ||
               (err->kind == ERROR_NOT_FOUND &&
                artifacts_pack(dir, NULL, store, archive, progress, err));
    }
    if (earlier.size > EMPTY_ARCHIVE_MAX_BYTES) {
        SCOPED(freep) char *location = store_locate(store, archive);
        log_warning("the script left no %s, so %s is still that of an earlier attempt or job", name,
                    location);
    }
    return true;
}

/* What an earlier attempt left here must not be merged as this one's. */
static bool remove_own_part(const struct attempt *attempt, struct store *store, const char *name,
                            struct progress *progress, struct error *err)
{
    SCOPED(artifacts_parts_done) struct artifacts_parts stale = {0};
    return artifacts_merge_find(&stale, store, (char *[]){(char *)attempt->host, NULL}, name,
                                attempt->spec->compress_output, progress, err) &&
           artifacts_merge_remove(&stale, store, progress, err);
}

static bool open_output(const struct attempt *attempt, const struct result *result,
                        struct store **ret_store, struct error *err)
{
    if (!store_open(attempt->spec->output_uri, ret_store, err)) {
        return false;
    }
    SCOPED(freep) char *notes = xasprintf("%s/" LAYOUT_UPLOADS "-%s", attempt->dir, result->name);
    unfinished_note_in(*ret_store, notes);
    return true;
}

static bool fill_links(struct work *work, enum result_part part, struct error *err)
{
    SCOPED(freep) char *dir = path_join(work->attempt->ml, results[part].folder);
    pthread_mutex_lock(&work->lock);
    bool ok = work->has_filled[part] =
        work->has_filled[part] || own_links_fill(work->attempt, dir, err);
    pthread_mutex_unlock(&work->lock);
    return ok;
}

static bool upload(struct work *work, enum result_part part, struct error *err)
{
    const struct attempt *attempt = work->attempt;
    const struct spec *spec = attempt->spec;
    const struct result *result = &results[part];
    struct progress *progress = &work->progress[part];
    struct artifacts_parts *theirs = &work->theirs[part];
    bool leads = attempt->host_index == 0;
    SCOPED(freep) char *dir = path_join(attempt->ml, result->folder);
    SCOPED(freep) char *name = path_join(leads ? "" : attempt->host, result->name);
    SCOPED(store_freep) struct store *store = NULL;
    if (!fill_links(work, part, err)) {
        return error_wrap(err, "store %s", result->name);
    }
    if (work->hooks.await_archives) {
        work->hooks.await_archives(progress, work->hooks.arg);
    }
    bool has_files = tree_has_files(dir);
    bool replaces = leads || (has_files && spec->compress_output);
    bool ok = open_output(attempt, result, &store, err) &&
              (replaces || remove_own_part(attempt, store, result->name, progress, err)) &&
              artifacts_merge_find(theirs, store, work->others, result->name, spec->compress_output,
                                   progress, err);
    work->is_empty[part] = !has_files && !has_objects(theirs);
    if (ok && (work->is_empty[part] ? !leads || send_nothing(spec, dir, store, name, progress, err)
                                    : send_result(spec, dir, theirs, store, name, progress, err))) {
        unfinished_abort(store, progress);
        return true;
    }
    SCOPED(freep) char *unpacked = path_join(spec->output_uri, name);
    error_wrap(err, "store %s", result->name);
    return mirror_say_how_to_finish(dir, unpacked, err);
}

static void release(struct work *work)
{
    if (--work->holds == 0 && work->hooks.on_release) {
        work->hooks.on_release(work->hooks.arg);
    }
}

static void on_forecast(void *arg)
{
    struct work *work = arg;
    work->has_forecast = true;
    release(work);
}

/* A link in the model may lead to a file that is about to be moved. */
static bool prepare_keeping(void *work)
{
    struct error told_by_upload;
    return fill_links(work, RESULT_MODEL, &told_by_upload) &&
           fill_links(work, RESULT_OUTPUT, &told_by_upload);
}

static void find_needed(const struct attempt *attempt, struct strv *folders)
{
    for (size_t part = RESULT_MODEL; part < RESULT_PARTS; part++) {
        SCOPED(freep) char *dir = path_join(attempt->ml, results[part].folder);
        strv_add_owned(folders, fs_resolve(dir));
    }
    strv_add_owned(folders, fs_resolve(attempt->tensorboard.dir));
    if (attempt->tensors.dir) {
        strv_add_owned(folders, fs_resolve(attempt->tensors.dir));
    }
}

/* Once the mark is there, a later attempt may be the prefix's writer, so a salvage stays away. */
static bool flush_checkpoints(struct work *work, struct error *err)
{
    const struct attempt *attempt = work->attempt;
    struct mirror *mirror = attempt->checkpoints.mirror;
    SCOPED(freep) char *mark = path_join(attempt->dir, LAYOUT_FLUSHED);
    SCOPED(freep) char *trailing = path_join(attempt->dir, LAYOUT_TRAILING);
    SCOPED(freep) char *kept = kept_folder_own(attempt);
    SCOPED(freep) char *within = fs_resolve(attempt->dir);
    SCOPED(strv_done) struct strv needed = {0};
    if (fs_exists(mark)) {
        return true;
    }
    find_needed(attempt, &needed);
    const struct mirror_keeping keeping = {
        .dir = kept,
        .within = within,
        .needed = &needed,
        .copies_needed = kept_folder_awaits_attempt(attempt, work->outcome),
        .prepare = prepare_keeping,
        .on_forecast = work->hooks.on_release ? on_forecast : NULL,
        .arg = work,
    };
    mirror_keep(mirror, kept_folder_is_wanted(attempt, work->outcome) ? &keeping : NULL);
    bool ok = mirror_finish(mirror, work->ending, &work->progress[RESULT_CHECKPOINTS], err);
    mirror_keep(mirror, NULL);
    if (!ok ||
        ((work->hooks.on_release || fs_exists(trailing)) && !fs_write(mark, "", 0, 0644, err))) {
        return false;
    }
    if (!work->has_forecast) {
        release(work);
    }
    return true;
}

/* The next attempt may write files of the same names. */
static bool flush_tensorboard(struct work *work, struct error *err)
{
    if (!mirror_finish(work->attempt->tensorboard.mirror, work->ending,
                       &work->progress[RESULT_TENSORBOARD], err)) {
        return false;
    }
    release(work);
    return true;
}

static bool store_part(struct work *work, enum result_part part, struct error *err)
{
    const struct attempt *attempt = work->attempt;
    struct progress *progress = &work->progress[part];
    switch (part) {
    case RESULT_CHECKPOINTS:
        return flush_checkpoints(work, err);
    case RESULT_TENSORBOARD:
        return flush_tensorboard(work, err);
    case RESULT_TENSORS:
        return !attempt->tensors.dir ||
               mirror_finish(attempt->tensors.mirror, work->ending, progress, err);
    case RESULT_FOLDERS:
        return output_folders_store(work->attempt, work->ending, progress, err);
    case RESULT_MODEL:
    case RESULT_OUTPUT:
    case RESULT_PARTS:
        break;
    }
    return upload(work, part, err);
}

/* Never fails, since one part's failure must not keep another from starting. */
static bool run_part(size_t index, void *arg, struct error *unused)
{
    (void)unused;
    struct work *work = arg;
    size_t part = work->first + index;
    work->failed[part] = !store_part(work, (enum result_part)part, &work->errors[part]);
    return true;
}

/* A link that the script has put on the way may lead to the user's own files. In place, the
 * folder may be mounted for the next attempt as well. */
static bool remove_own(const struct attempt *attempt, const char *dir, struct error *err)
{
    return !attempt_holds(attempt, dir) ||
           (attempt->spec->is_in_place ? tree_empty : tree_remove)(dir, err);
}

static bool remove_result(const struct attempt *attempt, enum result_part part, struct error *err)
{
    SCOPED(freep) char *dir = path_join(attempt->ml, results[part].folder);
    return remove_own(attempt, dir, err);
}

static bool remove_mirrored(const struct attempt *attempt, const struct attempt_folder *folder,
                            struct error *err)
{
    return tree_remove(folder->state_dir, err) && remove_own(attempt, folder->dir, err);
}

static bool clear_away(const struct attempt *attempt, const struct outcome *outcome,
                       bool keep_results, struct error *err)
{
    /* The mark goes first: a salvage must never take a half-removed folder for the script's. */
    SCOPED(freep) char *mark = path_join(attempt->dir, LAYOUT_UNSTORED);
    if (unlink(mark) < 0) {
        return error_errno(err, errno, "remove %s", mark);
    }
    SCOPED(freep) char *stand_ins = path_join(attempt->dir, LAYOUT_STAND_INS);
    return tree_remove(stand_ins, err) && remove_mirrored(attempt, &attempt->checkpoints, err) &&
           remove_mirrored(attempt, &attempt->tensorboard, err) &&
           (!attempt->tensors.dir || remove_mirrored(attempt, &attempt->tensors, err)) &&
           inputs_release(attempt, kept_folder_awaits_attempt(attempt, outcome), err) &&
           output_folders_remove(attempt, err) &&
           (keep_results || (remove_result(attempt, RESULT_MODEL, err) &&
                             remove_result(attempt, RESULT_OUTPUT, err)));
}

void store_results_discard(const struct attempt *attempt)
{
    struct error err;
    mirror_halt(attempt->checkpoints.mirror);
    if (!remove_own(attempt, attempt->checkpoints.dir, &err)) {
        log_warning("%s", err.text);
    }
}

/* Stores the parts from `work->first` up to `end`. */
static void store_parts(struct work *work, size_t end, struct outcome *outcome)
{
    struct error unused;
    thread_each(end - work->first, RESULT_PARTS, run_part, work, &unused);
    for (size_t part = 0; part < RESULT_PARTS; part++) {
        if (work->failed[part] && outcome->store_failure) {
            log_error("%s", work->errors[part].text);
        } else if (work->failed[part]) {
            outcome->store_failure = xstrdup(work->errors[part].text);
        }
    }
}

/* On the first host, last. After an interruption there is no time, and another attempt follows. */
static void mark_end(const struct work *work, struct outcome *outcome)
{
    struct progress *progress = &work->progress[RESULT_TENSORS];
    struct error err;
    if (work->attempt->host_index > 0 || outcome->kind == OUTCOME_INTERRUPTED ||
        outcome->store_failure) {
        return;
    }
    progress_touch(progress);
    if (!smdebug_mark_end(work->attempt, progress, &err)) {
        outcome->store_failure = xstrdup(err.text);
    }
}

/* Returns whether all is stored for good, so that no salvage will follow. */
static bool conclude(const struct attempt *attempt, const struct outcome *outcome)
{
    /* A next attempt's archives would replace this one's, which then exist only here. A host may
     * have been stopped for the failure of another. */
    const struct spec *spec = attempt->spec;
    bool over = outcome->kind == OUTCOME_COMPLETED ||
                (outcome->kind == OUTCOME_STOPPED && spec->hosts.len == 1);
    bool may_retry = outcome->kind == OUTCOME_INTERRUPTED || (!over && spec->retries > 0);
    struct error err;
    if (outcome->store_failure) {
        return false;
    }
    if (!clear_away(attempt, outcome, may_retry, &err)) {
        log_warning("%s", err.text);
        return false;
    }
    return true;
}

void store_results(struct attempt *attempt, const struct mirror_ending *ending,
                   const struct store_results_hooks *hooks, struct progress progress[RESULT_PARTS],
                   struct outcome *outcome)
{
    struct work work = {.attempt = attempt,
                        .ending = ending,
                        .outcome = outcome,
                        .hooks = hooks ? *hooks : (struct store_results_hooks){0},
                        .progress = progress,
                        .holds = 2,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    attempt_mend_folders(attempt);
    if (outcome->kind == OUTCOME_INTERRUPTED) {
        /* The machine is about to go, so the checkpoints have the link to themselves. */
        struct error unused;
        run_part(RESULT_CHECKPOINTS, &work, &unused);
        work.first = RESULT_CHECKPOINTS + 1;
        for (size_t part = work.first; !work.failed[RESULT_CHECKPOINTS] && part < RESULT_PARTS;
             part++) {
            progress_touch(&progress[part]);
        }
    }
    bool leads = attempt->host_index == 0;
    if (leads && attempt->spec->hosts.len > 1) {
        store_parts(&work, RESULT_MODEL, outcome);
        return;
    }
    store_parts(&work, RESULT_PARTS, outcome);
    outcome->model_stored = !work.failed[RESULT_MODEL] &&
                            !(leads ? work.is_empty[RESULT_MODEL] : work.failed[RESULT_OUTPUT]);
    mark_end(&work, outcome);
    conclude(attempt, outcome);
}

static void tell_clashes(const struct spec *spec, const struct result *result,
                         const struct artifacts_parts *theirs)
{
    size_t count = 0;
    VEC_EACH(part, &theirs->all) {
        if (part->clashes.len == 0 || ++count > CLASHES_TOLD) {
            continue;
        }
        size_t rest = part->clashes.len - 1;
        SCOPED(freep) char *first = utf8_printable(part->clashes.items[0]);
        SCOPED(freep) char *more = rest > 0 ? xasprintf(" (and %zu more)", rest) : xstrdup("");
        SCOPED(freep) char *kept = path_join(spec->output_uri, part->key);
        log_warning("the hosts' files clash: %s/%s%s on %s differs from an earlier host's. The "
                    "job's %s has the earlier one, and %s's files are kept in %s",
                    result->folder, first, more, part->host, result->name, part->host,
                    uri_display(kept));
    }
    if (count > CLASHES_TOLD) {
        log_warning("so it is with %zu more hosts; save on one host only, or under different names",
                    count - CLASHES_TOLD);
    }
}

static void tell_absent(const struct spec *spec, const struct strv *stored)
{
    size_t absent = spec->hosts.len - 1 - stored->len;
    size_t first = 1;
    while (first < spec->hosts.len && strv_has(stored, spec->hosts.items[first])) {
        first++;
    }
    if (first < spec->hosts.len) {
        SCOPED(freep)
        char *more = absent > 1 ? xasprintf(" and %zu more", absent - 1) : xstrdup("");
        log_warning("the job's model and output lack the files of %s%s; whatever such a host has "
                    "stored is in a folder of its name in %s",
                    spec->hosts.items[first], more, uri_display(spec->output_uri));
    }
}

static void remove_merged(const struct work *work, size_t part)
{
    SCOPED(store_freep) struct store *store = NULL;
    struct error err;
    progress_touch(&work->progress[part]);
    if (!store_open(work->attempt->spec->output_uri, &store, &err) ||
        !artifacts_merge_remove(&work->theirs[part], store, &work->progress[part], &err)) {
        log_warning("remove the hosts' parts of the %s: %s", results[part].name, err.text);
    }
}

/* A salvage hears from no host, but must not store less than the merge that it does again. */
static void recall_hosts(const struct attempt *attempt, const struct strv *given, struct strv *out)
{
    SCOPED(freep) char *path = path_join(attempt->dir, LAYOUT_MERGED);
    SCOPED_JSON json_t *names = given->len > 0 ? json_from_strings(given->items) : NULL;
    struct error ignored; /* their parts stay in the store all the same */
    if (names) {
        json_write(path, names, 0644, &ignored);
    } else {
        json_read(path, MIB, &names, &ignored);
    }
    json_to_strings(names, out);
}

void store_results_merge(struct attempt *attempt, const struct strv *stored,
                         struct progress progress[RESULT_PARTS], struct outcome *outcome)
{
    SCOPED(strv_done) struct strv hosts = {0};
    recall_hosts(attempt, stored, &hosts);
    struct work work = {.attempt = attempt,
                        .progress = progress,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .others = hosts.items,
                        .first = RESULT_MODEL};
    store_parts(&work, RESULT_PARTS, outcome);
    outcome->model_stored = !work.failed[RESULT_MODEL] && !work.is_empty[RESULT_MODEL];
    tell_absent(attempt->spec, &hosts);
    mark_end(&work, outcome);
    /* Until then a salvage may have to merge them again. */
    bool for_good = conclude(attempt, outcome);
    for (size_t part = RESULT_MODEL; part < RESULT_PARTS; part++) {
        if (!work.failed[part]) {
            tell_clashes(attempt->spec, &results[part], &work.theirs[part]);
        }
        if (for_good) {
            remove_merged(&work, part);
        }
        artifacts_parts_done(&work.theirs[part]);
    }
}
