#include "host/agent/handover.h"

#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "spec/layout.h"
#include "sys/lock.h"

/* The lock is held until this process has gone. */
static bool mark_trailing(const struct attempt *attempt, struct error *err)
{
    SCOPED(freep) char *path = path_join(attempt->dir, LAYOUT_TRAILING);
    SCOPED(freep) char *pid = xasprintf("%d", getpid());
    int lock;
    return lock_take(path, &lock, err) && fd_write_all(lock, pid, strlen(pid), err);
}

/* The host's log has one writer, and that will be the next attempt's agent. */
static void release(void *arg)
{
    struct handover *handover = arg;
    const struct attempt *attempt = handover->attempt;
    SCOPED(freep) char *log = layout_late_log(attempt->job_dir, attempt->host);
    struct error err;
    loop_source_free(TAKE(handover->source));
    if (!mark_trailing(attempt, &err) || !logfile_writer_open(log, &handover->late_log, &err)) {
        log_warning("the next attempt has to wait for this one's uploads: %s", err.text);
        return;
    }
    logfile_take_messages(handover->late_log);
    event_writer_release(handover->events, &handover->outcome);
    kill(getppid(), EVENTS_SIGNAL);
}

void handover_prepare(struct handover *handover, struct loop *loop, const struct attempt *attempt,
                      struct event_writer *events, const struct outcome *outcome)
{
    *handover = (struct handover){attempt, events, *outcome, .wake = eventfd(0, EFD_CLOEXEC)};
    handover->outcome.reason = xstrdup(outcome->reason);
    handover->outcome.store_failure = NULL;
    if (handover->wake >= 0) {
        handover->source = loop_on_readable(loop, handover->wake, release, handover);
    }
}

void handover_release(const struct handover *handover)
{
    eventfd_write(handover->wake, 1);
}

void handover_done(struct handover *handover)
{
    if (handover->attempt) {
        loop_source_free(handover->source);
        fd_close(&handover->wake);
        logfile_writer_free(handover->late_log);
        outcome_done(&handover->outcome);
    }
}
