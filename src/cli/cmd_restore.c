#include <stdlib.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/mirroring.h"
#include "cli/options.h"
#include "cli/target.h"
#include "spec/request.h"

static bool restore(struct mirroring *mirroring, struct error *err)
{
    return mirror_restore(mirroring->mirror, &mirroring->progress, err);
}

int cmd_restore(int argc, char **argv)
{
    int64_t timeout_ms = MIRRORING_TIMEOUT_MS;
    int64_t save = -1;
    const struct cli_option options[] = {
        {.name = "save",
         .value = "N",
         .help = "the one that 'spotter checkpoints' lists as N",
         .number = &save},
        {.name = "timeout",
         .value = "TIME",
         .help = "give up when the store sends nothing for this long (10m)",
         .time_ms = &timeout_ms},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "restore",
        .usage = "[OPTION...] NAME|URI DIR",
        .about =
            "Brings the last safe save of a job or prefix into DIR, with every byte verified.\n"
            "A prefix that SageMaker or another tool wrote is taken as it is.\n"
            "Newer work in DIR stays.",
        .examples = "spotter restore s3://bucket/run-7 ./checkpoints\n"
                    "spotter restore --save 4 s3://bucket/run-7 ./earlier",
        .options = options,
        .min_operands = 2,
        .max_operands = 2,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int code;
    if (!cli_parse(&syntax, argc, argv, &operands, &code)) {
        return code;
    }
    const char *uri = operands.items[0];
    SCOPED(mirroring_done) struct mirroring mirroring = {0};
    struct error err;
    SCOPED(freep) char *of_job = NULL;
    if (request_name_valid(uri, &err) && !fs_exists(uri) &&
        target_find_checkpoints(uri, TARGET_USE_ITS_STORE, &of_job, &err)) {
        uri = of_job;
    }
    const struct mirror_options mirror = {
        .dir = operands.items[1], .uri = uri, .policy.save = MAX(save, 0)};
    if (!cli_check_save(save, &err) || !mirroring_open(&mirroring, mirror, timeout_ms, &err)) {
        return cli_refuse(&err);
    }
    if (!mirroring_run(&mirroring, "restoring", restore, &err)) {
        return mirroring_fail(&mirroring, &err);
    }
    struct mirror_status status;
    mirror_status(mirroring.mirror, &status);
    if (status.restored_entries == 0) {
        log_info("%s has no whole save, so there is nothing to restore", uri);
    }
    return EXIT_SUCCESS;
}
