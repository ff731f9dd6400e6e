/* parameters: says what a user has chosen for a job, whether by hyperparameter or by argument. The
 * result is for people to read and compare, and never reaches the script. Pure. */
#pragma once

#include "spec/spec.h"

/* Returns a new object of strings: the hyperparameters, without SageMaker's own, and what the
 * script's arguments set. Those are "--key value", "--key=value" and Hydra's "key=value". A
 * "--switch" has the value "true". As on a command line, the last value of a name wins. */
json_t *spec_parameters(const struct spec *spec);

/* Whether a word of a command looks like the name of a script. */
bool parameters_is_script(const char *word);

/* Where the script's own arguments start in a command: after the script or module, as in "torchrun
 * --nnodes 2 train.py --lr 1", and else after the first word. */
size_t parameters_first_argument(const struct strv *command);
