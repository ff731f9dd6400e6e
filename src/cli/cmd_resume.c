#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/target.h"
#include "job/manage/resume.h"

int cmd_resume(int argc, char **argv)
{
    SCOPED(launch_flags_done) struct launch_flags flags = LAUNCH_FLAGS_INIT;
    int64_t save = -1;
    const struct cli_option options[] = {
        {"save", 0, "N", "go on from this save (default: the last safe one)", .number = &save},
        LAUNCH_OPTIONS(flags),
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "resume",
        .usage = "[OPTION...] NAME [ARG...]",
        .about =
            "Continues a stopped or failed job as a new job on the same checkpoints. The code\n"
            "is copied afresh from the source folder, so a fix takes effect. All else stays\n"
            "as it was, unless an option changes it. ARGs take the place of the script's.",
        .examples = "spotter resume train-20250131-140509\n"
                    "spotter resume --name longer --max-run 24h -p epochs=200 baseline\n"
                    "spotter resume --save 4 -p lr=0.0001 baseline",
        .options = options,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (!cli_check_save(save, &err) || !launch_check_text(argv, &err) ||
        !resume_settle(&target.job, save > 0, &err)) {
        bool refused = err.kind == ERROR_INVALID || err.kind == ERROR_CONFLICT;
        return refused ? cli_refuse(&err) : cli_fail(&err);
    }
    SCOPED_JSON json_t *request = NULL;
    SCOPED_JSON json_t *settings = NULL;
    SCOPED(freep) char *stem = NULL;
    resume_derive(&target.job, &request, &settings, &stem);
    if (save > 0) {
        json_set_int(settings, SETTING_SAVE, save);
        json_object_del(settings, SETTING_FROM);
    }
    if (target.operands.len > 1) {
        json_object_set_new(settings, SETTING_ARGUMENTS,
                            json_from_strings(target.operands.items + 1));
    }
    return launch(target.db, &flags, request, settings, stem);
}
