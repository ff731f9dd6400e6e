/* show_stall: prints a report of a stall, or of stacks (observe/stall/stall_report.h), on
 * stdout. */
#pragma once

#include "base/json.h"

/* As a section of `describe`. Prints nothing for NULL or null. */
void show_stall(const json_t *stall);

void show_stacks(const json_t *report, const char *indent);
