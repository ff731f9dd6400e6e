/* logs: reads all of a job's log files as one, in order of time, while they grow. */
#pragma once

#include "base/strv.h"
#include "formats/logfile.h"

struct logs;

/* Reads those of all the job's `hosts`, or of the one called `only` if that is not NULL. */
struct logs *logs_open(const char *job_dir, const struct strv *hosts, const char *only,
                       bool with_keeper);
void logs_free(struct logs *logs);
DEFINE_FREEP(struct logs, logs_free)

/* Before the first read: leaves out all but the last lines that are there now. Its cost depends on
 * their size, and not on that of the log. */
bool logs_keep_tail(struct logs *logs, int64_t lines, struct error *err);

/* `writer` is a host's name, or LAYOUT_KEEPER. */
typedef void logs_visitor(const char *writer, const struct logfile_record *record, void *arg);

/* Visits a bounded batch of the records that have not been visited. `ret_more` is false once there
 * was none. */
bool logs_read(struct logs *logs, logs_visitor *visit, void *arg, bool *ret_more,
               struct error *err);
