/* save_count: counts one host's saves, so that they can be matched with other hosts'. Pure.
 *
 * Each family of files has a count of its own, since the first host often saves more than the
 * others. Where a path names its step, that takes the place of the count.
 *
 * Saves that differ only by a bare number may be taken for the shards of one. So a host also counts
 * how often each number has risen within a save. Once any host has seen a number rise as a save
 * began, those rises count as saves on all hosts. */
#pragma once

#include "mirror/remote/seat.h"
#include "mirror/settle/save_files.h"

struct family_count {
    uint64_t family;
    int64_t writes;
    int64_t batch;                 /* the save in which it was last counted */
    uint64_t path_hash;            /* and for which file */
    int64_t step;                  /* of that file */
    bool has_stepped;              /* it has had more than one */
    int64_t numbers[MARK_NUMBERS]; /* the first in its path */
    int64_t step_number;           /* these two are as in a mark */
    int64_t inner_rises[MARK_NUMBERS];
    struct mark mark; /* of its files that were last captured; its value is 0 if none were */
};

/* All zeros before the first write. */
struct save_count {
    VEC(struct family_count) families;
};

void save_count_done(struct save_count *count);

/* Goes on from the marks that an earlier mirror of the same folder left. */
void save_count_resume(struct save_count *count, const struct marks *marks);

/* Counts a new version of the file, which is part of the save `batch`, and sets its mark. */
void save_count_write(struct save_count *count, const char *path, struct save_file *file,
                      int64_t batch);
int64_t save_count_writes(const struct save_count *count, uint64_t family);
void save_count_forget(struct save_count *count, uint64_t family);

/* The marks of all that the host has saved up to and including `files`. */
struct marks save_count_marks(struct save_count *count, const struct save_files *files);
