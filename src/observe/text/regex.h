/* regex: tells whether a user's pattern, in Perl's syntax, is found in a name. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>

#include "base/error.h"

/* The error shows where the fault is. */
bool regex_compile(const char *pattern, uint32_t options, pcre2_code **ret_code, struct error *err);

struct regex;

bool regex_new(const char *pattern, struct regex **ret_regex, struct error *err);
void regex_free(struct regex *regex);

/* False too if the search takes too many steps. */
bool regex_matches(const struct regex *regex, const char *text);
