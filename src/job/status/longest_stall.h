/* longest_stall: remembers a job's longest stall, so that a rule also sees one that began and ended
 * between two looks, or while the job had no keeper. Pure. */
#pragma once

#include "spec/state.h"

/* The watchdog's `report` still held at `wall_ms`. Anything but a report is ignored. */
void longest_stall_note(struct state *state, const json_t *report, int64_t wall_ms);

/* Its summary, or NULL if there was none. One that is not over counts until `wall_ms`. */
const char *longest_stall(const struct state *state, int64_t wall_ms, int64_t *ret_silence_ms);
