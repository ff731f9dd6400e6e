#include "cli/commands.h"
#include "cli/printer.h"
#include "cli/show_stall.h"
#include "cli/target.h"

int cmd_stacks(int argc, char **argv)
{
    bool json = false;
    const struct cli_option options[] = {
        {"json", .help = "print the report as JSON", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "stacks",
        .about = "Shows where each process of a running job is, without pausing it. Equal stacks\n"
                 "are grouped, and the odd one comes first.",
        .examples = "spotter stacks baseline",
        .options = options,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    SCOPED_JSON json_t *report = NULL;
    struct error err;
    if (!job_stacks(&target.job, &report, &err)) {
        return cli_fail(&err);
    }
    if (json) {
        printer_json(TAKE(report));
    } else {
        show_stacks(report, "");
    }
    return EXIT_SUCCESS;
}
