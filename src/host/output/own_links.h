/* own_links: puts data in the place of links that lead to other files of the job's own. Those go
 * when the job does, so a stored link to one would lead nowhere. */
#pragma once

#include "host/attempt/attempt.h"

/* For the links below `dir`. A relative one that stays inside it is left alone. */
bool own_links_fill(const struct attempt *attempt, const char *dir, struct error *err);
