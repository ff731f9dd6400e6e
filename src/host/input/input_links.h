/* input_links: makes the symbolic links in a local input lead where they do outside the job.
 *
 * Mounted at /opt/ml/input/data/CHANNEL, a link such as ../blobs/1f3a would lead nowhere, and in a
 * container so would an absolute one. A folder with such links is therefore not mounted itself. The
 * script gets a stand-in with the same names, whose links lead to read-only mounts of their
 * targets. No data is copied. These calls block. */
#pragma once

#include "base/progress.h"
#include "sys/namespace.h"

struct input_links_options {
    const char *source;   /* the user's folder */
    const char *target;   /* where the script sees it */
    const char *stand_in; /* a new folder, outside `source` */
    bool in_container;
};

/* Builds the stand-in, if the source needs one. */
bool input_links_prepare(const struct input_links_options *options, struct progress *progress,
                         struct error *err);

/* Adds the mounts of a stand-in to the view. Returns false if there is no stand-in. */
bool input_links_bind(const char *stand_in, struct namespace_view *view);

/* In `copy`, a copy of the folder `source`, makes the links that leave it absolute. */
bool input_links_mend_copy(const char *source, const char *copy, struct error *err);
