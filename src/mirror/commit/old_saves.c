#include "mirror/commit/old_saves.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/str.h"
#include "mirror/commit/join.h"
#include "mirror/commit/tidy.h"
#include "mirror/remote/history.h"

void old_saves_done(struct old_saves *old)
{
    free(old->spared.items);
    free(old->numbers.items);
}

static bool has_number(const int64_t *numbers, size_t count, int64_t number)
{
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == number) {
            return true;
        }
    }
    return false;
}

static bool is_last_of_its_job(const struct head *head, const struct save *save)
{
    VEC_EACH(later, &head->saves) {
        if (later->number > save->number && later->state == SAVE_STATE_WHOLE &&
            !later->failed_for && str_eq(later->job, save->job)) {
            return false;
        }
    }
    return save->state == SAVE_STATE_WHOLE;
}

bool old_saves_is_idle(const struct prefix *prefix)
{
    const struct head *head = &prefix->head;
    return prefix->exists && !head->is_old && run_is_over(&head->run) &&
           (!head->writer.id[0] || writer_id_judge(&head->writer) == WRITER_DEAD);
}

void old_saves_choose(struct old_saves *old, const struct head *head)
{
    const struct save *safe = history_safe(head);
    if (!safe || safe->failed_for) {
        return;
    }
    VEC_EACH(save, &head->saves) {
        if (save->number < safe->number && save->number != head->run.unfinished &&
            !save->is_final && !is_last_of_its_job(head, save) &&
            !has_number(old->spared.items, old->spared.len, save->number)) {
            VEC_PUSH(&old->numbers, save->number);
        }
    }
}

/* Adds the sizes of the journal's versions that are not in the set `seen` yet. */
static bool add_versions(struct prefix *prefix, const struct journal *journal, struct map *seen,
                         int64_t *bytes, struct progress *progress, struct error *err)
{
    SCOPED(view_done) struct view view = {0};
    if (!view_add(&view, &prefix->segments, journal, progress, err)) {
        return false;
    }
    VIEW_EACH(item, &view) {
        if (item.entry->type == ENTRY_FILE && !map_has(seen, item.entry->side)) {
            map_put(seen, item.entry->side, NULL);
            *bytes += MIN(item.entry->size, INT64_MAX / 4 - *bytes);
        }
    }
    return true;
}

bool old_saves_measure(struct old_saves *old, struct prefix *prefix, struct progress *progress,
                       struct error *err)
{
    const struct head *head = &prefix->head;
    SCOPED(map_done) struct map seen = {0};
    int64_t kept_bytes = 0;
    bool ok = add_versions(prefix, &head->run.base, &seen, &kept_bytes, progress, err) &&
              add_versions(prefix, &head->loose, &seen, &kept_bytes, progress, err);
    VEC_EACH(save, &head->saves) {
        ok = ok && (has_number(old->numbers.items, old->numbers.len, save->number) ||
                    add_versions(prefix, &save->journal, &seen, &kept_bytes, progress, err));
    }
    VEC_EACH(number, &old->numbers) {
        ok = ok && add_versions(prefix, &history_find(head, *number)->journal, &seen, &old->bytes,
                                progress, err);
    }
    return ok;
}

/* This process is the head's writer meanwhile, so that no mirror begins while files are deleted.
 * `ret_has_lapsed` says that a failure may only be the end of the time for which that holds. */
static bool claim_and_tidy(const struct old_saves *old, struct prefix *prefix,
                           struct progress *progress, bool *ret_has_lapsed, struct error *err)
{
    SCOPED(head_done) struct head next = head_copy(&prefix->head);
    VEC_EACH(number, &old->numbers) {
        history_remove(&next, *number);
    }
    const struct writer_id self = writer_id_new();
    head_replace_writer(&next, &self, clock_wall_ms());
    bool follows_death = TAKE_AND_SET(next.is_untidy, true);
    const _Atomic int64_t trusted_until_ms = clock_boot_ms() + JOIN_LAPSE_MS / 2;
    *ret_has_lapsed = false;
    if (!prefix_replace(prefix, &next, progress, err)) {
        return false;
    }
    struct tidy_job job = {prefix, head_copy(&prefix->head), follows_death, .is_last = true,
                           .trusted_until_ms = &trusted_until_ms};
    bool is_tidy = tidy_run(&job, progress, err);
    job.head.is_untidy = !is_tidy;
    job.head.writer = (struct writer_id){0};
    struct error later;
    bool has_left = prefix_replace(prefix, &job.head, progress, is_tidy ? err : &later);
    head_done(&job.head);
    *ret_has_lapsed = has_left && clock_boot_ms() >= trusted_until_ms;
    return is_tidy && has_left;
}

bool old_saves_drop(const struct old_saves *old, struct prefix *prefix, struct progress *progress,
                    struct error *err)
{
    enum { MAX_PASSES = 40 };
    bool has_lapsed = true;
    for (int pass = 0; has_lapsed && pass < MAX_PASSES; pass++) {
        if (claim_and_tidy(old, prefix, progress, &has_lapsed, err)) {
            return true;
        }
    }
    return false;
}
