/* watch_alarm: how a stall and its end are told, by a watch or by the council. */
#pragma once

#include "observe/stall/stall_report.h"
#include "observe/stall/stall_timer.h"

/* Of a stall that is found at this moment. */
struct stall_facts alarm_facts(const struct stall *stall, enum stall_verdict verdict,
                               bool spinning);

/* `ends` says that the script is ended for it. */
void alarm_log(const json_t *report, bool ends);

/* As stall_progress. Returns whether that was a recovery, which it logs. */
bool alarm_note_progress(struct stall *stall, int64_t at_ms);
