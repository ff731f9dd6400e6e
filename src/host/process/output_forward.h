/* output_forward: passes a command's output on to our own, for `train` and `sync`.
 *
 * A reader that falls behind holds the command up, as it would without us. But once a stop has been
 * asked for, what the reader does not take within a second is dropped, so the stop goes ahead. */
#pragma once

#include <stddef.h>

/* From here on, Spotter's own words go the same way, each on a line of its own. */
void output_forward_begin(void);

/* `fd` is 1 or 2. If the reader has gone, the output is dropped and the command goes on. */
void output_forward_write(int fd, const char *data, size_t len);

/* For a stop whose signal has been taken. One that is still pending is noticed anyway. */
void output_forward_hurry(void);
