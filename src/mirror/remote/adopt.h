/* adopt: takes what another tool has left in a prefix for its first save. */
#pragma once

#include "mirror/remote/manifest.h"
#include "store/store.h"

/* All zeros is an empty one. */
struct adoption {
    struct manifest manifest;
    char *refused_key; /* of an object that no folder can hold */
    bool has_records;  /* of ours, although it has no head */
};

void adoption_done(struct adoption *adoption);

/* Lists the prefix. Another mirror's prefix inside it is left out. */
bool adoption_load(struct adoption *adoption, struct store *store, struct progress *progress,
                   struct error *err);
