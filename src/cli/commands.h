/* commands: declares the commands, each of which takes its own name as argv[0] and returns the exit
 * code. */
#pragma once

#define COMMAND(name, summary) int cmd_##name(int argc, char **argv);
#include "cli/commands.def"
#undef COMMAND
