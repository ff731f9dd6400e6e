/* target: the job that a command's one operand names. */
#pragma once

#include "cli/options.h"
#include "job/job.h"

struct target {
    struct db *db;
    struct job job;
};

/* cli_parse for a command that takes NAME, and then loads that job. `target` starts as zeros. */
bool target_parse(struct target *target, const struct cli_syntax *syntax, int argc, char **argv,
                  int *ret_exit_code);
void target_done(struct target *target);
