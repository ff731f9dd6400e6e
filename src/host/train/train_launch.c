/* From the script's command to that of a distributed job's launcher. */
#include "base/log.h"
#include "base/str.h"
#include "host/handoff/portable_binary.h"
#include "host/ranks/ranks.h"
#include "host/train/train_internal.h"
#include "host/train/venv.h"

bool train_plan_launch(struct train *train, struct error *err)
{
    if (train->config.framework == FRAMEWORK_UNKNOWN) {
        log_warning("the framework module %s is not imported; the entry point runs directly",
                    getenv("SAGEMAKER_TRAINING_MODULE"));
    }
    if (!train->config.launcher) {
        return true;
    }
    struct error absent; /* not every launcher needs it */
    if (!train->python) {
        venv_find(&train->env, &train->python, &absent);
    }
    portable_binary_add_self(&train->self);
    const struct launch_job job = {
        .config = &train->config,
        .kind = train->kind,
        .python = train->python,
        .self = &train->self,
        .master_address = train_master_address(train),
        .base_port = train->base_port,
        .devices = train->devices,
        .start_timeout_ms = train->start_timeout_ms,
    };
    train->plan.env = &train->env;
    strv_extend(&train->plan.program, train->command.items);
    if (!launch_choose(&job, &train->plan, err)) {
        return false;
    }
    strv_done(&train->command);
    strv_extend(&train->command, train->plan.program.items);
    return true;
}

void train_add_launch(const struct train *train, struct strv *argv)
{
    const struct rank_args args = {
        .host = (char *)train->config.current_host,
        .grace_ms = train->grace_ms,
        .serves_others = train->plan.serves_others,
        .launcher = train->plan.command,
        .rank = train->command,
    };
    strv_extend(argv, train->self.items);
    rank_args_add(argv, &args);
}
