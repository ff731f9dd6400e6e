/* policy: makes the keeper's decisions about attempts, deadlines and the verdict. Pure. Times are
 * monotonic. */
#pragma once

#include "spec/events.h"
#include "spec/spec.h"
#include "spec/state.h"

/* The numbers are stored. */
enum stop_cause { STOP_NONE, STOP_REQUESTED, STOP_MAX_RUN, STOP_MAX_WAIT, STOP_RULE };

struct policy {
    int retries_left;
    /* On a cluster a lost host uses no retry, until too many attempts in a row have gained nothing.
     */
    bool forgives_losses;
    int losses;
    int64_t max_run_ms;
    int64_t ran_ms; /* on a cluster, in the attempts that are over */
    int64_t run_until_ms;
    int64_t wait_until_ms;
    int64_t silence_ms; /* how long an agent that should be ending may say nothing */
    int64_t heard_ms;
    enum stop_cause stop;
    bool failing; /* a host has gone without completing, so the others should be ending */
    bool salvaging;
    int quick_failures; /* attempts in a row that failed at once, and gained nothing */
};

enum policy_action {
    POLICY_WAIT,
    POLICY_STOP_AGENT,
    POLICY_DESTROY_AGENT,
    POLICY_SALVAGE,
    POLICY_RETRY,
    POLICY_RESUME, /* a new attempt that uses no retry */
    POLICY_COMPLETE,
    POLICY_FAIL,
    POLICY_END_STOPPED,
};

void policy_init(struct policy *policy, const struct spec *spec, int64_t now_ms);

/* What a keeper must remember for the next one, and the reverse, which follows policy_init. */
json_t *policy_to_json(const struct policy *policy);
void policy_recall(struct policy *policy, const json_t *json);

/* On a cluster, where time in its queue does not count: the current attempt has run so long. */
void policy_count_time(struct policy *policy, int64_t attempt_ms, int64_t now_ms);
int64_t policy_time_left_ms(const struct policy *policy);

/* An agent has sent an event. */
void policy_heard(struct policy *policy, int64_t now_ms);

enum policy_action policy_stop(struct policy *policy, enum stop_cause cause, int64_t now_ms);
enum policy_action policy_tick(struct policy *policy, int64_t now_ms);

/* The attempt's processes are gone. `unstored` says that an agent which went without a word has
 * left work that is not stored. */
enum policy_action policy_gone(struct policy *policy, const struct outcome *outcome, bool unstored,
                               int64_t now_ms);

/* How long to wait before a retry of an attempt that has run for `attempt_ms`. */
int64_t policy_pause_ms(const struct policy *policy, int64_t attempt_ms, bool has_saved,
                        int64_t now_ms);

/* Call once for each attempt, after policy_pause_ms. */
void policy_count_attempt(struct policy *policy, int64_t attempt_ms, bool has_saved);

/* Whether policy_gone will retry, however the uploads that are left may end. */
bool policy_will_retry(const struct policy *policy, const struct outcome *outcome);

/* The reason for POLICY_FAIL. Never NULL. */
const char *policy_failure(const struct outcome *outcome);
