/* fixed_port: makes jobs take turns at PyTorch's fixed port. Spotter's launchers use free ports,
 * but SDK v3's drivers and an image's own toolkit have every host call the first one at PyTorch's
 * fixed port. */
#pragma once

#include "spec/spec.h"

/* Whether the job may be such a one, by its request alone. */
bool fixed_port_applies(const struct spec *spec);

/* Whether it is. Blocks, to ask the engine about the image or read the driver. */
bool fixed_port_needed(const struct spec *spec);

/* Keeps other jobs from the port, those of other users and homes too, until *ret_lock is closed.
 * ERROR_CONFLICT says, as a status message, who has it. */
bool fixed_port_take(int *ret_lock, struct error *err);
