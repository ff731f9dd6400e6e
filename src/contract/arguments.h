/* arguments: turns hyperparameters into a script's argv. Pure. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "contract/pyvalue.h"

/* Adds name, value, name, value, sorted by name. Fails for a text that argv cannot carry. */
bool arguments_add(struct strv *argv, const struct pyvalue *hyperparameters, struct error *err);

/* Puts /bin/sh in front of `command`, so that it splits and expands `arguments` as under the
 * toolkit's framework modules. The shell then becomes the command, and cannot hide its status.
 * The words of `literal` follow untouched. */
void arguments_through_shell(struct strv *command, const struct strv *arguments,
                             const struct strv *literal);

/* The pairs from arguments_add as part of a log line, with what looks like a secret masked. */
void arguments_describe(struct buf *out, const struct strv *arguments);
