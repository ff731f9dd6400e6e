#include "host/agent/agent_prepare.h"

#include "base/str.h"
#include "host/agent/agent_saves.h"
#include "host/attempt/smdebug.h"
#include "sys/thread.h"

enum { INPUTS, CHECKPOINTS, HALVES };

static bool lay_out(struct agent_prepare prepare, struct error *err)
{
    const struct attempt *attempt = prepare.script->attempt;
    return inputs_lay_out(attempt, err) &&
           sandbox_fetch_code(attempt, &prepare.progress[INPUTS], err);
}

bool agent_prepare_inputs(struct agent_prepare prepare, struct error *err)
{
    return lay_out(prepare, err) &&
           agent_script_prepare(prepare.script, &prepare.progress[INPUTS], err);
}

bool agent_prepare_checkpoints(struct agent_prepare prepare, struct error *err)
{
    const struct attempt *attempt = prepare.script->attempt;
    struct progress *progress = &prepare.progress[CHECKPOINTS];
    progress_touch(progress);
    if (!predecessor_resume(prepare.predecessor, progress, err)) {
        return false;
    }
    agent_saves_explain_start(attempt);
    return mirror_start(attempt->tensorboard.mirror, progress, err) &&
           smdebug_start(attempt, progress, err);
}

/* Saves may be restored among the code, which SDK v3 sends as a channel. */
bool agent_prepare_can_do_both(struct agent_prepare prepare)
{
    VEC_EACH(channel, &prepare.script->attempt->spec->channels) {
        if (str_eq(channel->name, "code")) {
            return false;
        }
    }
    return predecessor_has_files(prepare.predecessor);
}

/* The first failure cancels the other half, whose error is then of no account. */
static bool prepare_half(size_t half, void *arg, struct error *err)
{
    const struct agent_prepare *prepare = arg;
    bool ok = half == INPUTS ? agent_script_prepare(prepare->script, &prepare->progress[half], err)
                             : agent_prepare_checkpoints(*prepare, err);
    if (ok || prepare->progress[half].cancelled) {
        return true;
    }
    prepare->progress[!half].cancelled = true;
    return false;
}

bool agent_prepare_both(struct agent_prepare prepare, struct error *err)
{
    return lay_out(prepare, err) && thread_each(HALVES, HALVES, prepare_half, &prepare, err);
}
