/* job_places: lists where jobs keep their code, checkpoints and results, as paths on this machine,
 * and decides which job may write where. Pure, except that links are resolved. */
#pragma once

#include "spec/spec.h"

struct job_place {
    int64_t job_id;
    char *job_name;
    const char *what; /* "code", "checkpoints" or "results" */
    char *prefix;     /* of the paths in it */
};

/* All zeros is an empty list. */
struct job_places {
    VEC(struct job_place) all;
};

void job_places_done(struct job_places *places);

/* An s3:// URI is taken to mean the embedded store in `store_root`. Adding a job again is harmless.
 */
void job_places_add(struct job_places *places, const char *store_root, int64_t job_id,
                    const struct spec *spec);
void job_places_drop(struct job_places *places, int64_t job_id);

/* The place of another job that keeps `writer` from changing `path`, or NULL. Where places overlap
 * the innermost decides, and jobs that were given the same one may both write there. */
const struct job_place *job_places_obstacle(const struct job_places *places, int64_t writer,
                                            const char *path);
