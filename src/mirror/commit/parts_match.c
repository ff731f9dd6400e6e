#include "mirror/commit/parts_match.h"

#include "base/clock.h"
#include "base/str.h"

#define PATIENCE_MS (5 * MINUTE_MS)

/* Stands for all main families that have only one writer, such as a model on one host and an
 * optimizer on another. No real family has an even id. */
enum { LONE_FAMILIES = 2, COMPARABLE_SHARE = 16 };

struct match {
    const struct run *run;
    size_t *counts;
    size_t awaited;
    bool stops_at_nan;   /* the save is to be the last before any host's NaN */
    uint64_t *lone;      /* by host: its main family if that is among LONE_FAMILIES, else 0 */
    int64_t step_number; /* of the family that is being tied, if any host knows it; see seat.h */
};

static const struct part *part_at(const struct seat *seat, size_t count)
{
    return count > 0 ? &seat->parts.items[count - 1] : &seat->last;
}

static int64_t mark_at(const struct match *match, size_t host, size_t count, uint64_t family)
{
    const struct part *part = part_at(&match->run->seats.items[host], count);
    const struct mark *mark =
        marks_find(&part->marks, family == LONE_FAMILIES ? match->lone[host] : family);
    return !mark                ? 0
           : match->step_number ? mark->value + 2 * mark->inner_rises[match->step_number - 1]
                                : mark->value;
}

static int64_t find_step_number(const struct run *run, uint64_t family)
{
    VEC_EACH(seat, &run->seats) {
        const struct mark *mark = marks_find(&seat_latest(seat)->marks, family);
        if (mark && mark->step_number) {
            return mark->step_number;
        }
    }
    return 0;
}

static int64_t latest_mark(const struct match *match, size_t host, uint64_t family)
{
    return mark_at(match, host, match->run->seats.items[host].parts.len, family);
}

int64_t parts_match_writers(const struct run *run, uint64_t family)
{
    int64_t writers = 0;
    VEC_EACH(seat, &run->seats) {
        writers += marks_get(&seat_latest(seat)->marks, family) != 0;
    }
    return writers;
}

/* How far the hosts that are furthest ahead have got. */
struct lead {
    int64_t committed; /* the highest mark that is in a whole save */
    bool has_saved_again;
    int64_t waited_ms;
};

static struct lead find_lead(const struct match *match, uint64_t family)
{
    struct lead lead = {0};
    for (size_t host = 0; host < match->run->seats.len; host++) {
        const struct seat *seat = &match->run->seats.items[host];
        lead.committed = MAX(lead.committed, mark_at(match, host, 0, family));
        size_t last = seat->parts.len - (seat->parts.len > 0 && !seat_latest(seat)->is_whole);
        if (last > 1 && mark_at(match, host, last, family) != mark_at(match, host, 1, family)) {
            lead.has_saved_again = true;
            lead.waited_ms =
                MAX(lead.waited_ms, part_at(seat, last)->time_ms - part_at(seat, 1)->time_ms);
        }
    }
    return lead;
}

/* A host that has plainly stopped saving is not awaited for good. One that has died is. */
static bool is_excused(const struct match *match, size_t host, uint64_t family,
                       const struct lead *lead)
{
    const struct seat *seat = &match->run->seats.items[host];
    bool is_idle = !seat->news.is_busy && (seat->parts.len == 0 || seat_latest(seat)->is_whole);
    if (!is_idle || (seat->state != SEAT_TAKEN && seat->state != SEAT_EXITED)) {
        return false;
    }
    if (match->stops_at_nan && match->counts[host] < seat->parts.len) {
        return false; /* it has saved again, and is only being held back */
    }
    return latest_mark(match, host, family) < lead->committed ||
           (lead->has_saved_again &&
            (seat->state == SEAT_EXITED || lead->waited_ms >= PATIENCE_MS));
}

/* Whether a host has written one of the families of the save that `other` is up to, and done so. */
static bool has_taken_part(const struct match *match, size_t host, size_t other)
{
    const struct seat *seats = match->run->seats.items;
    const struct part *theirs = part_at(&seats[other], match->counts[other]);
    const struct part *own = part_at(&seats[host], match->counts[host]);
    int64_t mark = marks_get(&own->marks, seats[host].news.main_family);
    return mark != 0 && mark != marks_get(&seats[host].last.marks, seats[host].news.main_family) &&
           (match->lone[host] || mark == marks_get(&theirs->marks, seats[host].news.main_family));
}

/* Whether a host that has never written the family is known not to be about to. */
static bool is_outsider(const struct match *match, size_t host, uint64_t family, size_t writer)
{
    const struct run *run = match->run;
    const struct seat *seat = &run->seats.items[host];
    int64_t expected = marks_get(&run->writers, family);
    int lone_writers = 0;
    VEC_EACH(mark, &run->writers) {
        lone_writers += mark->value == 1;
    }
    if (expected > 1 || (expected == 1 && lone_writers == 1)) {
        return parts_match_writers(run, family) >= expected;
    }
    bool has_left_well = seat->state == SEAT_EXITED || seat->state == SEAT_STOPPED;
    int64_t question = marks_get(&run->questions, family);
    return (question > 0 && seat->news.answered >= question) ||
           (has_left_well && (seat->parts.len == 0 || seat_latest(seat)->is_whole)) ||
           has_taken_part(match, host, writer);
}

