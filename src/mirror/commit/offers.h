/* offers: carries a host's seat, through the store, to the host that writes the head. */
#pragma once

#include "mirror/remote/head.h"

/* `condition` may be NULL. */
bool offers_write(struct store *store, uint32_t run, size_t host, const struct seat *seat,
                  const struct store_condition *condition, struct progress *progress,
                  struct error *err);

/* Takes into the head each offer for its run whose ETag is not in `known`, and adds it there. Sets
 * `*has_news` if that has changed the head. Free `known` with map_done_with and free. */
bool offers_gather(struct store *store, struct head *head, struct map *known, bool *has_news,
                   struct progress *progress, struct error *err);

/* Fills an empty seat. ERROR_NOT_FOUND if the host has made no offer. */
bool offers_read(struct store *store, uint32_t run, size_t host, struct seat *seat,
                 struct progress *progress, struct error *err);
