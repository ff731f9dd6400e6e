#include "base/clock.h"
#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/target.h"
#include "job/status/describe.h"

int cmd_wait(int argc, char **argv)
{
    bool json = false;
    const struct cli_option options[] = {
        {"json", .help = "print what 'describe --json' would at the end", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "wait",
        .about =
            "Waits until a job has ended. Exits 0 if it completed, 143 if it was stopped, and\n"
            "with the script's code, else 1, if it failed.",
        .examples = "spotter wait \"$(spotter run -d train.py)\"",
        .options = options,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    SCOPED(printer_done) struct printer printer = {0};
    struct error err;
    if (!follow(&target.job, &(struct follow_options){.printer = &printer}, &err)) {
        return cli_fail(&err);
    }
    describe_hide_secrets(&target.job);
    if (json) {
        printer_json(describe_job(&target.job, clock_wall_ms()));
    } else {
        follow_summarise(&target.job);
    }
    return state_exit_code(&target.job.state);
}
