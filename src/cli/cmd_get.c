#include <stdio.h>
#include <string.h>

#include "base/str.h"
#include "cli/commands.h"
#include "cli/mirroring.h"
#include "cli/target.h"
#include "job/manage/model_copy.h"
#include "job/record/own_store.h"
#include "job/status/trial_list.h"

struct wish {
    const struct spec *spec;
    const char *dir;
    bool force;
};

static bool copy(struct mirroring *mirroring, struct error *err)
{
    const struct wish *wish = mirroring->arg;
    return model_copy(wish->spec, wish->dir, wish->force, &mirroring->progress, err);
}

int cmd_get(int argc, char **argv)
{
    struct wish wish = {0};
    const struct cli_option options[] = {
        {"force", 'f', .help = "replace files in DIR that the model has too", .flag = &wish.force},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "get",
        .usage = "[OPTION...] NAME [DIR]",
        .about = "Unpacks a job's model into DIR, by default ./NAME, and prints that folder.\n"
                 "Other files in DIR stay. Of a tuning job, it is the best trial's model.",
        .examples = "spotter get baseline\nspotter get baseline models/best",
        .options = options,
        .max_operands = 2,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    SCOPED(freep) char *name = xstrdup(target.job.spec->name);
    struct error err;
    if (!trial_list_take_best(&target.job, &err)) {
        return cli_fail(&err);
    }
    const struct job *job = &target.job;
    wish.spec = job->spec;
    wish.dir = target.operands.items[1] ?: name;
    if (!*wish.dir || strstr(wish.dir, "://")) {
        error_set(&err, ERROR_INVALID, "'%s' is not a folder of this machine", wish.dir);
        return cli_refuse(&err);
    }
    own_store_use(job->spec);
    SCOPED(mirroring_done) struct mirroring mirroring = {0};
    if (!model_copy_check(job, &err) || !mirroring_begin(&mirroring, MIRRORING_TIMEOUT_MS, &err)) {
        return cli_fail(&err);
    }
    mirroring.arg = &wish;
    if (!mirroring_run(&mirroring, "downloading", copy, &err)) {
        return mirroring_fail(&mirroring, &err);
    }
    model_copy_warn(job);
    puts(wish.dir);
    return EXIT_SUCCESS;
}
