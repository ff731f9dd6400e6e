/* printed_number: reads a number as it was printed, of which a regex may have captured a part.
 * Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* If `line[at]` is the start or the middle of a number that has an exponent, or with `thousands`
 * one that has commas between its thousands, gives that whole number. */
bool printed_number_around(const char *line, size_t at, bool thousands, double *ret_value);
