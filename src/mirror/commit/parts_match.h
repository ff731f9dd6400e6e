/* parts_match: decides which of the hosts' parts make a whole save together. Pure.
 *
 * A host's main family is the one with the most bytes. All hosts that write such a family must have
 * reached the same save of it, and each other host must be known not to write it. */
#pragma once

#include "mirror/remote/head.h"

/* Sets, for each seat, how many of its waiting parts go into the next whole save. Returns false if
 * there is none yet. `*ret_awaited` is then a host that is waited for, or SIZE_MAX. */
bool parts_match(const struct run *run, size_t *counts, size_t *ret_awaited);

/* How many hosts write the family. */
int64_t parts_match_writers(const struct run *run, uint64_t family);
