/* intent: records which plain objects a writer is about to change, so that its successor can
 * remove those that no save has come to hold. */
#pragma once

#include "base/map.h"
#include "store/store.h"

/* Adds the stored keys to the set `keys`. */
bool intent_read(struct store *store, struct map *keys, struct progress *progress,
                 struct error *err);
bool intent_write(struct store *store, const struct map *keys, struct progress *progress,
                  struct error *err);
