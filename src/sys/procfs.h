/* procfs: reads another process's files in /proc. What is gone or forbidden reads as empty. Some of
 * them block while the process is stuck in the kernel, so none is for the loop's thread. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"
#include "base/strv.h"

/* Replaces the content of `text` with /proc/PID/`file`, and returns it. */
const char *procfs_read(pid_t pid, const char *file, struct buf *text);

/* Adds the items of "environ" or "cmdline". */
void procfs_read_list(pid_t pid, const char *file, struct strv *out);

/* Adds the names in "task" or "fd". */
void procfs_list(pid_t pid, const char *folder, struct strv *out);

/* NULL if it cannot be read. */
char *procfs_link(pid_t pid, const char *file);

/* The number after `label` in a text such as that of "io", or 0. */
int64_t procfs_number(const char *text, const char *label);

/* Field `index` of a "stat" text, counted from the state as 0, with all that follows it. */
const char *procfs_stat_field(const char *text, int index);

/* The number that a process or thread has in its own PID namespace, such as a container's. */
pid_t procfs_own_id(pid_t id);

enum { PROCFS_BOOT_ID_BYTES = 36 };

/* A text of that length that differs after each boot. Where the kernel does not give one, it
 * differs in each process. */
const char *procfs_boot_id(void);
