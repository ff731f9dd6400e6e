#include "cli/commands.h"
#include "cli/new_job.h"

int cmd_run(int argc, char **argv)
{
    SCOPED(new_job_done) struct new_job job = NEW_JOB_INIT;
    const struct cli_option options[] = {NEW_JOB_OPTIONS(job), {0}};
    const struct cli_syntax syntax = {
        .command = "run",
        .usage = "[OPTION...] ENTRY [ARG...]\n[OPTION...] -- COMMAND...\n[OPTION...] --job FILE\n"
                 "[OPTION...] --image IMAGE",
        .about =
            "Runs a training script here, or any COMMAND in a copy of this folder. Options end\n"
            "at ENTRY; the ARGs reach the script as typed, and those like --lr 0.1 or lr=0.1\n"
            "are recorded as parameters. A URI is s3://BUCKET/PREFIX or a path, and results go\n"
            "to the embedded store unless you name one. A TIME is like 90s, 5m or 1h30m.\n"
            "Ctrl-C stops the job. Closing the terminal leaves it running.",
        .examples = "spotter run train.py\n"
                    "spotter run -i ./data -p epochs=10 -p lr=0.01 --retries 2 train.py\n"
                    "spotter run --tag try=7 -- accelerate launch train.py --lr 0.01\n"
                    "spotter run --env-file .env -i model=job:baseline -- python -m lab.evaluate\n"
                    "spotter run --hosts 2 --launcher torchrun --procs-per-host 4 train.py\n"
                    "spotter run -d --checkpoints s3://bucket/run-7 --max-run 12h train.py",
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
    return new_job_build(&job, argv, &err) ? new_job_launch(&job) : cli_refuse(&err);
}
