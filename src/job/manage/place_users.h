/* place_users: knows which files and folders of this machine the jobs read or write, so that one
 * job's removal leaves them alone. */
#pragma once

#include "db/db.h"

struct place_use {
    int64_t job_id;
    char *job_name;
    char *path;          /* without links */
    bool is_key_prefix;  /* as in S3, it also covers the names that only start like it */
    bool is_checkpoints; /* the job saves there */
    bool is_leaving;     /* the job is about to be removed */
};

/* Starts as all zeros. It may serve any number of removals, and reads each job only once. */
struct place_users {
    VEC(struct place_use) all;
    int64_t last_id;
    VEC(int64_t) leaving; /* the jobs that are being removed together; set before any search */
};

void place_users_done(struct place_users *users);

/* The uses are borrowed until the next search. Free `items`. */
struct place_uses {
    VEC(const struct place_use *) all;
};

void place_uses_done(struct place_uses *uses);

/* Finds the uses that reach into `folder`, a path without links, by jobs other than `job_id`. */
bool place_users_find(struct place_users *users, struct db *db, int64_t job_id, const char *folder,
                      struct place_uses *out, struct error *err);

/* Adds to `out` the uses by jobs that are not leaving. Pure. */
void place_uses_staying(const struct place_uses *uses, struct place_uses *out);

/* The name of a job that uses the file at `path`, or NULL. Pure. */
const char *place_uses_who(const struct place_uses *uses, const char *path);
