/* steward: does a round of work again and again, on a thread of its own, while the server runs. */
#pragma once

#include "db/db.h"
#include "server/core/server_config.h"

typedef void steward_round(const struct server_config *config, struct db *db);

struct steward *steward_start(const struct server_config *config, steward_round *round);

/* Waits for the round that is under way. */
void steward_free(struct steward *steward);
DEFINE_FREEP(struct steward, steward_free)
