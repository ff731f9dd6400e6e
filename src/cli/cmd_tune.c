#include "cli/commands.h"
#include "cli/new_job.h"
#include "cli/tune_flags.h"

static bool build_search(const struct tune_flags *search, struct new_job *job, struct error *err)
{
    if (job->launch.interactive || json_object_get(job->settings, SETTING_KIND)) {
        return error_set(
            err, ERROR_INVALID,
            job->launch.interactive
                ? "trials cannot have the terminal; try the script with 'spotter run "
                  "--interactive' first"
                : "--job must be a CreateTrainingJob request, which each trial is to be like");
    }
    SCOPED_JSON json_t *request = NULL;
    return tune_flags_request(search, job->request, &request, err) &&
           new_job_compile(job, &job_kind_tuning, request, err);
}

int cmd_tune(int argc, char **argv)
{
    SCOPED(new_job_done) struct new_job job = NEW_JOB_INIT;
    SCOPED(tune_flags_done) struct tune_flags search = {.trials = -1, .parallel = -1, .seed = -1};
    const struct cli_option options[] = {
        {"minimize", 0, "METRIC", "look for its lowest last value", .text = &search.minimize},
        {"maximize", 0, "METRIC", "look for its highest last value", .text = &search.maximize},
        {"space", 0, "KEY=RANGE", "a parameter to search; may be repeated", .list = &search.spaces},
        {"trials", 0, "N", "how many to run (default: 20, or all of a grid)",
         .number = &search.trials},
        {"parallel", 0, "N", "how many at once (default: 1)", .number = &search.parallel},
        {"seed", 0, "N", "repeats a search (default: drawn)", .number = &search.seed},
        {"strategy", 0, "NAME", "bayes (the default), random, grid or hyperband",
         .text = &search.strategy},
        {"stop-early", .help = "stop a trial that falls behind the median",
         .flag = &search.stops_early},
        {"warm-start", 0, "NAME", "learn from the trials of an earlier search",
         .list = &search.warm_starts},
        NEW_JOB_OPTIONS(job),
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "tune",
        .usage = "(--minimize|--maximize) METRIC --space KEY=RANGE... [OPTION...] ENTRY [ARG...]\n"
                 "(--minimize|--maximize) METRIC --space KEY=RANGE... [OPTION...] -- COMMAND...",
        .about =
            "Searches for the best parameters. Each trial is a job as 'spotter run' would start "
            "it,\n"
            "with --KEY VALUE added, or in the place of that value among the ARGs. A RANGE is\n"
            "0:1, log:1e-5:1e-1, int:1:8, logint:16:512 or choice:relu,tanh. The script prints\n"
            "the METRIC, as in val_loss=0.31, or writes it to TensorBoard. Ctrl-C stops the\n"
            "search. Closing the terminal leaves it running.",
        .examples =
            "spotter tune --minimize val_loss --space lr=log:1e-5:1e-1 train.py\n"
            "spotter tune --maximize acc --space depth=int:1:8 --parallel 4 --gpus 1 train.py\n"
            "spotter tune --minimize loss --space lr=0:1 --strategy hyperband train.py lr=0",
        .options = options,
        .max_operands = SIZE_MAX,
        .operands_end_options = true,
        .saw_dashes = &job.saw_dashes,
    };
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &job.operands, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (!new_job_build(&job, argv, &err) || !build_search(&search, &job, &err)) {
        return cli_refuse(&err);
    }
    return new_job_launch(&job);
}
