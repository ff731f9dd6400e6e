/* container_permissions: sets the modes and owners of folders that Spotter shares with a container
 * of another user.
 *
 * Wider modes give nothing away, since Spotter's home is private. Any change to a file may make the
 * mirror send it again, so a file that can be read as it is stays untouched. */
#pragma once

#include "base/error.h"

/* Outside: lets any user write in `dir` and below it; in `files` too, or else only read them. */
bool container_permissions_open_up(const char *dir, bool files, struct error *err);

/* Inside: lets the user `reader` read what this process can open up. Failures are passed over. */
void container_permissions_share(const char *dir, unsigned reader);

/* Outside: whether anything below `dir` is not ours to read and remove. */
bool container_permissions_are_foreign(const char *dir);

/* Inside, as root: gives all such things to the owner of `dir`. */
bool container_permissions_reclaim(const char *dir, struct error *err);
