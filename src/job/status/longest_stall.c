#include "job/status/longest_stall.h"

#include "base/clock.h"
#include "spec/events.h"

#define FIELD_LONGEST "LongestStall" /* Summary, SilenceMs */

static int64_t silence_of(const json_t *report, int64_t wall_ms)
{
    return MAX(wall_ms - json_get_ms(report, "LastProgressTime"),
               json_get_ms(report, "LimitSeconds"));
}

static bool is_longest(const struct state *state, const json_t *report, int64_t wall_ms)
{
    return json_get_str(report, "Summary") &&
           silence_of(report, wall_ms) >
               json_get_int(json_object_get(state->fields, FIELD_LONGEST), "SilenceMs", 0);
}

void longest_stall_note(struct state *state, const json_t *report, int64_t wall_ms)
{
    if (is_longest(state, report, wall_ms)) {
        json_object_set_new(state->fields, FIELD_LONGEST,
                            json_pack("{ss sI}", "Summary", json_get_str(report, "Summary"),
                                      "SilenceMs", (json_int_t)silence_of(report, wall_ms)));
    }
}

const char *longest_stall(const struct state *state, int64_t wall_ms, int64_t *ret_silence_ms)
{
    const json_t *current = json_object_get(state->fields, FIELD_STALL);
    const json_t *past = json_object_get(state->fields, FIELD_LONGEST);
    bool lasts = is_longest(state, current, wall_ms);
    *ret_silence_ms = lasts ? silence_of(current, wall_ms) : json_get_int(past, "SilenceMs", 0);
    return json_get_str(lasts ? current : past, "Summary");
}
