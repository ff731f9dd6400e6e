/* source_git: asks git about a source folder. Git is asked, since its rules come from many files.
 */
#pragma once

#include "base/json.h"

/* Adds the paths below `dir` that git ignores; a folder stands for all that is in it. Returns false
 * if git has no say in `dir`: it is in no repository, or is itself ignored. */
bool source_git_ignored(const char *dir, struct strv *paths);

/* Returns the Commit, Branch and Dirty of the repository, or NULL if it has no commit. */
json_t *source_git_state(const char *dir);

/* Returns "TAG-DISTANCE-gCOMMIT" for the last tag with a version, which is "0.0" if there is none.
 * Returns NULL if there is no commit. */
char *source_git_describe(const char *dir);
