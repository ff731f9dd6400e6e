/* source_version: lets a project that takes its version from git be built from the job's copy,
 * which has no .git.
 *
 * setuptools-scm and hatch-vcs read the file that `git archive` fills in, and apply the project's
 * own scheme to it. The other tools each take a finished version from a variable. */
#pragma once

#include "contract/pyproject.h"

#define SOURCE_VERSION_FILE ".git_archival.txt"

/* Adds the variables that the project in `dir` needs to `settings`. Returns the text of the file,
 * or NULL if it needs none. */
char *source_version_find(const char *dir, const struct pyproject *pyproject, json_t *settings);

/* Turns what source_git_describe returns into a version, as setuptools-scm would. Pure. */
char *source_version_of(const char *described);
