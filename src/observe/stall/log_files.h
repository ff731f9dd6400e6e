/* log_files: follows the files that a job's processes hold open for writing, wherever they are, and
 * judges what is added to them as if it were output. Not for the loop's thread. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "base/map.h"
#include "observe/stall/output_progress.h"

/* All zeros to begin with. The first two members describe the last reading, by the files' own
 * times, and are 0 if there were no such lines. */
struct log_files {
    int64_t news_wall_ms;
    int64_t repeat_wall_ms; /* when lines were added that were no news */

    struct map files; /* by device and inode */
    struct output_progress output;
    int64_t read_ms;
};

void log_files_done(struct log_files *logs);

/* Reads the end of what has been added since the last call. */
void log_files_read(struct log_files *logs, const pid_t *pids, size_t count);

/* Whether the file's last change was judged here, so that the change itself proves nothing. */
bool log_files_has(const struct log_files *logs, const struct stat *st);
