/* submit: turns a request into a running job, in two steps, so that a wrong request starts
 * nothing. */
#pragma once

#include "job/manage/source_copy.h"
#include "job/record/job.h"

/* A job that has its name and has passed every check. */
struct submission {
    struct db *db;
    struct spec *spec;
    struct source_copy source;
    struct source_copy project; /* see source_origin.h */
    struct strv env; /* the job's own, if the caller fills it; else the job gets the caller's */
    char *dir;       /* removed again unless the job starts */
    int lock;        /* on the name, and then the keeper's sign of life */
};

#define SUBMISSION_INIT                                                                            \
    {                                                                                              \
        .lock = -1                                                                                 \
    }

/* Fills in what the request leaves open. If it has no name, it gets `name_stem` with whatever
 * suffix makes that unique. */
bool submission_prepare(struct submission *submission, struct db *db, const json_t *request,
                        const json_t *settings, const char *name_stem, struct error *err);

/* Copies the code, records the job and starts its keeper, which outlives this process. */
bool submission_start(struct submission *submission, struct job *ret_job, struct error *err);

void submission_done(struct submission *submission);
