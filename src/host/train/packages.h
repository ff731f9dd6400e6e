/* packages: lists the Python packages that are installed in some folders, mostly by the names of
 * their metadata, so that it takes no time. In each list of folders the first to have a package
 * wins, as on sys.path. What cannot be read is passed over. */
#pragma once

#include "base/json.h"

/* An object of names, as requirement_name gives them, and versions. */
json_t *packages_list(const struct strv *dirs);

/* An object of the names of editable packages, and the real paths of their projects. */
json_t *packages_editable(const struct strv *dirs);

/* uv sees only the packages in the environment that it installs into, and would fetch anew those
 * that the environment inherits. So for the time of its run, `site` gets a copy of the metadata of
 * each package in `dirs` that it lacks. A copy lists no file but its own, so replacing it is safe.
 */
bool packages_add_stand_ins(const char *site, const struct strv *dirs, struct error *err);
bool packages_remove_stand_ins(const char *site, struct error *err);
