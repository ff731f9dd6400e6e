#include "job/keeper/policy.h"

#include "base/clock.h"

/* On top of the agent's own deadlines, which should always come first. */
#define SILENCE_MARGIN_MS MINUTE_MS

#define QUICK_FAILURE_MS (10 * SECOND_MS)
#define LONGEST_PAUSE_MS (30 * SECOND_MS)

enum { LOSSES_FORGIVEN = 3, QUICK_FAILURES_FORGIVEN = 3, MAX_DOUBLINGS = 16 };

static int64_t after(int64_t now_ms, int64_t duration_ms)
{
    return duration_ms == NEVER_MS ? NEVER_MS : now_ms + duration_ms;
}

void policy_init(struct policy *policy, const struct spec *spec, int64_t now_ms)
{
    *policy = (struct policy){
        .retries_left = spec->retries,
        .forgives_losses = spec->backend != NULL,
        .max_run_ms = spec->max_run_ms,
        .run_until_ms = after(now_ms, spec->max_run_ms),
        .wait_until_ms = after(now_ms, spec->max_wait_ms),
        .silence_ms = spec->stop_grace_ms + spec->upload_timeout_ms + SILENCE_MARGIN_MS,
        .heard_ms = now_ms,
    };
}

json_t *policy_to_json(const struct policy *policy)
{
    return json_pack("{si si si sI}", "RetriesLeft", policy->retries_left, "Losses", policy->losses,
                     "Stop", policy->stop, "RanMs", (json_int_t)policy->ran_ms);
}

void policy_recall(struct policy *policy, const json_t *json)
{
    policy->retries_left = (int)json_get_int(json, "RetriesLeft", policy->retries_left);
    policy->losses = (int)json_get_int(json, "Losses", 0);
    policy->stop = (enum stop_cause)json_get_int(json, "Stop", STOP_NONE);
    policy->ran_ms = json_get_int(json, "RanMs", 0);
}

int64_t policy_time_left_ms(const struct policy *policy)
{
    return after(-policy->ran_ms, policy->max_run_ms);
}

void policy_count_time(struct policy *policy, int64_t attempt_ms, int64_t now_ms)
{
    policy->run_until_ms = after(now_ms - attempt_ms, policy_time_left_ms(policy));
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
        if (outcome->host_lost && policy->forgives_losses && policy->stop == STOP_NONE &&
            policy->losses++ < LOSSES_FORGIVEN) {
            return POLICY_RESUME;
        }
        return retry_or_fail(policy);
    case OUTCOME_FATAL:
        break;
    }
    return POLICY_FAIL;
}

static bool is_quick(int64_t attempt_ms, bool has_saved)
{
    return attempt_ms < QUICK_FAILURE_MS && !has_saved;
}

int64_t policy_pause_ms(const struct policy *policy, int64_t attempt_ms, bool has_saved,
                        int64_t now_ms)
{
    int doublings = policy->quick_failures - QUICK_FAILURES_FORGIVEN;
    if (!is_quick(attempt_ms, has_saved) || doublings < 0) {
        return 0;
    }
    int64_t left_ms = MIN(policy->run_until_ms, policy->wait_until_ms) - now_ms;
    int64_t pause_ms = MIN(SECOND_MS << MIN(doublings, MAX_DOUBLINGS), LONGEST_PAUSE_MS);
    return MAX(MIN(pause_ms, left_ms), 0);
}

void policy_count_attempt(struct policy *policy, int64_t attempt_ms, bool has_saved)
{
    policy->quick_failures = is_quick(attempt_ms, has_saved) ? policy->quick_failures + 1 : 0;
}

bool policy_will_retry(const struct policy *policy, const struct outcome *outcome)
{
    return outcome->kind == OUTCOME_FAILED && !outcome->store_failure && !policy->salvaging &&
           policy->retries_left > 0 && policy->stop == STOP_NONE;
}

/* An interruption is no failure, and a salvage that dies has told of none. */
const char *policy_failure(const struct outcome *outcome)
{
    const char *told = outcome->reason ?: outcome->store_failure;
    return told ?: "an agent died while storing what the script left; 'spotter resume' tries again";
}
