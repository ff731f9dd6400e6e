#include "host/verdict.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "host/sandbox.h"
#include "spec/state.h"

static char *read_failure_file(const char *path)
{
    char text[4 * STATE_REASON_MAX + 1];
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    ssize_t len = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);
    text[MAX(len, 0)] = '\0';
    const char *trimmed = str_trim(text);
    return *trimmed ? xstrdup(trimmed) : NULL;
}

/* A failure file from the script wins, and is left as it is. */
static char *explain(const struct attempt *attempt, const struct handoff_report *report)
{
    SCOPED(freep) char *path = path_join(attempt->ml, "output/failure");
    SCOPED(freep) char *written = read_failure_file(path);
    if (written) {
        return xasprintf("AlgorithmError: %s", written);
    }
    const struct spec *spec = attempt->spec;
    const char *name = spec->command.len > 0 ? spec->command.items[0] : spec->program ?: spec->image;
    SCOPED(freep) char *status = proc_status_text(report->status);
    char *reason = report->failure         ? xasprintf("AlgorithmError: %s", report->failure)
                   : report->status.signal ? xasprintf("AlgorithmError: %s", status)
                                           : xasprintf("AlgorithmError: %s %s", name, status);
    struct error ignored; /* the reason reaches the user without the file */
    if (!fs_exists(path)) {
        fs_write(path, reason, strlen(reason), 0666, &ignored);
    }
    return reason;
}

static void add_cut(struct verdict *verdict, const struct file_ids *files)
{
    VEC_EACH(file, files) {
        VEC_PUSH(&verdict->cut, *file);
    }
}

void verdict_reach(struct verdict *verdict, const struct attempt *attempt,
                   const struct supervisor_result *result)
{
    /* Without a report, `train` was killed or the disk is full. Its own status is then the best
     * there is: it passes the script's on. */
    SCOPED(handoff_report_done)
    struct handoff_report report = {.script_started = true, .status = result->status};
    struct error ignored;
    sandbox_read_report(attempt, &report, &ignored);

    bool clean = report.status.code == 0 && !report.failure && !result->killed;
    add_cut(verdict, &result->cut);
    add_cut(verdict, &report.cut);
    verdict->ending.how = clean || !report.script_started ? MIRROR_END_CLEAN : MIRROR_END_ABNORMAL;
    verdict->ending.cut = &verdict->cut;

    if (result->stopped) {
        verdict->outcome.kind = OUTCOME_STOPPED;
    } else if (!clean) {
        verdict->outcome.kind = report.script_started ? OUTCOME_FAILED : OUTCOME_NOT_STARTED;
        verdict->outcome.exit_code = report.script_started ? report.status.code : 0;
        verdict->outcome.reason = explain(attempt, &report);
    } else {
        verdict->outcome.kind = OUTCOME_COMPLETED;
    }
}

void verdict_done(struct verdict *verdict)
{
    outcome_done(&verdict->outcome);
    free(verdict->cut.items);
    *verdict = (struct verdict){0};
}
