/* train: turns /opt/ml/input/config into an environment and a command, and runs it.
 * docs/reference/train.md has the contract. */
#pragma once

#include "base/progress.h"

/* Returns the exit code. `report_fd` is the channel to its agent (script_report.h), or -1. */
int train_main(int report_fd);

/* Fills the empty `code_dir` from a submit directory: an archive, a script or a local folder. */
bool train_fetch_code_from(const char *submit_dir, const char *code_dir, struct progress *progress,
                           struct error *err);
