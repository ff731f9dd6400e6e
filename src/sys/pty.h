/* pty: makes and examines pseudo-terminals. Each is known by its master descriptor. */
#pragma once

#include <stdbool.h>

/* Returns -1, with errno set, on failure. Output passes unchanged, since a real terminal has yet to
 * work on it. No key suspends a process, since no shell is there to continue it. */
int pty_open(void);

/* Opens the side that a program uses, or returns -1. */
int pty_open_slave(int master);

/* Gives the pseudo-terminal the window size of the terminal `from`, if that is one. */
void pty_copy_size(int master, int from);

/* Whether a program waits for keys, and has read all that were typed. */
bool pty_awaits_input(int master);

/* Types the key that ends a program's input. */
void pty_type_end(int master);
