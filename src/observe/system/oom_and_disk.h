/* oom_and_disk: finds what the kernel knows about a failure: kills for lack of memory, and full
 * volumes. Nothing here fails: what cannot be read is no evidence. One thread at a time. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

struct oom_and_disk;

/* Call it before the job starts. `folders` is NULL-terminated: pairs of a path to measure and the
 * name that the job has for it, /dev/shm included. The memory cgroup is that of `pid`; 0 is us.
 * `system` is the folder that has /proc and /sys: "" but in a test. */
struct oom_and_disk *oom_and_disk_new(const char *const *folders, pid_t pid, const char *system);
void oom_and_disk_free(struct oom_and_disk *evidence);
DEFINE_FREEP(struct oom_and_disk, oom_and_disk_free)

/* Call it often while the job runs, since shared memory is freed as its users die. It costs one
 * statfs a volume, which blocks while a network file system is away. */
void oom_and_disk_sample(struct oom_and_disk *evidence, int64_t now_ms);

/* Takes a last sample, and returns the findings:
 *   Memory    only if the kernel killed a process: {Kills, MsAgo, PeakBytes, LimitBytes}
 *   Volumes   those that are full, or were lately: [{Path, Shared, Lacks ("bytes" or "inodes"),
 *             Used, Size, MsAgo}]. Of folders on one volume, the first is named.
 *   SharedMemory   of /dev/shm: {SizeBytes, PeakBytes} */
json_t *oom_and_disk_findings(struct oom_and_disk *evidence, int64_t now_ms);
