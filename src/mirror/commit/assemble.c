#include "mirror/commit/assemble.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "mirror/commit/parts_match.h"
#include "mirror/commit/run_seats.h"
#include "mirror/naming/save_name.h"
#include "mirror/remote/history.h"

struct assembly {
    struct prefix *prefix;
    struct head *head;
    struct record_name origin;
    struct progress *progress;
    size_t *counts; /* by host: how many of its parts go into the save that is being made */
};

/* The changes of several hosts, laid over the save before. */
struct merge {
    const struct run *run;
    struct view base;
    struct manifest records;
    struct map swept; /* the folders and stems that the first host has deleted */
};

static void merge_done(struct merge *merge)
{
    view_done(&merge->base);
    manifest_done(&merge->records);
    map_done(&merge->swept);
}

/* The start of the paths of all hosts' files of one save, or NULL if the path does not tell. */
static char *save_stem(const char *path)
{
    const struct save_name name = save_name_of(path);
    bool has_step =
        name.step != SAVE_NAME_NO_STEP && (name.step_names_folder || name.has_other_number);
    return has_step ? xstrndup(path, name.stem_len) : NULL;
}

/* A host deletes what it wrote or restored, but not what another has written since. */
static void merge_removal(struct merge *merge, size_t host, const char *path)
{
    const struct entry *entry = view_get(&merge->base, path);
    if (!entry || (entry->type != ENTRY_DIR && entry->host != host &&
                   entry->batch >> 32 == merge->run->number)) {
        return;
    }
    manifest_apply(&merge->records, path, &(struct entry){0});
    SCOPED(freep) char *stem = entry->type == ENTRY_DIR ? xstrdup(path) : save_stem(path);
    if (host == 0 && stem && (entry->type == ENTRY_DIR || !strchr(path + strlen(stem), '/'))) {
        map_put(&merge->swept, stem, NULL);
    }
}

