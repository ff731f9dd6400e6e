/* pipe_mode: feeds an attempt's Pipe channels, each through one FIFO per epoch, on threads of its
 * own.
 *
 * A channel that fails keeps its FIFO open and silent, since closing it would read as the end of
 * the epoch. The caller must end the script, and only then call pipe_mode_free. */
#pragma once

#include "host/attempt/attempt.h"

struct pipe_mode;

/* Lists the channels and offers their first FIFOs. Blocks. Follows inputs_lay_out. Gives NULL if
 * this host has no Pipe channel. */
bool pipe_mode_start(const struct attempt *attempt, struct progress *progress,
                     struct pipe_mode **ret_pipes, struct error *err);

/* Fails, from then on, once a channel has. Warns of a store in trouble, so call it regularly.
 * Never blocks. Accepts NULL. */
bool pipe_mode_check(struct pipe_mode *pipes, struct error *err);

/* May wait a second for a request to be given up. */
void pipe_mode_free(struct pipe_mode *pipes);
DEFINE_FREEP(struct pipe_mode, pipe_mode_free)
