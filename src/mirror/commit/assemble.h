/* assemble: makes saves of the parts that wait in a head's seats, and drops the saves that need not
 * be kept. It may write segments, but not the head. */
#pragma once

#include "mirror/remote/prefix.h"

/* `next` is to follow the prefix's head. */
bool assemble_saves(struct prefix *prefix, struct head *next, struct progress *progress,
                    struct error *err);
