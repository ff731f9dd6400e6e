#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/target.h"
#include "job/manage/resume.h"

int cmd_resume(int argc, char **argv)
{
    SCOPED(launch_flags_done) struct launch_flags flags = LAUNCH_FLAGS_INIT;
    const struct cli_option options[] = {LAUNCH_OPTIONS(flags), {0}};
    const struct cli_syntax syntax = {
        .command = "resume",
        .about =
            "Continues a stopped or failed job as a new job on the same checkpoints. The code\n"
            "is copied afresh from the source folder, so a fix takes effect. All else stays\n"
            "as it was, unless an option changes it.",
        .examples = "spotter resume train-20250131-140509\n"
                    "spotter resume --name longer --max-run 24h -p epochs=200 baseline",
        .options = options,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (!launch_check_text(argv, &err) || !resume_settle(&target.job, &err)) {
        bool refused = err.kind == ERROR_INVALID || err.kind == ERROR_CONFLICT;
        return refused ? cli_refuse(&err) : cli_fail(&err);
    }
    SCOPED_JSON json_t *request = NULL;
    SCOPED_JSON json_t *settings = NULL;
    SCOPED(freep) char *stem = NULL;
    resume_derive(&target.job, &request, &settings, &stem);
    return launch(target.db, &flags, request, settings, stem);
}
