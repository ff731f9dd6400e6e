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

/* How many words of a command lead up to and include its script or module, as the first four of
 * "torchrun --nnodes 2 train.py --lr 1". It is 0 if there is none. */
size_t parameters_script_end(const struct strv *command);

/* Where the arguments start: there, or else after the plain words, such as "yolo train". */
size_t parameters_first_argument(const struct strv *command);

/* The script that the user's command names, as a path from the source folder, or NULL. */
const char *parameters_script(const struct spec *spec);
