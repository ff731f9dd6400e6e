/* file_feed: turns what is new in some files of a job's folder into pieces, for another folder.
 *
 * A file that grows gives only whole records, since its next writer overwrites one that is cut. It
 * may continue a file there whose start this machine has never had. */
#pragma once

#include <time.h>

#include "base/buf.h"
#include "base/json.h"
#include "base/vec.h"
#include "formats/logfile.h"

struct fed_file {
    char *path; /* in the job's folder */
    /* The first `own_start` bytes here stand for the first `their_start` there. */
    int64_t own_start;
    int64_t their_start;
    int64_t offset;        /* up to which it has been fed */
    struct timespec stamp; /* of a file that is fed as a whole */
};

/* All zeros but `job_dir` is an empty one. */
struct file_feed {
    const char *job_dir;
    VEC(struct fed_file) files;
};

/* Leaves it empty. */
void file_feed_done(struct file_feed *feed);

void file_feed_add(struct file_feed *feed, const char *path, int64_t own_start,
                   int64_t their_start);

/* Goes back to what the other folder has. `sizes` has those of its files, by path. */
void file_feed_rewind(struct file_feed *feed, const json_t *sizes);

/* Adds at most one piece of each file. Returns whether it has added any. */
bool file_feed_read(struct file_feed *feed, struct buf *out);

/* Prints a bounded batch of what is new in a log, for the cluster's own log of this host. Returns
 * whether there was any. */
bool file_feed_echo(struct logfile_reader *log);
