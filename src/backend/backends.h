/* backends: lists the back ends. */
#pragma once

#include "backend/core/backend.h"

enum { BACKEND_LOCAL, BACKEND_SLURM, BACKEND_KUBERNETES, BACKEND_COUNT };

extern const struct backend *const backends[BACKEND_COUNT];

/* Rows of a cli_option table. `lists` has a strv for each back end. */
// clang-format off
#define BACKEND_OPTIONS(name, lists)                                                               \
    {"backend", 0, "local|slurm|kubernetes", "where the hosts run (default: local)",               \
     .text = &(name)},                                                                             \
    {"slurm", 0, "OPTION", "for sbatch, as in --slurm partition=gpu",                              \
     .list = &(lists)[BACKEND_SLURM]},                                                             \
    {"kube", 0, "KEY=VALUE", "for the pods, as in --kube memory=16Gi",                             \
     .list = &(lists)[BACKEND_KUBERNETES]}
// clang-format on

/* No name stands for the local one. NULL if this release does not know the name. */
const struct backend *backend_find(const char *name);

/* The one that the job has chosen. If that is unknown, one that refuses to start. */
const struct backend *backend_of(const struct spec *spec);
