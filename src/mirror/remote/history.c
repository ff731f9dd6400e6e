#include "mirror/remote/history.h"

#include <string.h>

#include "base/str.h"

struct save *history_find(const struct head *head, int64_t number)
{
    VEC_EACH(save, &head->saves) {
        if (save->number == number) {
            return save;
        }
    }
    return NULL;
}

static struct save *safe_before(const struct head *head, int64_t number)
{
    struct save *found = NULL;
    VEC_EACH(save, &head->saves) {
        found = save->state == SAVE_STATE_WHOLE && save->number < number ? save : found;
    }
    return found;
}

struct save *history_safe(const struct head *head)
{
    return safe_before(head, INT64_MAX);
}

struct save *history_newest_of_run(const struct head *head)
{
    struct save *found = NULL;
    VEC_EACH(save, &head->saves) {
        found =
            save->run == head->run.number && save->state != SAVE_STATE_UNFINISHED ? save : found;
    }
    return found;
}

static struct save *newest_of_job(const struct head *head, const char *job)
{
    struct save *found = NULL;
    VEC_EACH(save, &head->saves) {
        found = job && save->state == SAVE_STATE_WHOLE && str_eq(save->job, job) ? save : found;
    }
    return found;
}

bool history_has_job(const struct head *head, const char *job)
{
    return newest_of_job(head, job) != NULL;
}

struct save *history_choose(const struct head *head, const char *job, int64_t wanted)
{
    struct save *save =
        wanted ? newest_of_job(head, job) ?: history_find(head, wanted) : history_safe(head);
    struct save *first = save;
    int failures = 0;
    for (; save && job && str_eq(save->failed_for, job); failures++) {
        struct save *before = safe_before(head, save->number);
        /* A job that went back must not come forward again through the saves that it passed
         * over. */
        bool was_passed_over =
            before && wanted && before->number > wanted && !str_eq(before->job, job);
        save = was_passed_over ? history_find(head, wanted) : before;
    }
    return !save && failures > 1 ? first : save;
}

struct save *history_add(struct head *head, int64_t number)
{
    history_remove(head, number);
    VEC_PUSH(&head->saves, (struct save){.number = number ?: ++head->last_number});
    return &head->saves.items[head->saves.len - 1];
}

void history_remove(struct head *head, int64_t number)
{
    struct save *save = history_find(head, number);
    if (save) {
        struct save *end = head->saves.items + --head->saves.len;
        save_done(save);
        memmove(save, save + 1, (size_t)(end - save) * sizeof(*save));
    }
}

void history_prune(struct head *head)
{
    const struct run *run = &head->run;
    bool is_live = !run_is_over(run);
    int64_t wanted = run->keep;
    bool needs_safe = true; /* a newer save that is kept is not, or may turn out not to be */
    bool has_whole = false;
    bool has_unfinished = false;
    bool has_failed = false;
    bool has_own = false;
    for (size_t i = head->saves.len; i-- > 0;) {
        const struct save *save = &head->saves.items[i];
        bool is_kept = save->is_final || (save->number == run->start && !has_own) ||
                       (save->failed_for && !TAKE_AND_SET(has_failed, true));
        if (save->state == SAVE_STATE_UNFINISHED) {
            /* Every save is unfinished for a moment, and that must not cost an earlier one. */
            is_kept |=
                (is_live && save->number == run->unfinished) || !TAKE_AND_SET(has_unfinished, true);
        } else {
            bool is_sure = TAKE_AND_SET(has_whole, true) || !(save->is_provisional && is_live);
            bool is_safe = save->state == SAVE_STATE_WHOLE;
            is_kept |= wanted > 0 || (is_safe && needs_safe);
            wanted -= is_sure;
            needs_safe = is_kept ? !is_safe || !is_sure : needs_safe;
            has_own |= is_safe && is_sure && save->run == run->number;
        }
        if (!is_kept) {
            history_remove(head, save->number);
        }
    }
}
