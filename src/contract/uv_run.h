/* uv_run: finds out which environment a command `uv run ...` wants. Pure. */
#pragma once

#include "base/strv.h"

enum uv_run_kind {
    UV_RUN_NONE,    /* another command */
    UV_RUN_PROJECT, /* the project's own, as `uv sync` with the selection makes it */
    UV_RUN_OTHER,   /* uv has options that only it can follow */
};

struct uv_run {
    enum uv_run_kind kind;
    struct strv selection; /* of extras and groups, as options of `uv sync` */
    bool frozen;           /* the lock is used as it is */
    bool locked;           /* a stale lock is an error */
};

/* Fills `run`, which starts as all zeros. */
void uv_run_parse(const struct strv *command, struct uv_run *run);
void uv_run_done(struct uv_run *run);
