#include "sys/scheduler.h"

#include <stdlib.h>

#include "base/str.h"
#include "sys/procfs.h"

bool scheduler_runs_us(void)
{
    return getenv("SLURM_JOB_ID");
}

bool scheduler_runs_our_task(void)
{
    return getenv(SCHEDULER_JOB_VARIABLE);
}

bool scheduler_is_sender(pid_t pid)
{
    SCOPED(buf_done) struct buf name = {0};
    return str_eq(procfs_read(pid, "comm", &name), "slurmstepd\n");
}

const char *scheduler_scratch(void)
{
    return getenv("SLURM_TMPDIR");
}
