#include "job/policy.h"

#include "base/clock.h"

/* On top of the agent's own deadlines, which should always come first. */
#define SILENCE_MARGIN_MS MINUTE_MS

static int64_t after(int64_t now_ms, int64_t duration_ms)
{
    return duration_ms == NEVER_MS ? NEVER_MS : now_ms + duration_ms;
}

void policy_init(struct policy *policy, const struct spec *spec, int64_t now_ms)
{
    *policy = (struct policy){
        .retries_left = spec->retries,
        .run_until_ms = after(now_ms, spec->max_run_ms),
        .wait_until_ms = after(now_ms, spec->max_wait_ms),
        .silence_ms = spec->stop_grace_ms + spec->upload_timeout_ms + SILENCE_MARGIN_MS,
        .heard_ms = now_ms,
    };
}

void policy_heard(struct policy *policy, int64_t now_ms)
{
    policy->heard_ms = now_ms;
}

enum policy_action policy_stop(struct policy *policy, enum stop_cause cause, int64_t now_ms)
{
    if (policy->stop != STOP_NONE) {
        return POLICY_WAIT;
    }
    policy->stop = cause;
    policy->heard_ms = now_ms;
    return POLICY_STOP_AGENT;
}

enum policy_action policy_tick(struct policy *policy, int64_t now_ms)
{
    if (policy->stop == STOP_NONE && now_ms >= policy->run_until_ms) {
        return policy_stop(policy, STOP_MAX_RUN, now_ms);
    }
    if (policy->stop == STOP_NONE && now_ms >= policy->wait_until_ms) {
        return policy_stop(policy, STOP_MAX_WAIT, now_ms);
    }
    bool ending = policy->stop != STOP_NONE || policy->failing || policy->salvaging;
    if (ending && now_ms - policy->heard_ms > policy->silence_ms) {
        policy->heard_ms = now_ms;
        return POLICY_DESTROY_AGENT;
    }
    return POLICY_WAIT;
}

static enum policy_action retry_or_fail(struct policy *policy)
{
    if (policy->retries_left == 0) {
        return POLICY_FAIL;
    }
    if (policy->stop != STOP_NONE) {
        return POLICY_END_STOPPED;
    }
    policy->retries_left--;
    return POLICY_RETRY;
}

enum policy_action policy_gone(struct policy *policy, const struct outcome *outcome, bool unstored,
                               int64_t now_ms)
{
    bool salvaged = policy->salvaging;
    policy->salvaging = unstored && !salvaged;
    policy->failing = false;
    policy->heard_ms = now_ms;
    if (policy->salvaging) {
        return POLICY_SALVAGE;
    }
    /* Another attempt would start from an older commit, and bury the newer work. */
    if (outcome->store_failure || (salvaged && unstored)) {
        return POLICY_FAIL;
    }
    switch (outcome->kind) {
    case OUTCOME_COMPLETED:
        return POLICY_COMPLETE;
    case OUTCOME_STOPPED:
        return POLICY_END_STOPPED;
    case OUTCOME_INTERRUPTED:
        return policy->stop == STOP_NONE ? POLICY_RESUME : POLICY_END_STOPPED;
    case OUTCOME_FAILED:
    case OUTCOME_LOST:
        return retry_or_fail(policy);
    case OUTCOME_FATAL:
        break;
    }
    return POLICY_FAIL;
}
