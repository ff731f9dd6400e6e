/* script_report: tells the Spotter process above us what becomes of the script.
 *
 * It is the one channel from `train`, a container's first process or a launcher's supervisor to
 * whoever started it. The channel is an inherited packet socket, so it needs no disk, and a failure
 * is heard at once: the sender may take seconds more to end, in which a torn file would settle. */
#pragma once

#include "base/json.h"
#include "sys/proc.h"
#include "sys/proctree.h"

/* The descriptor that the sender inherits. */
enum { SCRIPT_REPORT_FD = 3 };

struct script_report {
    bool started;       /* the steps before the script are over */
    int64_t started_ns; /* when, by clock_file_ns */
    json_t *python;     /* see spec/python_record.h; whole once `started`; or NULL */
    bool failing; /* the script has failed or is being killed; its processes may still be there */
    bool ended;   /* the members below are final */

    struct proc_status status; /* the script's, or that of the step that failed before it */
    bool stopped;              /* it was asked to stop before it had ended */
    bool killed;               /* it, or a process of its, outlasted the grace time */
    bool unhandled;            /* it had no handler for the signal that stopped it */
    char *failure;             /* the reason, if the failure is not the script's own */
    struct file_ids cut;       /* files that were open for writing in a process that was killed */
};

void script_report_done(struct script_report *report);

/* Makes a channel. Reading from `ret_receiver` does not block. */
bool script_report_open(int *ret_receiver, int *ret_sender, struct error *err);

/* Returns the inherited channel, which our own children will not inherit, or -1 if there is none.
 * Call it before this process opens anything. */
int script_report_inherit(void);

/* These do nothing on a channel of -1, or if the receiver is gone. */
void script_report_started(int fd, int64_t started_ns);
void script_report_python(int fd, const char *path, const char *version, bool is_certain,
                          json_t *packages);
void script_report_failing(int fd);
void script_report_cut(int fd, const struct file_id *files, size_t count);

/* Returns whether the report has been sent. */
bool script_report_end(int fd, const struct script_report *report);

/* Adds all that has arrived to `report`. Returns false once every sender is gone. */
bool script_report_receive(int fd, struct script_report *report);
