/* slurm_roster: finds the roster of an allocation, on its first node. Blocks. */
#pragma once

#include "backend/core/portblock.h"
#include "spec/roster.h"

/* Fills an empty roster, but for its warning. */
bool slurm_roster_make(struct roster *roster, size_t hosts, const struct portblock *ports,
                       struct error *err);
