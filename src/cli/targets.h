/* targets: loads the jobs of a command that takes several. */
#pragma once

#include "cli/options.h"
#include "job/record/job.h"

/* Starts as all zeros. */
struct targets {
    struct db *db;
    VEC(struct job) jobs; /* in the order given, each once */
};

void targets_done(struct targets *targets);

/* Opens the database if need be. ERROR_NOT_FOUND if there is no such job. */
bool targets_add(struct targets *targets, const char *name, struct error *err);

/* cli_parse for a command that takes NAME..., and then loads them. One wrong name refuses all. */
bool targets_parse(struct targets *targets, const struct cli_syntax *syntax, int argc, char **argv,
                   int *ret_exit_code);
