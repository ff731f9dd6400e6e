#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/target.h"

int cmd_stop(int argc, char **argv)
{
    bool now = false;
    bool detach = false;
    const struct cli_option options[] = {
        {"now", .help = "skip the grace time", .flag = &now},
        {"detach", 'd', .help = "do not wait for the job to end", .flag = &detach},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "stop",
        .about = "Sends the script SIGTERM, gives it the grace time to save, and stores its\n"
                 "checkpoints and model. 'spotter resume' can continue the job.",
        .examples = "spotter stop baseline\nspotter stop --now baseline",
        .options = options,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    struct job *job = &target.job;
    if (state_has_ended(&job->state)) {
        log_info("%s has already ended as %s", job->spec->name,
                 state_status_name(job->state.status));
        return EXIT_SUCCESS;
    }
    struct error err;
    if (!job_send(job, now ? COMMAND_KILL : COMMAND_STOP, &err)) {
        return cli_fail(&err);
    }
    if (now || !str_eq(state_current(&job->state)->status, "Training")) {
        log_info("stopping %s", job->spec->name);
    } else {
        log_info("stopping %s; its script has %s to save and exit", job->spec->name,
                 units_time(job->spec->stop_grace_ms).text);
    }
    if (now && job_kill_frozen_keeper(job)) {
        log_warning("the job's keeper stayed frozen, and has been killed");
    }
    if (detach) {
        return EXIT_SUCCESS;
    }
    SCOPED(printer_done) struct printer printer = {0};
    if (!follow(job, &(struct follow_options){.printer = &printer}, &err)) {
        return cli_fail(&err);
    }
    follow_summarise(job);
    return job->state.status == JOB_FAILED ? EXIT_FAILURE : EXIT_SUCCESS;
}
