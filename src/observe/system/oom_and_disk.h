/* evidence: what the kernel knows about a failure: kills for lack of memory, and full volumes.
 * Nothing here fails: what cannot be read is no evidence. One thread at a time. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

struct evidence;

/* Call it before the job starts. `folders` is NULL-terminated: pairs of a path to measure and the
 * name that the job has for it, /dev/shm included. The memory cgroup is that of `pid`; 0 is us.
 * `system` is the folder that has /proc and /sys: "" but in a test. */
struct evidence *evidence_new(const char *const *folders, pid_t pid, const char *system);
void evidence_free(struct evidence *evidence);
DEFINE_FREEP(struct evidence, evidence_free)

/* Call it often while the job runs, since shared memory is freed as its users die. It costs one
 * statfs a volume, which blocks while a network file system is away. */
void evidence_sample(struct evidence *evidence, int64_t now_ms);

/* Takes a last sample, and returns the findings:
 *   Memory    only if the kernel killed a process: {Kills, MsAgo, PeakBytes, LimitBytes}
 *   Volumes   those that are full, or were lately: [{Path, Shared, Lacks ("bytes" or "inodes"),
 *             Used, Size, MsAgo}]. Of folders on one volume, the first is named.
 *   SharedMemory   of /dev/shm: {SizeBytes, PeakBytes} */
json_t *evidence_findings(struct evidence *evidence, int64_t now_ms);
