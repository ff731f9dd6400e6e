#include "cli/commands.h"
#include "cli/options.h"
#include "job/manage/remove.h"

int cmd_rm(int argc, char **argv)
{
    bool force = false;
    const struct cli_option options[] = {
        {"force", 'f', .help = "give up files that were never stored", .flag = &force},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "rm",
        .usage = "[OPTION...] NAME...",
        .about =
            "Removes jobs that have ended: their logs, their folders, and their results in the\n"
            "embedded store. A URI that you named is never touched, nor are checkpoints that\n"
            "another job uses.",
        .examples = "spotter rm baseline baseline-resumed",
        .options = options,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    };
    SCOPED(strv_done) struct strv names = {0};
    int exit_code = EXIT_SUCCESS;
    if (!cli_parse(&syntax, argc, argv, &names, &exit_code)) {
        return exit_code;
    }
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    if (!db_open(&db, &err)) {
        return cli_fail(&err);
    }
    VEC_EACH(name, &names) {
        SCOPED(job_done) struct job job = {0};
        if (!job_load(&job, db, *name, &err) || !remove_job(&job, force, &err)) {
            bool refused = err.kind == ERROR_NOT_FOUND || err.kind == ERROR_CONFLICT;
            exit_code = refused ? cli_refuse(&err) : cli_fail(&err);
        }
    }
    return exit_code;
}