static bool is_swept(const struct merge *merge, const char *path)
{
    SCOPED(freep) char *stem = save_stem(path);
    SCOPED(freep) char *folder = xstrdup(path);
    bool is_found = stem && map_has(&merge->swept, stem);
    for (char *slash; !is_found && (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        is_found = map_has(&merge->swept, folder);
    }
    return is_found;
}

/* Scripts prune on the first host alone. A folder stays for as long as a file is left in it. */
static void sweep(struct merge *merge)
{
    VIEW_EACH(item, &merge->base) {
        if (item.entry->host != 0 && merge->swept.len > 0 && is_swept(merge, item.path)) {
            manifest_apply(&merge->records, item.path, &(struct entry){0});
        }
    }
    VIEW_EACH(item, &merge->base) {
        bool stays = item.entry->type != ENTRY_NONE && item.entry->type != ENTRY_DIR &&
                     !manifest_get(&merge->records, item.path);
        SCOPED(freep) char *folder = stays ? xstrdup(item.path) : NULL;
        for (char *slash; folder && (slash = strrchr(folder, '/'));) {
            *slash = '\0';
            const struct entry *removal = manifest_get(&merge->records, folder);
            const struct entry *earlier = removal ? view_get(&merge->base, folder) : NULL;
            if (earlier && removal->type == ENTRY_NONE) {
                struct entry copy = entry_copy(earlier);
                manifest_apply(&merge->records, folder, &copy);
            }
        }
    }
}

static void add_records(struct journal *journal, const struct seat *seat, size_t count,
                        const char *folder)
{
    for (size_t i = 0; i < count; i++) {
        if (str_eq(seat->parts.items[i].folder, folder)) {
            journal_extend(journal, &seat->parts.items[i].records);
        }
    }
}

static bool merge_host(const struct assembly *assembly, struct merge *merge, size_t host,
                       bool takes_removals, struct error *err)
{
    SCOPED(journal_done) struct journal journal = {0};
    SCOPED(view_done) struct view view = {0};
    add_records(&journal, &merge->run->seats.items[host], assembly->counts[host],
                merge->run->folder);
    if (!view_add(&view, &assembly->prefix->segments, &journal, assembly->progress, err)) {
        return false;
    }
    VIEW_EACH(item, &view) {
        if (takes_removals && item.entry->type == ENTRY_NONE) {
            merge_removal(merge, host, item.path);
        } else if (!takes_removals && item.entry->type != ENTRY_NONE) {
            struct entry copy = entry_copy(item.entry);
            manifest_apply(&merge->records, item.path, &copy);
        }
    }
    return true;
}

/* Of two hosts' versions of one path, the earlier host's is kept. */
static bool merge_hosts(const struct assembly *assembly, struct error *err)
{
    struct run *run = &assembly->head->run;
    struct segments *segments = &assembly->prefix->segments;
    SCOPED(merge_done) struct merge merge = {.run = run};
    bool ok = view_add(&merge.base, segments, &run->base, assembly->progress, err);
    for (size_t host = 0; ok && host < run->seats.len; host++) {
        ok = merge_host(assembly, &merge, host, true, err);
    }
    if (merge.records.entries.len > 0) {
        sweep(&merge);
    }
    for (size_t host = run->seats.len; ok && host-- > 0;) {
        ok = merge_host(assembly, &merge, host, false, err);
    }
    SCOPED(freep) char *name = record_name_new(assembly->origin);
    return ok &&
           (merge.records.entries.len == 0 ||
            segments_write(segments, name, &merge.records, &run->base, assembly->progress, err));
}

static bool extend_base(const struct assembly *assembly, const char *folder, struct error *err)
{
    struct run *run = &assembly->head->run;
    if (!str_eq(run->folder, folder)) {
        str_assign(&run->folder, folder);
        run->base.len = 0;
    }
    if (run->seats.len == 1) {
        add_records(&run->base, run->seats.items, assembly->counts[0], folder);
    }
    return (run->seats.len == 1 || merge_hosts(assembly, err)) &&
           journal_compact(&run->base, &assembly->prefix->segments, assembly->origin, false,
                           assembly->progress, err);
}

static struct save *add_save(struct head *head, int64_t number)
{
    const struct run *run = &head->run;
    struct save *save = history_add(head, number);
    save->job = xstrdup(run->job);
    save->run = run->number;
    save->hosts = run->seats.len;
    return save;
}

/* Moves the parts that were taken out of the seats, and says what they say of the save. Returns
 * whether all of them only continue the save before. */
static bool take_parts(const struct assembly *assembly, struct save *save)
{
    struct run *run = &assembly->head->run;
    bool continues = true;
    for (size_t host = 0; host < run->seats.len; host++) {
        struct seat *seat = &run->seats.items[host];
        if (assembly->counts[host] > 0) {
            struct part *part = &seat->parts.items[assembly->counts[host] - 1];
            continues &= part->batch == seat->last.batch;
            *part = TAKE_AND_SET(seat->last, *part);
            journal_done(&seat->last.records);
            seat_drop_parts(seat, assembly->counts[host]);
            save->note = save->note ?: xstrdup(seat->last.note);
        }
        if (seat->last.is_nan && TAKE_AND_SET(save->state, SAVE_STATE_NAN) != SAVE_STATE_NAN) {
            str_assign(&save->note, seat->last.note);
        }
        save->time_ms = MAX(save->time_ms, seat->last.time_ms);
        save->pause_ms = MAX(save->pause_ms, seat->last.pause_ms);
        save->is_provisional |= seat->last.is_provisional;
        if (seat->news.main_family && !marks_get(&save->writers, seat->news.main_family)) {
            marks_set(&save->writers, seat->news.main_family,
                      parts_match_writers(run, seat->news.main_family));
        }
    }
    return continues;
}

static bool add_whole_save(const struct assembly *assembly, struct error *err)
{
    struct head *head = assembly->head;
    struct run *run = &head->run;
    size_t first = 0;
    while (assembly->counts[first] == 0) {
        first++;
    }
    if (!extend_base(assembly,
                     run->seats.items[first].parts.items[assembly->counts[first] - 1].folder,
                     err)) {
        return false;
    }
    int64_t unfinished = TAKE_AND_SET(run->unfinished, 0);
    history_remove(head, unfinished);
    SCOPED(save_done) struct save made = {0};
    bool continues = take_parts(assembly, &made);
    /* What only completes the save before takes its place, unless it may be the worse of the
     * two. */
    const struct save *before =
        head->saves.len > 0 ? &head->saves.items[head->saves.len - 1] : NULL;
    bool replaces = continues && before && before->run == run->number &&
                    made.state <= before->state && made.is_provisional <= before->is_provisional;
    struct save *save = add_save(head, replaces ? before->number : unfinished);
    save->time_ms = made.time_ms;
    save->state = made.state;
    save->note = TAKE(made.note);
    save->pause_ms = made.pause_ms;
    save->writers = TAKE_AND_SET(made.writers, (struct marks){0});
    save->is_provisional = made.is_provisional;
    save->folder = xstrdup(run->folder);
    journal_assign(&save->journal, &run->base);
    return prefix_measure(assembly->prefix, save, assembly->progress, err);
}

/* It holds all that waits, so that nothing is lost if the run ends here. */
static bool update_unfinished_save(const struct assembly *assembly, size_t awaited,
                                   struct error *err)
{
    struct run *run = &assembly->head->run;
    const struct part *newest = NULL;
    VEC_EACH(seat, &run->seats) {
        const struct part *part = seat_latest(seat);
        newest = seat->parts.len > 0 && (!newest || (newest->is_whole && !part->is_whole)) ? part
                                                                                           : newest;
    }
    if (!newest) {
        return true;
    }
    struct save *save = add_save(assembly->head, run->unfinished);
    run->unfinished = save->number;
    save->state = SAVE_STATE_UNFINISHED;
    save->time_ms = newest->time_ms;
    save->folder = xstrdup(newest->folder);
    save->note =
        newest->is_whole && awaited != SIZE_MAX
            ? xasprintf("it lacks the part of host %zu of %zu", awaited + 1, run->seats.len)
            : xstrdup(newest->note);
    if (str_eq(run->folder, save->folder)) {
        journal_assign(&save->journal, &run->base);
    }
    VEC_EACH(seat, &run->seats) {
        VEC_EACH(part, &seat->parts) {
            if (!journal_compact(&part->records, &assembly->prefix->segments, assembly->origin,
                                 true, assembly->progress, err)) {
                return false;
            }
        }
        add_records(&save->journal, seat, seat->parts.len, save->folder);
    }
    return prefix_measure(assembly->prefix, save, assembly->progress, err);
}

bool assemble_saves(struct prefix *prefix, struct head *next, struct progress *progress,
                    struct error *err)
{
    SCOPED(freep) size_t *counts = xcalloc(next->run.seats.len + 1, sizeof(*counts));
    const struct assembly assembly = {
        prefix, next, {next->run.id, RECORD_NAME_HEAD, prefix->head.turn + 1}, progress, counts};
    size_t awaited;
    while (parts_match(&next->run, counts, &awaited)) {
        if (!add_whole_save(&assembly, err)) {
            return false;
        }
    }
    if (!update_unfinished_save(&assembly, awaited, err) ||
        !journal_compact(&next->loose, &prefix->segments, assembly.origin, false, progress, err)) {
        return false;
    }
    run_seats_conclude(next);
    history_prune(next);
    return true;
}
