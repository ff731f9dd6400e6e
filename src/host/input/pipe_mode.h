/* pipes: feeds an attempt's Pipe channels, each through one FIFO per epoch, on threads of its own.
 *
 * A channel that fails keeps its FIFO open and silent, since closing it would read as the end of
 * the epoch. The caller must end the script, and only then call pipes_free. */
#pragma once

#include "host/attempt/attempt.h"

struct pipes;

/* Lists the channels and offers their first FIFOs. Blocks. Follows stage_layout.
 * Gives NULL if this host has no Pipe channel. */
bool pipes_start(const struct attempt *attempt, struct progress *progress, struct pipes **ret_pipes,
                 struct error *err);

/* Fails, from then on, once a channel has. Warns of a store in trouble, so call it regularly.
 * Never blocks. Accepts NULL. */
bool pipes_check(struct pipes *pipes, struct error *err);

/* May wait a second for a request to be given up. */
void pipes_free(struct pipes *pipes);
DEFINE_FREEP(struct pipes, pipes_free)
