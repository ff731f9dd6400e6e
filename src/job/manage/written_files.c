#include "job/manage/written_files.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "mirror/naming/frameworks.h"
#include "mirror/remote/prefix.h"
#include "spec/layout.h"
#include "store/draft.h"

#define RECORDS_TIMEOUT_MS MINUTE_MS

struct search {
    const struct job *job;
    const char *folder;
    struct written_files *out;
    int64_t first_ms; /* the job wrote nothing before this time, or after the next */
    int64_t last_ms;
    enum written_place place;
    struct map recorded;  /* the paths of a mirror's files */
    struct strv skipped;  /* folders below /opt/ml */
    const char *restored; /* one more, of this attempt; or NULL */
};

static void search_done(struct search *search)
{
    map_done(&search->recorded);
    strv_done(&search->skipped);
}

void written_files_done(struct written_files *files)
{
    VEC_EACH(file, &files->all) {
        free(file->path);
    }
    free(files->all.items);
}

static int64_t modified_ms(const struct stat *st)
{
    return st->st_mtim.tv_sec * SECOND_MS + st->st_mtim.tv_nsec / 1000000;
}

/* The times are taken from the job's own files where they can be, since a file server has its own
 * clock. An agent writes an event after its uploads, also if it stores them after the job's end. */
static struct search search_of(const struct job *job, const char *folder, struct written_files *out)
{
    struct search search = {job, folder, out, job->state.created_ms,
                            .last_ms = job->state.ended_ms};
    SCOPED(freep) char *spec = path_join(job->dir, LAYOUT_SPEC);
    struct stat st;
    if (stat(spec, &st) == 0) {
        search.first_ms = MIN(search.first_ms, modified_ms(&st));
    }
    VEC_EACH(host, &job->spec->hosts) {
        SCOPED(freep)
        char *events = layout_attempt_file(job->dir, job->state.attempt, *host, LAYOUT_EVENTS);
        if (stat(events, &st) == 0) {
            search.last_ms = MAX(search.last_ms, modified_ms(&st));
        }
    }
    return search;
}

static void add_file(const struct search *search, const struct tree_entry *entry)
{
    const struct written_file file = {path_join(search->folder, entry->path),
                                      entry->st.st_size / MAX((int64_t)entry->st.st_nlink, 1)};
    VEC_PUSH(&search->out->all, file);
}

static bool is_result_name(const struct spec *spec, const char *path)
{
    SCOPED(freep) char *first = xstrndup(path, strcspn(path, "/"));
    const char *name = strv_has(&spec->hosts, first) ? path_below(path, first) : path;
    return spec->compress_output ? str_eq(name, "model.tar.gz") || str_eq(name, "output.tar.gz")
                                 : str_starts(name, "model/") || str_starts(name, "output/");
}

static bool was_stored_by_job(const struct search *search, const struct tree_entry *entry)
{
    int64_t time_ms = modified_ms(&entry->st);
    bool is_in_time = time_ms >= search->first_ms && time_ms <= search->last_ms;
    /* A writer that was killed leaves these. */
    if (is_in_time && str_starts(entry->name, DRAFT_PREFIX)) {
        return true;
    }
    switch (search->place) {
    case WRITTEN_OUTPUT:
        return is_in_time && is_result_name(search->job->spec, entry->path);
    case WRITTEN_LOGS:
        return is_in_time;
    case WRITTEN_CHECKPOINTS:
        break;
    }
    return map_has(&search->recorded, entry->path) || str_starts(entry->path, STORE_PRIVATE "/");
}

static bool visit_stored(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    const struct search *search = arg;
    if (S_ISREG(entry->st.st_mode) && was_stored_by_job(search, entry)) {
        add_file(search, entry);
    } else if (!S_ISDIR(entry->st.st_mode)) {
        search->out->has_others = true;
    }
    return true;
}

static bool add_recorded(struct search *search, struct prefix *prefix, const struct journal *save,
                         const struct journal *loose, struct progress *progress, struct error *err)
{
    SCOPED(file_set_done) struct file_set files = {0};
    if (!file_set_open(&files, &prefix->segments, save, loose, progress, err)) {
        return false;
    }
    for (struct file_set_item item = {0}; file_set_next(&files, &item);) {
        map_put(&search->recorded, item.at.path, NULL);
    }
    return true;
}

