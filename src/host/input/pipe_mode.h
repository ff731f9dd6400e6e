/* pipe_mode: feeds a Pipe channel through one FIFO per epoch, on a thread of its own.
 *
 * A channel that fails keeps its FIFO open and silent until it is finished, since closing it would
 * read as the end of the epoch. */
#pragma once

#include "host/input/input_mode.h"

extern const struct input_mode pipe_mode;
