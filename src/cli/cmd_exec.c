/* `exec`, and the two internal commands that carry it on to a cluster's node and into a container.
 * Each replaces its process by the next, so the exit code and the terminal are the command's. */
#include <unistd.h>

#include "backend/backends.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/target.h"
#include "host/handoff/portable_binary.h"
#include "host/handoff/script_context.h"
#include "host/sandbox/sandbox_exec.h"
#include "spec/layout.h"

#define START_TIMEOUT_MS MINUTE_MS

enum { POLL_MS = 100, SAY_AFTER_MS = 2000, EXIT_NOT_FOUND = 127 };

struct visit {
    struct job *job;     /* for `exec` */
    const char *job_dir; /* for it and `_visit` */
    const char *host;
    int attempt;
    char *const *command;
};

static bool enter_container(const struct visit *visit, struct error *err)
{
    return script_context_enter(1, visit->command, err);
}

static bool enter_attempt(const struct visit *visit, struct error *err)
{
    SCOPED(attempt_done) struct attempt attempt = {0};
    return attempt_init(&attempt, visit->job_dir, visit->host, visit->attempt, err) &&
           sandbox_exec(&attempt, visit->command, err);
}

static bool enter_job(const struct visit *visit, struct error *err)
{
    struct job *job = visit->job;
    if (!job_refresh(job, err)) {
        return false;
    }
    if (state_has_ended(&job->state)) {
        return error_set(err, ERROR_CONFLICT, "%s has ended, and only a running job can be entered",
                         job->spec->name);
    }
    struct visit latest = *visit;
    latest.attempt = job->state.attempt;
    const struct backend *backend = backend_of(job->spec);
    if (!backend->visit) {
        return enter_attempt(&latest, err);
    }
    SCOPED_JSON json_t *place = attempt_place(job->dir, latest.attempt, visit->host);
    if (!json_get_str(place, "Node") || str_eq(state_current(&job->state)->status, STATE_QUEUED)) {
        return error_set(err, ERROR_TRANSIENT, "the cluster has not started it");
    }
    SCOPED(strv_done) struct strv words = {0};
    strv_add(&words, visit->host);
    strv_addf(&words, "%d", latest.attempt);
    strv_extend(&words, visit->command);
    return backend->visit(job->spec, job->dir, json_get_str(place, "Node"), words.items, err);
}

/* Returns only if the job could not be entered. */
static int keep_trying(bool (*enter)(const struct visit *visit, struct error *err),
                       const struct visit *visit)
{
    struct error err;
    int64_t since_ms = clock_now_ms();
    for (bool has_said = false; !enter(visit, &err) && err.kind == ERROR_TRANSIENT;) {
        int64_t waited_ms = clock_now_ms() - since_ms;
        if (waited_ms >= START_TIMEOUT_MS) {
            error_wrap(&err, "enter the job");
            error_hint(&err, "'spotter describe' says what it is doing");
            break;
        }
        if (waited_ms >= SAY_AFTER_MS && !TAKE_AND_SET(has_said, true)) {
            log_info("waiting up to %s to enter the job: %s", units_time(START_TIMEOUT_MS).text,
                     err.text);
        }
        clock_sleep_ms(POLL_MS);
    }
    int code = err.kind == ERROR_CONFLICT ? cli_refuse(&err) : cli_fail(&err);
    return err.kind == ERROR_NOT_FOUND ? EXIT_NOT_FOUND : code;
}

int cmd_exec(int argc, char **argv)
{
    const char *host = LAYOUT_FIRST_HOST;
    const struct cli_option options[] = {
        {"host", 0, "HOST", "enter this host (default: " LAYOUT_FIRST_HOST ")", .text = &host},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "exec",
        .usage = "[OPTION...] NAME [COMMAND...]",
        .about = "Runs COMMAND, or a shell, inside a running job: with its /opt/ml, variables,\n"
                 "Python and working folder. The exit code is the command's.",
        .examples = "spotter exec baseline\n"
                    "spotter exec baseline ls -l /opt/ml/checkpoints\n"
                    "spotter exec --host algo-2 baseline nvidia-smi",
        .options = options,
        .max_operands = SIZE_MAX,
        .operands_end_options = true,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (!job_check_runs_script(&target.job, &err) || !target_check_host(&target, host, &err)) {
        return cli_refuse(&err);
    }
    char *const *command = target.operands.items + 1;
    if (*command && **command == '-' && !str_eq(*command, "--")) {
        error_set(&err, ERROR_INVALID, "%s is no command; options come before the job's name",
                  *command);
        return cli_refuse(&err);
    }
    return keep_trying(enter_job, &(struct visit){&target.job, target.job.dir, host,
                                                  .command = command + str_eq(*command, "--")});
}

/* _visit JOB_DIR HOST ATTEMPT [COMMAND...], on a node */
int cmd_visit(int argc, char **argv)
{
    int64_t attempt;
    if (argc < 4 || !str_to_int(argv[3], 1, INT32_MAX, &attempt)) {
        return cli_refuse_internal(argv[0]);
    }
    return keep_trying(enter_attempt,
                       &(struct visit){NULL, argv[1], argv[2], (int)attempt, argv + 4});
}

/* _enter [COMMAND...], in a container */
int cmd_enter(int argc, char **argv)
{
    (void)argc;
    return fs_is_dir(PORTABLE_BINARY_DIR)
               ? keep_trying(enter_container, &(struct visit){.command = argv + 1})
               : cli_refuse_internal(argv[0]);
}
