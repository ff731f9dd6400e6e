#include "observe/stall/stall_timer.h"

#include "base/macro.h"

enum { TICK_MIN_MS = 100, TICK_MAX_MS = 1000, LATE_MS = 2000 };

void stall_timer_init(struct stall_timer *stall, int64_t given_ms, int64_t now_ms)
{
    *stall = (struct stall_timer){.given_ms = given_ms, .progress_ms = now_ms, .active_ms = now_ms};
}

int64_t stall_timer_progress(struct stall_timer *stall, int64_t at_ms)
{
    int64_t silence_ms = at_ms - stall->progress_ms;
    if (silence_ms <= 0) {
        return 0;
    }
    stall->longest_silence_ms = MAX(stall->longest_silence_ms, silence_ms);
    bool starting = stall->signs <= STALL_TIMER_STARTING_SIGNS;
    stall->pace_ms = MAX(stall->pace_ms, starting ? at_ms - stall->active_ms : silence_ms);
    stall->progress_ms = at_ms;
    stall_timer_active(stall, at_ms);
    bool reported = stall->declared || stall->warned;
    stall->declared = stall->warned = false;
    return reported ? silence_ms : 0;
}

void stall_timer_active(struct stall_timer *stall, int64_t at_ms)
{
    stall->active_ms = MAX(stall->active_ms, at_ms);
}

void stall_timer_repeated(struct stall_timer *stall, int64_t at_ms)
{
    stall->repeated_ms = MAX(stall->repeated_ms, at_ms);
}

void stall_timer_count(struct stall_timer *stall, int64_t at_ms)
{
    stall->signs += at_ms > stall->progress_ms;
}

int64_t stall_timer_pace_ms(const struct stall_timer *stall)
{
    return stall->signs >= STALL_TIMER_STEADY_SIGNS ? MAX(stall->pace_ms, 1) : 0;
}

void stall_timer_excuse(struct stall_timer *stall, int64_t from_ms, int64_t now_ms)
{
    stall->progress_ms = MIN(stall->progress_ms + now_ms - from_ms, now_ms);
    stall->active_ms = MIN(stall->active_ms + now_ms - from_ms, now_ms);
    if (stall->repeated_ms) {
        stall->repeated_ms = MIN(stall->repeated_ms + now_ms - from_ms, now_ms);
    }
}

void stall_timer_excuse_if_late(struct stall_timer *stall, int64_t due_ms, int64_t now_ms)
{
    if (now_ms - due_ms >= LATE_MS) {
        stall_timer_excuse(stall, due_ms, now_ms);
    }
}

/* The lesser of two times, of which the second may be 0 for none. */
static int64_t earlier(int64_t limit_ms, int64_t other_ms)
{
    return MIN(limit_ms, other_ms ?: limit_ms);
}

static int64_t unsteady_limit_ms(const struct stall_timer *stall)
{
    int64_t rhythm_ms = STALL_TIMER_RHYTHM_FACTOR * stall->longest_silence_ms;
    return stall->given_ms ?: MIN(MAX(rhythm_ms, STALL_TIMER_FLOOR_MS), STALL_TIMER_CEILING_MS);
}

static int64_t own_limit_ms(const struct stall_timer *stall)
{
    int64_t pace_ms =
        earlier(stall_timer_pace_ms(stall) ?: stall->told_pace_ms, stall->told_pace_ms);
    if (stall->given_ms || !pace_ms) {
        return unsteady_limit_ms(stall);
    }
    int64_t rhythm_ms = STALL_TIMER_STEADY_FACTOR * MIN(pace_ms, STALL_TIMER_CEILING_MS);
    return MIN(MAX(rhythm_ms, STALL_TIMER_STEADY_FLOOR_MS), STALL_TIMER_CEILING_MS);
}

int64_t stall_timer_limit_ms(const struct stall_timer *stall)
{
    return earlier(own_limit_ms(stall), stall->warned ? 0 : stall->warn_ms);
}

bool stall_timer_declare(struct stall_timer *stall, bool would_end)
{
    stall->warned = would_end && stall_timer_limit_ms(stall) < own_limit_ms(stall);
    stall->declared = !stall->warned;
    return would_end && stall->declared;
}

/* The pace of the steps says nothing about how long the first validation will compute. */
static int64_t busy_limit_ms(const struct stall_timer *stall)
{
    int64_t limit_ms = MAX(own_limit_ms(stall), unsteady_limit_ms(stall));
    return STALL_TIMER_BUSY_FACTOR * earlier(limit_ms, stall->warned ? 0 : stall->warn_ms);
}

enum stall_verdict stall_timer_judge(const struct stall_timer *stall, int64_t now_ms)
{
    int64_t limit_ms = stall_timer_limit_ms(stall);
    int64_t silence_ms = now_ms - stall->progress_ms;
    if (now_ms - stall->active_ms < limit_ms) {
        return silence_ms >= busy_limit_ms(stall) ? STALL_BUSY : STALL_NONE;
    }
    if (stall->repeated_ms > stall->progress_ms && now_ms - stall->repeated_ms < limit_ms) {
        return silence_ms >= STALL_TIMER_BUSY_FACTOR * limit_ms ? STALL_REPEATING : STALL_NONE;
    }
    return STALL_IDLE;
}

int64_t stall_timer_tick_ms(int64_t given_ms, int64_t warn_ms)
{
    int64_t tick_ms = earlier(given_ms ?: STALL_TIMER_FLOOR_MS, warn_ms) / 8;
    return MIN(MAX(tick_ms, TICK_MIN_MS), TICK_MAX_MS);
}

int64_t stall_timer_calm_ms(const struct stall_timer *stall)
{
    return earlier(own_limit_ms(stall), stall->warn_ms) / 10;
}

int64_t stall_timer_output_ms(const struct stall_timer *stall)
{
    return stall_timer_calm_ms(stall) / 4;
}
