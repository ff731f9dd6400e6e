#include "spec/keeper_pulse.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/units.h"
#include "spec/layout.h"

struct beat {
    int64_t pid;
    int64_t at_ms;
};

/* If the write fails, as on a full disk, readers find no beat and raise no alarm. */
void keeper_pulse_beat(void)
{
    const struct beat beat = {getpid(), clock_now_ms()};
    if (pwrite(KEEPER_LOCK_FD, &beat, sizeof(beat), 0) != sizeof(beat)) {
        (void)!ftruncate(KEEPER_LOCK_FD, 0);
    }
}

bool keeper_pulse_is_ours(const char *job_dir)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_KEEPER_LOCK);
    struct stat ours;
    struct stat its;
    return fstat(KEEPER_LOCK_FD, &ours) == 0 && stat(path, &its) == 0 &&
           ours.st_ino == its.st_ino && ours.st_dev == its.st_dev;
}

struct keeper_pulse keeper_pulse_read(const char *job_dir)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_KEEPER_LOCK);
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct beat beat;
    if (fd < 0 || read(fd, &beat, sizeof(beat)) != sizeof(beat) || beat.at_ms < 0) {
        return (struct keeper_pulse){0};
    }
    SCOPED(freep) char *held = xasprintf("/proc/%lld/fd/%d", (long long)beat.pid, KEEPER_LOCK_FD);
    struct stat ours;
    struct stat theirs;
    if (fstat(fd, &ours) < 0 || stat(held, &theirs) < 0 || ours.st_ino != theirs.st_ino ||
        ours.st_dev != theirs.st_dev || beat.pid == getpid()) {
        return (struct keeper_pulse){0};
    }
    return (struct keeper_pulse){(pid_t)beat.pid, clock_now_ms() - beat.at_ms};
}

char *keeper_pulse_complaint(struct keeper_pulse pulse)
{
    return xasprintf("Frozen: the job's keeper (pid %d) has not run for %s, so the status is old "
                     "and no time limit or rule applies",
                     pulse.pid, units_time(pulse.silent_ms / SECOND_MS * SECOND_MS).text);
}
