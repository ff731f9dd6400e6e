/* file_mode: downloads or copies a channel into a folder of the attempt's own. */
#pragma once

#include "host/input/input_mode.h"

/* The `prepare` of an input_mode. It fills the input's source. */
bool file_mode_prepare(struct input *input, struct progress *progress, struct error *err);
