#include "mirror/local/file_habit.h"

#include "base/clock.h"
#include "base/units.h"
#include "mirror/naming/frameworks.h"

#define OPEN_LOG_MS (5 * SECOND_MS)
#define BINARY_LOG_MS (10 * SECOND_MS)

enum {
    LOG_BYTES_PER_MS = 256, /* a file that grows faster is a save on its way to the disk */
    GROWTH_STEP_MS = 400,
    REOPEN_MS = 50,
    PASSED_MS = 1000,
    TINY_BYTES = 256,
    SAVE_SHARE = 4,
    SAVE_FACTOR = 8,
    TEXT_SHARE = 8,
    BINARY_SHARE = 64,
    STUCK_REPEATS = 3,
};

static void become(struct file_habit *habit, enum habit kind, bool is_sure)
{
    habit->kind = kind;
    habit->is_sure = is_sure;
}

static bool is_slow(const struct file_habit *habit, const struct habit_facts *facts)
{
    return facts->content->size <=
           LOG_BYTES_PER_MS * MAX(facts->now_ms - habit->since_ms, SECOND_MS);
}

static bool may_be_log(const struct file_habit *habit, const struct habit_facts *facts)
{
    enum content_kind kind = facts->content->kind;
    return (kind == CONTENT_TEXT || kind == CONTENT_EMPTY) && !facts->is_known &&
           !habit->was_closed;
}

static void note_growth(struct file_habit *habit, const struct habit_facts *facts)
{
    const struct file_content *content = facts->content;
    if (facts->now_ms - habit->changed_ms >= GROWTH_STEP_MS || habit->growths == 0) {
        habit->growths++;
        habit->changed_ms = facts->now_ms;
    }
    bool is_text_log = content->kind == CONTENT_TEXT &&
                       (!habit->is_open ||
                        (habit->growths >= 3 && may_be_log(habit, facts) && is_slow(habit, facts)));
    bool is_binary_log = content->kind == CONTENT_OTHER && habit->growths >= 3 &&
                         facts->now_ms - habit->since_ms >= BINARY_LOG_MS &&
                         is_slow(habit, facts) && !(habit->is_open && facts->is_known);
    if (is_text_log || is_binary_log) {
        become(habit, HABIT_APPENDED, true);
    }
}

static bool is_small_beside_saves(const struct habit_facts *facts, int64_t size)
{
    const struct file_content *content = facts->content;
    if (content->kind == CONTENT_TEXT) {
        return size * (size <= TINY_BYTES ? 2 : TEXT_SHARE) < facts->usual_bytes;
    }
    return size * BINARY_SHARE <= facts->usual_bytes &&
           (content->kind != CONTENT_WEIGHTS || size <= MIB);
}

static void note_rewrite(struct file_habit *habit, const struct habit_facts *facts)
{
    int64_t between = facts->odometer - habit->odometer;
    /* A version that was cut short says nothing of the file's size. */
    int64_t size = MAX(facts->content->size, habit->size);
    habit->size = facts->content->size;
    /* This much of other files between two of its writes is a save. */
    int64_t save_bytes =
        MAX(size, MIN(facts->usual_bytes / SAVE_SHARE, SAVE_FACTOR * MAX(size, TINY_BYTES)));
    int64_t ticks_before = habit->ticks;
    if (!habit->was_closed || between >= save_bytes) {
        habit->ticks = 0;
    } else if (facts->now_ms - habit->changed_ms >= REOPEN_MS || habit->ticks > 0) {
        habit->ticks++;
    }
    habit->changed_ms = facts->now_ms;
    habit->odometer = facts->odometer + facts->content->size;
    if (facts->content->kind == CONTENT_SQLITE && habit->was_closed) {
        become(habit, HABIT_DATABASE, true);
    } else if ((MAX(habit->ticks, ticks_before) >= 2 && is_small_beside_saves(facts, size)) ||
               (habit->ticks >= 2 && facts->repeats >= STUCK_REPEATS)) {
        become(habit, HABIT_TICKER, true);
    }
    habit->was_closed = true;
}

static bool is_still_loose(const struct file_habit *habit, const struct habit_facts *facts)
{
    const struct file_content *content = facts->content;
    switch (habit->kind) {
    case HABIT_APPENDED:
        return habit->is_sure ? content->is_append || facts->is_unchanged : facts->is_open;
    case HABIT_TICKER:
        return facts->is_open || content->size * 2 < facts->usual_bytes || facts->usual_bytes == 0;
    case HABIT_DATABASE:
        return content->kind == CONTENT_SQLITE || content->kind == CONTENT_EMPTY;
    case HABIT_LINGERING:
        return facts->is_open;
    case HABIT_SAVE:
        break;
    }
    return false;
}

void file_habit_note(struct file_habit *habit, const struct habit_facts *facts)
{
    const struct file_content *content = facts->content;
    habit->was_log = habit->kind != HABIT_SAVE && habit->is_open && !facts->is_open;
    if (!is_still_loose(habit, facts)) {
        habit->was_closed |= habit->is_sure;
        become(habit, HABIT_SAVE, false);
    }
    if (!habit->is_open && !content->is_append) {
        habit->since_ms = facts->now_ms;
        habit->growths = 0;
    }
    if (content->kind == CONTENT_EVENTS ||
        (content->kind == CONTENT_TEXT && !habit->was_closed && frameworks_is_log(facts->path))) {
        become(habit, HABIT_APPENDED, true);
    } else if (content->kind == CONTENT_SQLITE && facts->is_open) {
        become(habit, HABIT_DATABASE, true);
    } else if (content->is_append && !habit->is_sure) {
        note_growth(habit, facts);
    }
    if (habit->kind == HABIT_SAVE && facts->is_open && may_be_log(habit, facts) &&
        frameworks_stays_open(facts->path)) {
        become(habit, HABIT_APPENDED, false);
    } else if (habit->kind == HABIT_SAVE && facts->is_mapped) {
        become(habit, HABIT_LINGERING, false);
    } else if (habit->kind == HABIT_SAVE && !facts->is_open) {
        note_rewrite(habit, facts);
    }
    habit->is_open = facts->is_open;
}

void file_habit_review(struct file_habit *habit, const struct habit_facts *facts, bool is_passed,
                       bool is_outlasted)
{
    int64_t open_ms = facts->now_ms - habit->since_ms;
    bool is_idle = is_slow(habit, facts) && !facts->is_known && !habit->was_closed;
    if (habit->is_sure) {
        return;
    }
    /* Text that has stopped after one step may be a save whose writer hangs. */
    bool goes_on = habit->growths >= 2 || frameworks_stays_open(facts->path);
    if (is_idle && goes_on && facts->content->kind == CONTENT_TEXT && open_ms >= OPEN_LOG_MS) {
        become(habit, HABIT_APPENDED, true);
    } else if (habit->kind == HABIT_SAVE &&
               (is_outlasted || (is_passed && is_idle && open_ms >= PASSED_MS &&
                                 facts->content->proof != PROOF_CUT))) {
        become(habit, HABIT_LINGERING, false);
    }
}
