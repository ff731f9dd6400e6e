/* logs: all of a job's log files, read as one in order of time, while they grow. */
#pragma once

#include "formats/logfile.h"

struct logs;

struct logs *logs_open(const char *job_dir);
void logs_free(struct logs *logs);
DEFINE_FREEP(struct logs, logs_free)

/* `writer` is a host's name, or LAYOUT_KEEPER. */
typedef void logs_visitor(const char *writer, const struct logfile_record *record, void *arg);

/* Visits a bounded batch of the records that have not been visited. `ret_more` is false once there
 * was none. */
bool logs_read(struct logs *logs, logs_visitor *visit, void *arg, bool *ret_more,
               struct error *err);