static bool read_records(struct search *search, struct error *err)
{
    struct progress progress;
    progress_init(&progress, RECORDS_TIMEOUT_MS);
    struct store *store = NULL;
    bool ok = store_open(search->folder, &store, err);
    SCOPED(prefix_done) struct prefix prefix;
    prefix_init(&prefix, store);
    if (!ok || !prefix_load(&prefix, &progress, err)) {
        return false;
    }
    const struct head *head = &prefix.head;
    if (!prefix.exists) {
        return true;
    }
    VEC_EACH(save, &head->saves) {
        ok = ok && add_recorded(search, &prefix, &save->journal, &head->loose, &progress, err);
    }
    return ok && add_recorded(search, &prefix, &head->plain[0], &head->loose, &progress, err) &&
           add_recorded(search, &prefix, &head->plain[0], &head->plain[1], &progress, err);
}

bool written_files_in_store(const struct job *job, enum written_place place, const char *folder,
                            struct written_files *out, struct error *err)
{
    SCOPED(search_done) struct search search = search_of(job, folder, out);
    search.place = place;
    if (place == WRITTEN_CHECKPOINTS && !read_records(&search, err)) {
        return error_wrap(err, "tell which files in %s are the job's", folder);
    }
    return tree_walk(folder, visit_stored, NULL, &search, err) || err->kind == ERROR_NOT_FOUND;
}

bool written_files_alone_in(const char *dir, const char *channel)
{
    SCOPED(freep) char *records = path_join(dir, LAYOUT_INPUT_RECORDS);
    SCOPED(freep) char *record = path_join(records, channel);
    return fs_exists(records) && !fs_exists(record) && !str_eq(channel, "code") &&
           !str_eq(channel, "sm_drivers");
}

/* Downloads can be had again. SDK v3's scripts run, and write, in their channel `code`. */
static bool is_skipped(const struct search *search, const struct tree_entry *entry)
{
    const char *channel = str_after(entry->path, "input/data/");
    if (channel && !strchr(channel, '/') && !str_eq(channel, "code")) {
        SCOPED(freep) char *dir = path_dir(search->folder);
        if (!written_files_alone_in(dir, channel)) {
            return true;
        }
    }
    return str_eq(entry->name, "__pycache__") || str_eq(entry->name, FRAMEWORKS_RESTORE_DIR) ||
           strv_has(&search->skipped, entry->path) || str_eq(search->restored, entry->path);
}

/* The copy of the code has the times of the original. */
static bool visit_left(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    const struct search *search = arg;
    entry->skip = is_skipped(search, entry) ||
                  (S_ISDIR(entry->st.st_mode) && faccessat(entry->dir, entry->name, R_OK, 0) < 0);
    if (!entry->skip && S_ISREG(entry->st.st_mode) && modified_ms(&entry->st) >= search->first_ms) {
        add_file(search, entry);
    }
    return true;
}

/* An attempt that has nothing to store has in its checkpoint folder only what the store has too, as
 * when its agent was killed between the restore and the script's start. */
static const char *only_restored(const struct job *job, int attempt, const char *host)
{
    SCOPED(freep) char *mark = layout_attempt_file(job->dir, attempt, host, LAYOUT_UNSTORED);
    return fs_exists(mark) ? NULL : path_below(job->spec->checkpoints.path, SPEC_BASE_DIR);
}

void written_files_left_behind(const struct job *job, struct written_files *out)
{
    SCOPED(search_done) struct search search = search_of(job, NULL, out);
    const char *saves = json_get_str(json_object_get(job->state.fields, FIELD_MIRROR), "Folder");
    strv_extend(&search.skipped, (char *[]){(char *)saves, NULL});
    for (int number = 1; number <= job->state.attempt; number++) {
        /* Each attempt's archives replace those of the one before. */
        if (number == job->state.attempt) {
            strv_split(&search.skipped, "model output/data", " ");
        }
        VEC_EACH(host, &job->spec->hosts) {
            SCOPED(freep) char *ml = layout_attempt_file(job->dir, number, *host, "ml");
            struct error never_began;
            search.folder = ml;
            search.restored = only_restored(job, number, *host);
            tree_walk(ml, visit_left, NULL, &search, &never_began);
        }
    }
}
