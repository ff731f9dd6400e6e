/* regex: whether a user's pattern, in Perl's syntax, is found in a name. */
#pragma once

#include "base/error.h"

struct regex;

bool regex_new(const char *pattern, struct regex **ret_regex, struct error *err);
void regex_free(struct regex *regex);

/* False too if the search takes too many steps. */
bool regex_matches(const struct regex *regex, const char *text);
