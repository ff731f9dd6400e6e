/* printed_number: reads a number as it was printed, of which a regex may have captured a part.
 * Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct printed_number {
    double value;
    const char *start;
    const char *end;
    bool is_clear; /* If not, it has no one reading, as "0,25" and "2M" have none. */
};

/* Reads the whole number of which `at`, in `text`, is the start or the middle. With `commas`, a
 * comma between digits may be part of a number. The text up to `claimed` is meant to hold just one
 * number, so that "3/4" is unclear there. Returns false if there is none. */
bool printed_number_read(const char *text, const char *at, const char *claimed, bool commas,
                         struct printed_number *ret_number);
