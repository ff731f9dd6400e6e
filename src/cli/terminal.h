/* terminal: finds out what a stream can show. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "spec/state.h"

enum colour {
    COLOUR_NONE,
    COLOUR_DIM,
    COLOUR_RED,
    COLOUR_GREEN,
    COLOUR_YELLOW,
    COLOUR_BLUE,
    COLOUR_MAGENTA,
    COLOUR_CYAN
};

/* Whether a person is watching, on a terminal that can redraw a line. */
bool terminal_is_live(FILE *stream);
int terminal_width(FILE *stream);
int terminal_height(FILE *stream);

/* The sequence that switches to `colour`; "" off a terminal or under NO_COLOR. */
const char *terminal_colour(FILE *stream, enum colour colour);
enum colour terminal_status_colour(enum job_status status);
