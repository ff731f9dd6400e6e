#include "job/abroad/relay_judge.h"

#include <string.h>

#include "backend/core/last_word.h"
#include "base/str.h"
#include "base/units.h"

#define DOUBT_MS MINUTE_MS
#define CLUSTER_LAG_MS (4 * SECOND_MS) /* by which a cluster may be late in showing a host */
#define SILENCE_MS (6 * STREAM_BEAT_MS)

/* The keeper knows only that a host has gone, and names its node. */
static void add_losses(const struct relay_facts *facts, struct state *state)
{
    const char *node;
    const json_t *why;
    json_object_foreach(facts->view ? facts->view->losses : NULL, node, why) {
        if (state->failure_reason && strstr(state->failure_reason, node)) {
            SCOPED(freep)
            char *reason = xasprintf("%s; %s", state->failure_reason, json_string_value(why));
            state_end(state, JOB_FAILED, "Failed", reason, state->ended_ms);
        }
    }
}

static bool end(const struct relay_facts *facts, struct state *state, enum job_status status,
                const char *message)
{
    state->attempt = MAX(facts->started, 1); /* the keeper may have counted one that never began */
    state_take_field(state, FIELD_TRANSFER, NULL);
    state_end(state, status, state_status_name(status), message, facts->wall_ms);
    return true;
}

static bool is_hopeless(const struct relay_facts *facts)
{
    enum cluster_outlook outlook = facts->view->outlook;
    if (outlook == OUTLOOK_GIVEN_UP) {
        return true;
    }
    return !facts->started &&
           (outlook == OUTLOOK_HOPELESS ||
            (outlook == OUTLOOK_DOUBTFUL &&
             facts->doubtful_ms >= MIN(facts->spec->start_timeout_ms, DOUBT_MS)));
}

/* The stream may have a verdict, so none of these is given unless it has just been read. */
static bool end_for_cluster(const struct relay_facts *facts, struct state *state)
{
    const struct cluster_view *view = facts->view;
    if (!view->exists && (facts->has_left || !facts->started)) {
        return end(facts, state, JOB_STOPPED, "The job was deleted from the cluster");
    }
    if (!view->exists) {
        return end(facts, state, JOB_FAILED,
                   "the job is no longer in the cluster, and has stored no verdict; it was deleted "
                   "by force, or could not reach its store as it ended");
    }
    return is_hopeless(facts) && end(facts, state, JOB_FAILED, view->waiting);
}

static bool find_end(const struct relay_facts *facts, struct state *state)
{
    if (!facts->is_submitted) {
        return facts->is_stopping ? end(facts, state, JOB_STOPPED, "The job was stopped")
                                  : facts->refusal && end(facts, state, JOB_FAILED, facts->refusal);
    }
    const json_t *word = facts->view ? facts->view->last_word : NULL;
    if (last_word_has_verdict(word)) {
        /* The rest of the log is worth a wait, if the store is known to have it. */
        if (last_word_is_stored(word) && facts->store_trouble &&
            (facts->is_denied || facts->store_trouble_ms < facts->spec->upload_timeout_ms)) {
            return false;
        }
        last_word_apply(word, state);
        return true;
    }
    if (!facts->view || !facts->view_is_new) {
        return false;
    }
    if (facts->is_stopping && facts->view->exists && facts->keeperless_ms >= CLUSTER_LAG_MS) {
        return end(facts, state, JOB_STOPPED, "The job was stopped");
    }
    return !facts->store_trouble && end_for_cluster(facts, state);
}

static char *tell(const struct relay_facts *facts, struct state *state, const char *status,
                  char *news)
{
    state_enter(state, status ?: state_current(state)->status, news, facts->news_wall_ms);
    return news;
}

static char *add_news(const struct relay_facts *facts, struct state *state)
{
    const struct cluster_view *view = facts->view;
    const char *status = state_current(state)->status;
    bool waits = str_eq(status, STATE_QUEUED) || str_eq(status, "Restarting");
    if (facts->store_trouble) {
        json_object_set_new(state->fields, FIELD_UNHEARD,
                            json_pack("{so sb}", "Summary", json_text(facts->store_trouble),
                                      "IsDenied", facts->is_denied));
        return tell(
            facts, state, NULL,
            facts->stop_trouble
                ? xasprintf("Neither the store nor the cluster takes the stop: %s",
                            facts->stop_trouble)
                : xasprintf("This status may be old, since the job's store cannot be read: %s",
                            facts->store_trouble));
    }
    if (view && view->waiting && (waits || facts->keeperless_ms >= CLUSTER_LAG_MS)) {
        return tell(facts, state, STATE_QUEUED, xstrdup(view->waiting));
    }
    if (!view && facts->cluster_trouble && waits) {
        return tell(facts, state, NULL,
                    xasprintf("The cluster does not answer: %s", facts->cluster_trouble));
    }
    if (facts->silent_ms >= SILENCE_MS && !facts->has_left) {
        char *summary = xasprintf("Frozen: %s has stored nothing for %s, so this status is old; it "
                                  "is lost or frozen, or cannot reach the store",
                                  facts->spec->hosts.items[0], units_time(SILENCE_MS).text);
        json_object_set_new(
            state->fields, FIELD_FROZEN,
            json_pack("{ss sI}", "Summary", summary, "SinceMs", (json_int_t)facts->news_wall_ms));
        return tell(facts, state, NULL, summary);
    }
    return NULL;
}

char *relay_judge(const struct relay_facts *facts, struct state *state)
{
    json_object_del(state->fields, FIELD_UNHEARD);
    if (state_has_ended(state) || find_end(facts, state)) {
        add_losses(facts, state);
        return NULL;
    }
    if (facts->is_stopping && state->status != JOB_STOPPING) {
        state->status = JOB_STOPPING;
        state_enter(state, "Stopping", "Stopping the job", facts->news_wall_ms);
    }
    return add_news(facts, state);
}
