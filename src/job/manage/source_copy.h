/* source_copy: copies the user's code for a job to run.
 *
 * It leaves out .git, what git ignores, Python environments, Spotter's home, and the job's own
 * local inputs and outputs. */
#pragma once

#include "base/map.h"
#include "base/units.h"
#include "spec/spec.h"

#define SOURCE_COPY_MAX_BYTES GIB
enum { SOURCE_COPY_MAX_FILES = 50000 };

struct source_copy {
    char *dir;
    const char *program;         /* borrowed; never left out */
    struct map left_out;         /* paths below `dir` */
    struct strv ignored_modules; /* some of those: Python code that git ignores */
    char *archival;              /* set by the caller: the text of SOURCE_VERSION_FILE, or NULL */
    bool is_versioned;           /* by git */
    bool links_rest;             /* set by the caller: the copy has links to what is left out */
};

/* Decides what to copy, and refuses a folder above the limits. `source` starts as all zeros. */
bool source_copy_survey(struct source_copy *source, const char *dir, const struct spec *spec,
                        struct error *err);
bool source_copy_copy(const struct source_copy *source, const char *to, struct error *err);
void source_copy_done(struct source_copy *source);
