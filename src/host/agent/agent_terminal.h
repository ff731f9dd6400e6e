/* agent_terminal: gives the script of an --interactive job a terminal.
 *
 * The user's command listens on LAYOUT_TERMINAL. Each attempt calls there and sends the master of a
 * new pseudo-terminal, and then one byte when the script has started. The command types into that
 * master, while the agent reads it into the log like any output. Once the command has hung up, a
 * script that asks for input gets the end of it, and so never waits for a user who is gone. */
#pragma once

#include "sys/loop.h"

struct agent_terminal;

/* NULL if no user's command listens. The other calls accept that. */
struct agent_terminal *agent_terminal_open(struct loop *loop, const char *job_dir);
void agent_terminal_free(struct agent_terminal *terminal);

const int *agent_terminal_master(const struct agent_terminal *terminal);
void agent_terminal_script_started(const struct agent_terminal *terminal);
bool agent_terminal_awaits_user(const struct agent_terminal *terminal);
