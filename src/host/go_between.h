/* go_between: the processes of AWS's that start a script, copy its output and pass on its status.
 * They die of SIGTERM without passing it on, and take the script's stdout with them. */
#pragma once

#include "sys/proctree.h"

/* A term_is_relay for the toolkit, SDK v3's drivers and the shells above either. */
bool go_between_is(const struct proctree *tree, pid_t pid);