/* Takes hosts back to the save of the family that all its writers have reached. Returns whether it
 * has changed a count. */
static bool tie(struct match *match, uint64_t family, size_t writer)
{
    const struct run *run = match->run;
    match->step_number = find_step_number(run, family);
    const struct lead lead = find_lead(match, family);
    int64_t lowest = INT64_MAX;
    size_t slowest = SIZE_MAX;
    for (size_t host = 0; host < run->seats.len; host++) {
        bool is_writer = latest_mark(match, host, family) != 0;
        bool is_tied = is_writer || (family != LONE_FAMILIES && lead.committed == 0 &&
                                     !is_outsider(match, host, family, writer));
        int64_t mark = mark_at(match, host, match->counts[host], family);
        if (is_tied && mark < lowest && !is_excused(match, host, family, &lead)) {
            lowest = mark;
            slowest = host;
        }
    }
    bool has_changed = false;
    for (size_t host = 0; host < run->seats.len; host++) {
        while (match->counts[host] > 0 &&
               mark_at(match, host, match->counts[host], family) > lowest) {
            match->counts[host]--;
            match->awaited = slowest;
            has_changed = true;
        }
    }
    return has_changed;
}

static void find_lone_families(struct match *match)
{
    const struct run *run = match->run;
    int64_t most_bytes = 0;
    VEC_EACH(seat, &run->seats) {
        most_bytes = MAX(most_bytes, seat->news.main_bytes);
    }
    for (size_t host = 0; host < run->seats.len; host++) {
        const struct seat *seat = &run->seats.items[host];
        bool is_lone = seat->news.main_bytes >= most_bytes / COMPARABLE_SHARE &&
                       (host == 0 || seat->news.main_family != seat[-1].news.main_family) &&
                       parts_match_writers(run, seat->news.main_family) == 1;
        match->lone[host] = is_lone ? seat->news.main_family : 0;
    }
}

static void tie_all(struct match *match)
{
    const struct run *run = match->run;
    find_lone_families(match);
    for (bool has_changed = true; has_changed;) {
        has_changed = tie(match, LONE_FAMILIES, 0);
        SCOPED(marks_done) struct marks tied = {0};
        for (size_t host = 0; host < run->seats.len; host++) {
            uint64_t family = run->seats.items[host].news.main_family;
            if (family && !marks_get(&tied, family)) {
                marks_set(&tied, family, 1);
                has_changed |= tie(match, family, host);
            }
        }
        VEC_EACH(expected, &run->writers) {
            has_changed |= !marks_get(&tied, expected->family) && tie(match, expected->family, 0);
        }
    }
}

/* How many of the host's parts come before its first step from finite numbers to NaN; or 0. */
static size_t count_before_nan(const struct seat *seat)
{
    for (size_t i = 0; i < seat->parts.len; i++) {
        if (seat_is_last_finite(seat, i)) {
            return i + 1;
        }
    }
    return 0;
}

static bool find_save(const struct run *run, bool stops_at_nan, size_t *counts, size_t *ret_awaited)
{
    SCOPED(freep) uint64_t *lone = xcalloc(run->seats.len + 1, sizeof(*lone));
    struct match match = {run, counts, SIZE_MAX, stops_at_nan, lone, 0};
    bool is_complete = true;
    for (size_t host = 0; host < run->seats.len; host++) {
        const struct seat *seat = &run->seats.items[host];
        counts[host] = seat->parts.len - (seat->parts.len > 0 && !seat_latest(seat)->is_whole);
        counts[host] = (stops_at_nan ? count_before_nan(seat) : 0) ?: counts[host];
        is_complete &= seat->state == SEAT_EXITED && counts[host] == seat->parts.len;
    }
    if (run->seats.len == 1) {
        counts[0] = MIN(counts[0], 1);
    } else if (!is_complete) {
        tie_all(&match);
    }
    /* A save is of one folder, that of the first host that has a part in it. */
    const struct part *first = NULL;
    for (size_t host = 0; host < run->seats.len; host++) {
        const struct part *part = part_at(&run->seats.items[host], counts[host]);
        first = first ?: counts[host] > 0 ? part : NULL;
        if (counts[host] > 0 && !str_eq(part->folder, first->folder)) {
            *ret_awaited = host;
            return false;
        }
    }
    *ret_awaited = match.awaited;
    return first != NULL;
}

bool parts_match(const struct run *run, size_t *counts, size_t *ret_awaited)
{
    bool has_nan = false;
    VEC_EACH(seat, &run->seats) {
        has_nan |= count_before_nan(seat) > 0;
    }
    /* Parts that wait are joined into the newest save, which must not swallow the last finite one.
     */
    return (has_nan && find_save(run, true, counts, ret_awaited)) ||
           find_save(run, false, counts, ret_awaited);
}
