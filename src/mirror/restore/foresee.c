#include "mirror/restore/foresee.h"

#include "base/str.h"
#include "base/utf8.h"
#include "mirror/remote/history.h"
#include "mirror/watch/recall.h"

#define SEGMENT_NAME "f"

/* The writer deletes the segments of the saves that it drops, so all are read at once. */
static bool read_segments(struct prefix *prefix, struct progress *progress)
{
    SCOPED(journal_done) struct journal all = {0};
    SCOPED(view_done) struct view view = {0};
    struct error ignored;
    journal_extend(&all, &prefix->head.run.base);
    journal_extend(&all, &prefix->head.loose);
    VEC_EACH(save, &prefix->head.saves) {
        VEC_EACH(ref, &save->journal) {
            if (!journal_has(&all, ref->name)) {
                VEC_PUSH(&all, *ref);
            }
        }
    }
    return view_add(&view, &prefix->segments, &all, progress, &ignored);
}

/* Judges the changes as their uploader will. A file that has no sure copy could not be fetched. */
static bool are_usable(struct prefix *prefix, const struct kept *kept, struct watched *folder,
                       struct progress *progress)
{
    const struct head *head = &prefix->head;
    const struct save *newest = history_newest_of_run(head);
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    struct error ignored;
    watched_survey(folder, SCAN_ALL);
    if ((newest && newest->state != SAVE_STATE_WHOLE) ||
        !recall_saves(folder, &prefix->segments, head,
                      newest ?: history_find(head, head->run.start), &judge, progress, &ignored)) {
        return false;
    }
    MAP_EACH(item, &kept->forecast.changes.entries) {
        const struct entry *entry = item->value;
        if (entry->type == ENTRY_FILE && !kept_is_sure(kept, item->key, entry)) {
            return false;
        }
        nan_judge_add(&judge, item->key, &entry->counts);
    }
    SCOPED(freep) char *why_not = nan_judge_weigh(&judge, false, true);
    return !why_not;
}

static void add_save(struct head *head, struct segments *segments, struct forecast *forecast)
{
    const struct run *run = &head->run;
    history_remove(head, run->unfinished);
    struct save *save = history_add(head, 0);
    save->job = xstrdup(run->job);
    save->run = run->number;
    save->hosts = 1;
    save->folder = xstrdup(forecast->folder);
    save->pause_ms = forecast->pause_ms;
    if (str_eq(run->folder, forecast->folder)) {
        journal_assign(&save->journal, &run->base);
    }
    segments_hold(segments, SEGMENT_NAME, &forecast->changes, &save->journal);
}

bool foresee_head(struct prefix *prefix, struct kept *kept, struct watched *folder,
                  const struct run_plan *plan, uint32_t run, struct head *head,
                  struct progress *progress)
{
    struct forecast *forecast = &kept->forecast;
    const struct run *last = &prefix->head.run;
    struct error ignored;
    if (!forecast->run || !prefix_load(prefix, progress, &ignored) || last->id != forecast->run ||
        last->seats.len != 1 || !read_segments(prefix, progress)) {
        return false;
    }
    bool is_committed = last->seats.items->last.serial >= forecast->serial;
    if (!is_committed && !are_usable(prefix, kept, folder, progress)) {
        return false;
    }
    *head = head_copy(&prefix->head);
    if (!is_committed) {
        add_save(head, &prefix->segments, forecast);
    }
    run_seats_begin(head, plan, run);
    /* Any other save may be dropped by the writer before it has been fetched. */
    return journal_equal(&head->run.base, &last->base) ||
           journal_has(&head->run.base, SEGMENT_NAME);
}

/* A path that `a` has, and that `b` lacks or has in another version; or NULL. */
static const char *find_difference(const struct view *a, const struct view *b)
{
    VIEW_EACH(item, a) {
        const struct entry *entry = item.entry;
        const struct entry *other = view_get(b, item.path);
        bool is_same = other && other->type == entry->type &&
                       (entry->type == ENTRY_DIR ||
                        (other->size == entry->size && other->mtime_ns == entry->mtime_ns));
        if (entry->type != ENTRY_NONE && !is_same) {
            return item.path;
        }
    }
    return NULL;
}

bool foresee_confirm(struct prefix *prefix, const struct run_plan *plan,
                     const struct journal *foreseen, struct progress *progress, struct error *err)
{
    SCOPED(head_done) struct head next = head_copy(&prefix->head);
    SCOPED(view_done) struct view expected = {0};
    SCOPED(view_done) struct view found = {0};
    run_seats_begin(&next, plan, 1);
    if (!view_add(&expected, &prefix->segments, foreseen, progress, err) ||
        !view_add(&found, &prefix->segments, &next.run.base, progress, err)) {
        return false;
    }
    const char *path = find_difference(&expected, &found) ?: find_difference(&found, &expected);
    SCOPED(freep) char *name = path ? utf8_printable(path) : NULL;
    return !path || error_set(err, ERROR_CORRUPT,
                              "the script has started from a save that is not the prefix's safe "
                              "one after all: they differ in %s",
                              name);
}
