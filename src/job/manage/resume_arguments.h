/* resume_arguments: keeps a resumed job's old ARGs from undoing a new hyperparameter. The ARGs
 * follow the hyperparameters on the script's command line, where the last value wins. Pure. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Gives `value` to each argument that sets `key`: "--key V", "--key=V" or Hydra's "key=V", with
 * dashes and underscores alike. Fails where it cannot tell which words are the old value. */
bool resume_arguments_set(struct strv *arguments, const char *key, const char *value,
                          bool *ret_changed, struct error *err);
