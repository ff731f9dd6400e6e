/* help_variables: explains the SPOTTER_* variables, for `spotter help variables`. The man page and
 * docs/reference/variables.md are made from what it prints. */
#pragma once

void help_variables_print(void);
