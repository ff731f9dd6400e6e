/* dotenv: reads a file of variables, in the forms that python-dotenv, Compose and shells share.
 * Pure.
 *
 * A line is NAME=VALUE, perhaps after "export" and before a comment, or a NAME alone, which has the
 * value that it has outside. Text in single quotes is taken as it is. Elsewhere ${NAME},
 * ${NAME:-DEFAULT} and $NAME are filled in, and double quotes know the usual escapes. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Sets the variables in the environment `variables`. Names are looked up there, and then in
 * `outside`. An error gives the line's number and not its text, which may be a secret. */
bool dotenv_parse(const char *text, const struct strv *outside, struct strv *variables,
                  struct error *err);
