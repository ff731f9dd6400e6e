/* target: loads the job that a command's first operand names. */
#pragma once

#include "cli/options.h"
#include "job/record/job.h"

struct target {
    struct db *db;
    struct job job;
    struct strv operands; /* NAME, and any that follow it */
};

/* cli_parse for a command that takes NAME, and then loads that job. `target` starts as zeros.
 * A syntax that has a usage of its own may allow more operands. */
bool target_parse(struct target *target, const struct cli_syntax *syntax, int argc, char **argv,
                  int *ret_exit_code);
void target_done(struct target *target);

/* Whether the job has the host that a --host flag names. NULL names none. */
bool target_check_host(const struct target *target, const char *host, struct error *err);

/* What to do if s3:// meant another store to a job than it means to this process. */
enum target_store { TARGET_USE_ITS_STORE, TARGET_REFUSE_OTHER_STORE };

/* The checkpoints of the job of that name, or else the URI itself, as one that holds anywhere. */
bool target_find_checkpoints(const char *name_or_uri, enum target_store store, char **ret_uri,
                             struct error *err);

/* The model of an ended job, in the same way, unless it is in another store. It is a .tar.gz if
 * `ret_is_archive`, else a folder. */
bool target_find_model(const char *name, char **ret_uri, bool *ret_is_archive, struct error *err);
