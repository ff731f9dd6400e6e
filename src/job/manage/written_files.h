/* written_files: lists the files on this machine that an ended job wrote, as opposed to those that
 * somebody else put among them. */
#pragma once

#include "job/record/job.h"

struct written_file {
    char *path;
    int64_t bytes; /* shared out among its hard links */
};

/* Starts as all zeros. */
struct written_files {
    VEC(struct written_file) all;
    bool has_others; /* files were met that the job did not write */
};

void written_files_done(struct written_files *files);

enum written_place {
    WRITTEN_OUTPUT,      /* the results, by their names and the time at which they were stored */
    WRITTEN_LOGS,        /* TensorBoard's or the debugger's files, by that time alone */
    WRITTEN_CHECKPOINTS, /* by the mirror's records, so also those of the jobs that it resumes */
};

/* Adds those in a folder of the store, which need not exist. */
bool written_files_in_store(const struct job *job, enum written_place place, const char *folder,
                            struct written_files *out, struct error *err);

/* Adds what the script left in its /opt/ml, in any attempt, and no store has. */
void written_files_left_behind(const struct job *job, struct written_files *out);

/* Whether the downloads have left that channel's folder in a host's `dir`, so that it holds only
 * what the script has added or changed. */
bool written_files_alone_in(const char *dir, const char *channel);
