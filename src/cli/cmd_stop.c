#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/targets.h"

static int newest_first(const void *left, const void *right)
{
    int64_t a = ((const struct job *)left)->id;
    int64_t b = ((const struct job *)right)->id;
    return (a < b) - (a > b);
}

static bool ask_to_stop(const struct job *job, bool now, struct error *err)
{
    if (!job_send(job, now ? COMMAND_KILL : COMMAND_STOP, err)) {
        return false;
    }
    if (now || !str_eq(state_current(&job->state)->status, "Training")) {
        log_info("stopping %s", job->spec->name);
    } else {
        log_info("stopping %s; its script has %s to save and exit", job->spec->name,
                 units_time(job->spec->stop_grace_ms).text);
    }
    return true;
}

static int await_end(struct job *job)
{
    SCOPED(printer_done) struct printer printer = {0};
    struct error err;
    if (!follow(job, &(struct follow_options){.printer = &printer}, &err)) {
        error_wrap(&err, "wait for %s", job->spec->name);
        return cli_fail(&err);
    }
    follow_summarise(job);
    return job->state.status == JOB_FAILED ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cmd_stop(int argc, char **argv)
{
    bool now = false;
    bool detach = false;
    const struct cli_option options[] = {
        {"now", .help = "skip the grace time", .flag = &now},
        {"detach", 'd', .help = "do not wait for the jobs to end", .flag = &detach},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "stop",
        .about =
            "Sends each job's script SIGTERM, gives it the grace time to save, and stores its\n"
            "checkpoints and model. 'spotter resume' can continue a job.",
        .examples = "spotter stop baseline\nspotter stop --now small large",
        .options = options,
    };
    SCOPED(targets_done) struct targets targets = {0};
    int exit_code = EXIT_SUCCESS;
    if (!targets_parse(&targets, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    /* In this order, a job that waits its turn does not start in the place of one that stops. */
    VEC_SORT(&targets.jobs, newest_first);
    VEC(struct job *) stopping = {0};
    VEC_EACH(job, &targets.jobs) {
        struct error err;
        if (state_has_ended(&job->state)) {
            log_info("%s has already ended as %s", job->spec->name,
                     state_status_name(job->state.status));
        } else if (ask_to_stop(job, now, &err)) {
            VEC_PUSH(&stopping, job);
        } else {
            exit_code = cli_fail(&err);
        }
    }
    VEC_EACH(job, &stopping) {
        if (now && job_kill_frozen_keeper(*job)) {
            log_warning("the keeper of %s stayed frozen, and has been killed", (*job)->spec->name);
        }
    }
    for (size_t i = 0; !detach && i < stopping.len; i++) {
        exit_code = await_end(stopping.items[i]) ?: exit_code;
    }
    free(stopping.items);
    return exit_code;
}
