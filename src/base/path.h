/* path: joins, splits and compares file names as text. Only path_absolute looks at the process;
 * none looks at the disk. */
#pragma once

#include <stdbool.h>

/* With exactly one slash between. An empty part gives the other one. */
char *path_join(const char *dir, const char *name);

/* What follows the last slash, and what precedes it ("." if there is none). */
const char *path_base(const char *path);
char *path_dir(const char *path);

/* Without ".", ".." and repeated or final slashes. `path` is absolute. */
char *path_clean(const char *path);

/* From the working directory. ".." is kept, since it may follow a symbolic link. */
char *path_absolute(const char *path);

/* `path` relative to `dir`: "" if they are equal, NULL if it is outside. Both are clean. */
const char *path_below(const char *path, const char *dir);

/* Whether `path` is relative and has no empty, "." or ".." part, so that it names something
 * inside whichever folder it is joined to, as long as no link is followed. */
bool path_is_confined(const char *path);
