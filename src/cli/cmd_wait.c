#include "base/clock.h"
#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/targets.h"
#include "job/status/describe.h"
#include "job/status/describe_kind.h"

int cmd_wait(int argc, char **argv)
{
    bool json = false;
    const struct cli_option options[] = {
        {"json", .help = "print what 'describe --json' would at the end", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "wait",
        .about = "Waits until the jobs have ended. Exits 0 if all completed. If one failed, exits\n"
                 "with its script's code, or else 1. Otherwise, if one was stopped, exits 143.",
        .examples = "spotter wait \"$(spotter run -d train.py)\"\nspotter wait small large",
        .options = options,
    };
    SCOPED(targets_done) struct targets targets = {0};
    int exit_code = EXIT_SUCCESS;
    if (!targets_parse(&targets, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    int failure = EXIT_SUCCESS;
    VEC_EACH(job, &targets.jobs) {
        SCOPED(printer_done) struct printer printer = {0};
        struct error err;
        if (!follow(job, &(struct follow_options){.printer = &printer}, &err)) {
            error_wrap(&err, "wait for %s", job->spec->name);
            int code = cli_fail(&err);
            failure = failure ?: code;
            continue;
        }
        describe_hide_secrets(job);
        if (json) {
            printer_json(describe_kind(job, clock_wall_ms()));
            fflush(stdout);
        } else {
            follow_summarise(job);
        }
        int *code = job->state.status == JOB_FAILED ? &failure : &exit_code;
        *code = *code ?: state_exit_code(&job->state);
    }
    return failure ?: exit_code;
}
