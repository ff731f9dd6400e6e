/* slurm: runs each attempt in one allocation, with an agent on each node. */
#pragma once

#include "backend/core/backend.h"

extern const struct backend backend_slurm;
