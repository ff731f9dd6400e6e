/* requirement: reads the names and versions of Python packages. Pure. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

/* The name that `text` starts with, as indexes spell it: "Foo_Bar>=1" gives "foo-bar". */
char *requirement_name(const char *text);

/* Whether `installed`, an object of such names and their versions, is sure to meet a requirement
 * such as "numpy>=1.24,<3". False where only an installer can tell: for extras, URLs, and versions
 * that are more than numbers. A marker is taken to hold. */
bool requirement_is_met(const char *text, const json_t *installed);

/* Whether the numbers of `version` begin with those of `series`: 2.1.2+cpu is in 2.1. */
bool requirement_in_series(const char *version, const char *series);

/* Adds Poetry's `constraint`, such as "^1.2", as pip writes it: ">=1.2,<2". Adds nothing for one
 * with alternatives, which pip cannot express. */
void requirement_add_poetry(struct buf *out, const char *constraint);
