#include <stdlib.h>

#include "base/mem.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "host/handoff/handoff.h"
#include "host/handoff/script_report.h"
#include "host/train/train.h"

int cmd_train(int argc, char **argv)
{
    const char *keep = NULL;
    int64_t gap_ms = 0;
    const struct cli_option options[] = {SAVE_OPTIONS(keep, gap_ms), {0}};
    const struct cli_syntax syntax = {
        .command = "train",
        .usage = "[OPTION...]",
        .about = "Runs the job that /opt/ml describes, in place of SageMaker's training toolkit.\n"
                 "The same happens when this program is called `train`. Settings are variables:\n\n"
                 "  SPOTTER_CHECKPOINTS=URI      restore and mirror the checkpoint folder\n"
                 "  SPOTTER_KEEP=N               as --keep\n"
                 "  SPOTTER_SAVE_GAP=TIME        as --save-gap\n"
                 "  SPOTTER_STOP_GRACE=TIME      from SIGTERM to SIGKILL (115s)\n"
                 "  SPOTTER_START_TIMEOUT=TIME   for the hosts' names to resolve (15m)\n"
                 "  SPOTTER_INSTALL_TIMEOUT=TIME for a pip that does nothing (1h)\n"
                 "  SPOTTER_UPLOAD_TIMEOUT=TIME  for a store that accepts nothing (10m)\n"
                 "  SPOTTER_SHELL_ARGUMENTS=1    let a shell split the hyperparameters\n"
                 "  SAGEMAKER_BASE_DIR=DIR       in place of /opt/ml",
        .examples = "SAGEMAKER_BASE_DIR=./ml spotter train",
        .options = options,
        /* An image whose entry point is `train` is still given "train" as its argument. */
        .max_operands = argc == 2 && str_eq(argv[1], "train"),
    };
    SCOPED(strv_done) struct strv operands = {0};
    int code;
    if (!cli_parse(&syntax, argc, argv, &operands, &code)) {
        return code;
    }
    if (keep) {
        setenv("SPOTTER_KEEP", keep, true);
    }
    if (gap_ms > 0) {
        SCOPED(freep) char *gap = xasprintf("%jdms", (intmax_t)gap_ms);
        setenv("SPOTTER_SAVE_GAP", gap, true);
    }
    return train_main(str_empty(getenv(HANDOFF_VARIABLE)) ? -1 : script_report_inherit());
}
