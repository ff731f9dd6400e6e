/* show_parameters: gives a table of jobs a column for each parameter in which they differ. */
#pragma once

#include "base/json.h"
#include "cli/table.h"

/* `rows` has an object of parameters for each row. Those that most jobs have come first. Columns
 * are added while the table is no wider than `room`, and the others are named in `left_out`. */
void show_parameters_add(struct table *table, const json_t *rows, int room, struct strv *left_out);

/* Says on stderr which columns the table lacks, if any, and then `advice`. */
void show_parameters_tell_left_out(const struct strv *left_out, const char *advice);
