#include "mirror/commit/run_seats.h"

#include "base/str.h"
#include "mirror/remote/history.h"

/* When more of one host's saves wait, the oldest are joined, but never a finite one to a NaN. */
enum { MAX_WAITING_PARTS = 32, MAX_QUESTIONS = 1024 };

#define RETRACTED "a file may have been cut short when its writer ended"

void run_seats_begin(struct head *head, const struct run_plan *plan, uint32_t id)
{
    /* Before a first attempt, saves of its name are those of another job. */
    VEC_EACH(save, &head->saves) {
        if (plan->attempt == 1 && str_eq(save->failed_for, plan->job)) {
            free(TAKE(save->failed_for));
        }
    }
    const struct save *start =
        history_choose(head, plan->attempt == 1 ? NULL : plan->job, plan->wanted);
    struct run run = {
        .number = head->run.number + 1,
        .id = id,
        .job = xstrdup(plan->job),
        .attempt = plan->attempt,
        .keep = plan->keep ?: head->run.keep ?: HEAD_DEFAULT_KEEP,
        .keeps_final = plan->keeps_final,
    };
    if (start) {
        run.start = start->number;
        run.folder = xstrdup(start->folder);
        journal_assign(&run.base, &start->journal);
    }
    if (start && start->hosts == plan->hosts) {
        marks_assign(&run.writers, &start->writers);
    }
    while (run.seats.len < plan->hosts) {
        VEC_PUSH(&run.seats, (struct seat){0});
    }
    run_done(&head->run);
    head->run = run;
}

/* The part at `index` becomes the beginning of the one after it. */
static void join_parts(struct seat *seat, size_t index)
{
    struct part *part = &seat->parts.items[index];
    if (str_eq(part->folder, part[1].folder)) {
        journal_extend(&part->records, &part[1].records);
        journal_assign(&part[1].records, &part->records);
    }
    part_done(part);
    for (seat->parts.len--; index < seat->parts.len; index++, part++) {
        *part = part[1];
    }
}

static void add_part(struct seat *seat, const struct part *part)
{
    VEC_PUSH(&seat->parts, part_copy(part));
    size_t count = seat->parts.len;
    if (count > 1 && !seat->parts.items[count - 2].is_whole) {
        join_parts(seat, count - 2);
    } else if (count > MAX_WAITING_PARTS) {
        join_parts(seat, seat_is_last_finite(seat, 1) ? 2 : 1);
    }
}

static void add_loose(struct head *head, const struct part *part)
{
    if (!str_eq(head->loose_folder, part->folder)) {
        str_assign(&head->loose_folder, part->folder);
        head->loose.len = 0;
    }
    journal_extend(&head->loose, &part->records);
}

static void retract(struct head *head, struct seat *seat, int64_t batch)
{
    for (size_t i = seat->parts.len; i-- > 0;) {
        struct part *part = &seat->parts.items[i];
        if (part->batch == batch) {
            part->is_whole = false;
            str_assign(&part->note, RETRACTED);
        }
        if (!part->is_whole && i + 1 < seat->parts.len) {
            join_parts(seat, i);
        }
    }
    struct save *save = seat->last.batch == batch ? history_newest_of_run(head) : NULL;
    /* Several hosts may retract their parts of one save. */
    VEC_EACH(later, &head->saves) {
        save = save && later->number > save->number && later->number != head->run.unfinished ? NULL
                                                                                             : save;
    }
    if (save) {
        save->state = SAVE_STATE_UNFINISHED;
        str_assign(&save->note, RETRACTED);
    }
}

bool run_seats_absorb(struct head *head, size_t host, const struct seat *offer)
{
    struct run *run = &head->run;
    struct seat *seat = &run->seats.items[host];
    if (offer->version <= seat->version) {
        return false;
    }
    VEC_EACH(part, &offer->parts) {
        int64_t *heard = &seat->heard[part_is_loose(part->serial)];
        if (part->serial > *heard && part_is_loose(part->serial)) {
            add_loose(head, part);
        } else if (part->serial > *heard) {
            add_part(seat, part);
        }
        *heard = MAX(*heard, part->serial);
    }
    if (offer->news.retracted && offer->news.retracted != seat->news.retracted) {
        retract(head, seat, offer->news.retracted);
    }
    const struct seat earlier = *seat;
    *seat = *offer;
    seat->parts = earlier.parts;
    seat->heard[0] = earlier.heard[0];
    seat->heard[1] = earlier.heard[1];
    seat->last = earlier.last;
    if (seat->news.main_family && !marks_get(&run->questions, seat->news.main_family) &&
        run->questions.len < MAX_QUESTIONS) {
        marks_set(&run->questions, seat->news.main_family, run_last_question(run) + 1);
    }
    return true;
}

void run_seats_conclude(struct head *head)
{
    const struct run *run = &head->run;
    struct save *newest = history_newest_of_run(head);
    struct save *start = history_find(head, run->start);
    bool has_completed = run->keeps_final;
    VEC_EACH(seat, &run->seats) {
        has_completed &= seat->state == SEAT_EXITED;
        if (seat->has_failed_to_load && start && !newest) {
            str_assign(&start->failed_for, run->job);
        }
    }
    if (has_completed && (newest ?: start)) {
        (newest ?: start)->is_final = true;
    }
}
