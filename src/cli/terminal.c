#include "cli/terminal.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/str.h"

bool terminal_is_live(FILE *stream)
{
    return isatty(fileno(stream)) && !str_eq(getenv("TERM"), "dumb");
}

int terminal_width(FILE *stream)
{
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

int terminal_height(FILE *stream)
{
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row : 24;
}

const char *terminal_colour(FILE *stream, enum colour colour)
{
    static const char *const sequences[] = {
        [COLOUR_NONE] = "\033[0m",     [COLOUR_DIM] = "\033[2m",     [COLOUR_RED] = "\033[31m",
        [COLOUR_GREEN] = "\033[32m",   [COLOUR_YELLOW] = "\033[33m", [COLOUR_BLUE] = "\033[34m",
        [COLOUR_MAGENTA] = "\033[35m", [COLOUR_CYAN] = "\033[36m",
    };
    return terminal_is_live(stream) && str_empty(getenv("NO_COLOR")) ? sequences[colour] : "";
}

enum colour terminal_status_colour(enum job_status status)
{
    static const enum colour colours[] = {
        [JOB_IN_PROGRESS] = COLOUR_NONE, [JOB_STOPPING] = COLOUR_YELLOW,
        [JOB_COMPLETED] = COLOUR_GREEN,  [JOB_FAILED] = COLOUR_RED,
        [JOB_STOPPED] = COLOUR_YELLOW,
    };
    return colours[status];
}
