/* work_signs: tells from a program's lines that it went on working after some trouble. Pure. */
#pragma once

#include <stdint.h>

#include "base/strv.h"

/* Lines that differ only in their numbers, as the steps of training do, have the same form. It is 0
 * for a line that cannot be a step. */
uint32_t work_signs_step_form(const char *line);

/* Whether the line announces another way, as "no cache, rebuilding it" does. */
bool work_signs_is_recovery(const char *line);

/* Whether the last line is a new sentence that ends a run of steps. */
bool work_signs_end_in_verdict(const struct strv *lines);

/* Whether a line announces a way around the exception "Type: message", and steps follow it. */
bool work_signs_show_retry(const struct strv *lines, const char *exception);
