/* source_origin: finds out where a job's code comes from, as it is submitted. */
#pragma once

#include "job/manage/source_copy.h"

/* Puts the commit, the version and the ignored modules of the surveyed `source` into the job's
 * settings.
 *
 * The source folder may be only a part, such as scripts/, of a project that the job's Python has as
 * editable, or of uv's project or workspace. Then `project` is surveyed too, so that the job can
 * use a copy of it. */
void source_origin_record(struct spec *spec, struct source_copy *source,
                          struct source_copy *project);
