/* stall_log: logs a stall and its end, for a watchdog or the stall leader. */
#pragma once

#include "observe/stall/stall_report.h"
#include "observe/stall/stall_timer.h"

/* Of a stall that is found at this moment. */
struct stall_facts stall_log_facts(const struct stall_timer *stall, enum stall_verdict verdict,
                                   bool spinning);

/* `ends` says that the script is ended for it. */
void stall_log_log(const json_t *report, bool ends);

/* As stall_timer_progress. Returns whether that was a recovery, which it logs. */
bool stall_log_note_progress(struct stall_timer *stall, int64_t at_ms);
