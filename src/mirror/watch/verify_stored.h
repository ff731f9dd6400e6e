/* verify_stored: finds the files that something has deleted from the store, such as a lifecycle
 * rule, while the folder still has them. */
#pragma once

#include "mirror/remote/prefix.h"
#include "mirror/watch/watched.h"

/* Sends them again, or makes them pending, and sets `*ret_any`. Of the prefix, it uses the store
 * and segments. */
bool verify_stored(struct watched *folder, struct prefix *prefix, const struct head *head,
                   struct progress *progress, bool *ret_any, struct error *err);
