/* toml: reads TOML into JSON values. Pure.
 *
 * Tables become objects. Booleans stay booleans, and numbers and dates become strings as they were
 * written. It finds what a valid file says, and does not refuse every invalid one. */
#pragma once

#include "base/json.h"

/* Skips a byte order mark. An error gives the line. */
bool toml_parse(const char *text, json_t **ret_table, struct error *err);
