/* serving: is the script of a job that runs a model. It starts the model's server, and then either
 * keeps a door open to it, or sends a transform's input through it. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* The text of stand_in.py. The build defines it. */
extern const char serving_stand_in_source[];

/* Adds the command by which `python` serves the model with the stand-in, and the variables that it
 * needs. */
bool serving_add_stand_in(const char *python, struct strv *command, struct strv *env,
                          struct error *err);

/* Returns the exit code. */
int serving_main(char *const *server_command);
