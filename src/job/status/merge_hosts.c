#include "job/status/merge_hosts.h"

#include "base/str.h"
#include "job/status/longest_stall.h"
#include "observe/failure/root_cause_hosts.h"

void tally_init(struct tally *tally, const struct strv *names)
{
    *tally = (struct tally){.names = names, .hosts = xcalloc(names->len, sizeof(*tally->hosts))};
    for (size_t i = 0; i < names->len; i++) {
        tally->hosts[i].readings = json_object();
        tally->hosts[i].outcome.kind = OUTCOME_LOST;
    }
}

#define EACH_HOST(host, tally)                                                                     \
    for (struct tally_host * (host) = (tally)->hosts;                                              \
         (host) && (host) < (tally)->hosts + (tally)->names->len; (host)++)

void tally_done(struct tally *tally)
{
    EACH_HOST(host, tally) {
        free(host->status);
        free(host->message);
        json_decref(host->readings);
        outcome_done(&host->outcome);
        free(host->report);
    }
    free(tally->hosts);
    free(tally->status);
    free(tally->message);
    *tally = (struct tally){0};
}

static const char *name_of(const struct tally *tally, const struct tally_host *host)
{
    return tally->names->items[host - tally->hosts];
}

/* `text` with the host's name before it, if there are several. NULL gives NULL. */
static char *said_by(const struct tally *tally, const struct tally_host *host, const char *text)
{
    return text && tally->names->len > 1 ? xasprintf("%s: %s", name_of(tally, host), text)
                                         : xstrdup(text);
}

static int stage_of(const char *status)
{
    if (!status) {
        return 0;
    }
    return str_eq(status, "Downloading") ? 1 : str_eq(status, "Training") ? 2 : 3;
}

static bool take_phase(struct tally *tally, struct tally_host *host, const json_t *event,
                       struct state *state)
{
    str_assign(&host->status, json_get_str(event, "Status") ?: "");
    str_assign(&host->message, json_get_str(event, "Message") ?: "");
    const struct tally_host *slowest = host;
    int least = stage_of(host->status);
    EACH_HOST(other, tally) {
        int stage = stage_of(other->status);
        if (!other->gone && (stage < least || (stage == least && other < slowest))) {
            slowest = other;
            least = stage;
        }
    }
    if (!slowest->status ||
        (str_eq(slowest->status, tally->status) && str_eq(slowest->message, tally->message))) {
        return false;
    }
    str_assign(&tally->status, slowest->status);
    str_assign(&tally->message, slowest->message);
    int64_t wall_ms = json_get_int(event, "TimeMs", 0);
    if (tally->known_wall_ms > 0 && wall_ms <= tally->known_wall_ms) {
        return false;
    }
    state_enter(state, tally->status, tally->message, wall_ms);
    return true;
}

static void take_loss(struct tally *tally, const json_t *event, int64_t now_ms)
{
    EACH_HOST(host, tally) {
        if (str_eq(name_of(tally, host), json_get_str(event, "Host")) && host->reports++ == 0) {
            host->report = xstrdup(json_get_str(event, "Reason") ?: "");
            host->lost_wall_ms = json_get_int(event, "HeardMs", 0);
            host->reported_ms = now_ms;
        }
    }
}

static void take_outcome(struct tally_host *host, const json_t *event)
{
    SCOPED(outcome_done) struct outcome told = {0};
    outcome_from_json(event, &told);
    if (host->silent) {
        told.kind = OUTCOME_LOST;
        str_assign(&told.reason, host->outcome.reason);
    }
    told = TAKE_AND_SET(host->outcome, told);
}

bool tally_event(struct tally *tally, size_t index, const json_t *event, struct state *state,
                 int64_t now_ms)
{
    struct tally_host *host = &tally->hosts[index];
    const char *type = json_get_str(event, "Type");
    int64_t wall_ms = json_get_int(event, "TimeMs", 0);
    tally->first_wall_ms = tally->first_wall_ms ?: wall_ms;
    tally->last_wall_ms = MAX(tally->last_wall_ms, wall_ms);
    if (str_eq(type, EVENT_PHASE)) {
        return take_phase(tally, host, event, state);
    }
    if (str_eq(type, EVENT_READING)) {
        const char *name = json_get_str(event, "Name") ?: "";
        if (str_eq(name, READING_STALL)) {
            longest_stall_note(state, json_object_get(host->readings, name), wall_ms);
            longest_stall_note(state, json_object_get(event, "Value"), wall_ms);
        }
        json_object_set(host->readings, name, json_object_get(event, "Value"));
        tally->readings_changed = true;
    } else if (str_eq(type, EVENT_LOST)) {
        host->has_spoken = true;
        take_loss(tally, event, now_ms);
    } else if (str_eq(type, EVENT_ENDED)) {
        host->has_spoken = true;
        host->has_ended = true;
        take_outcome(host, event);
    }
    return false;
}

static json_t *reading_of(const struct tally_host *host, const char *name)
{
    json_t *reading = json_object_get(host->readings, name);
    return json_is_object(reading) ? reading : NULL;
}

static void add_up(json_t *sum, const json_t *reading, const char *key)
{
    json_set_int(sum, key, json_get_int(sum, key, 0) + json_get_int(reading, key, 0));
}

static void add_transfer(json_t *sum, const json_t *reading)
{
    json_set_str(sum, "Label", json_get_str(reading, "Label"));
    add_up(sum, reading, "DoneBytes");
    add_up(sum, reading, "TotalBytes");
}

/* `error` is the reading's, with its host. */
static void add_mirror(json_t *sum, const json_t *reading, const char *error)
{
    int64_t commit_ms = json_get_int(reading, "LastCommitMs", 0);
    int64_t since_ms = json_get_int(reading, "LagSinceMs", 0);
    int64_t oldest_ms = json_get_int(sum, "LagSinceMs", 0) ?: since_ms;
    json_set_int(sum, "LastCommitMs", MAX(json_get_int(sum, "LastCommitMs", 0), commit_ms));
    json_set_int(sum, "LagSinceMs", MIN(oldest_ms, since_ms ?: oldest_ms));
    add_up(sum, reading, "PendingBytes");
    if (error && !json_object_get(sum, "LastError")) {
        json_set_str(sum, "LastError", error);
    }
}

bool tally_readings(struct tally *tally, struct state *state)
{
    if (!TAKE_AND_SET(tally->readings_changed, false)) {
        return false;
    }
    SCOPED_JSON json_t *job = json_object();
    EACH_HOST(host, tally) {
        const json_t *transfer = reading_of(host, READING_TRANSFER);
        const json_t *mirror = reading_of(host, READING_MIRROR);
        if (transfer) {
            add_transfer(json_ensure_object(job, READING_TRANSFER), transfer);
        }
        if (mirror) {
            const char *text = json_get_str(mirror, "LastError");
            SCOPED(freep) char *error = str_empty(text) ? NULL : said_by(tally, host, text);
            add_mirror(json_ensure_object(job, READING_MIRROR), mirror, error);
        }
    }
    state_take_reading(state, READING_TRANSFER, json_object_get(job, READING_TRANSFER));
    if (json_object_get(job, READING_MIRROR)) {
        state_take_reading(state, READING_MIRROR, json_object_get(job, READING_MIRROR));
    }
    /* The first host watches for all. */
    state_take_reading(state, READING_STALL, reading_of(tally->hosts, READING_STALL));
    state_take_reading(state, READING_STACKS, reading_of(tally->hosts, READING_STACKS));
    return true;
}

void tally_gone(struct tally *tally, size_t index, const char *how, int64_t wall_ms)
{
    struct tally_host *host = &tally->hosts[index];
    if (!host->gone && host->outcome.kind == OUTCOME_LOST) {
        host->silent = true;
        str_assign(&host->outcome.reason, host->destroyed && host->report ? host->report : how);
        host->lost_wall_ms = host->lost_wall_ms ?: wall_ms;
    }
    host->gone = true;
    json_object_del(host->readings, READING_TRANSFER);
    tally->readings_changed = true;
}

bool tally_is_frozen(const struct tally *tally, size_t index, int64_t patience_ms, int64_t now_ms)
{
    const struct tally_host *host = &tally->hosts[index];
    return host->reports > 0 && !host->has_spoken && !host->gone && !host->destroyed &&
           now_ms - host->reported_ms >= patience_ms;
}

bool tally_is_complete(const struct tally *tally)
{
    EACH_HOST(host, tally) {
        if (!host->has_ended) {
            return false;
        }
    }
    return true;
}

static bool any_is(const struct tally *tally, enum outcome_kind kind)
{
    EACH_HOST(host, tally) {
        if (host->outcome.kind == kind) {
            return true;
        }
    }
    return false;
}

/* A host that ends at once on a stop or a notice may make the others fail before they hear of it.
 */
static enum outcome_kind joint_kind(const struct tally *tally)
{
    static const enum outcome_kind order[] = {OUTCOME_INTERRUPTED, OUTCOME_LOST, OUTCOME_STOPPED,
                                              OUTCOME_FATAL, OUTCOME_FAILED};
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        if (any_is(tally, order[i])) {
            return order[i];
        }
    }
    return OUTCOME_COMPLETED;
}

/* Across a cut network each side reports the other. The lost host is one that went without a word,
 * else the one that most hosts miss, and of two not the first. */
static const struct tally_host *find_lost(const struct tally *tally)
{
    const struct tally_host *lost = NULL;
    EACH_HOST(host, tally) {
        if (host->silent && (!lost || host->lost_wall_ms < lost->lost_wall_ms)) {
            lost = host;
        }
    }
    EACH_HOST(host, tally) {
        if (host->reports > 0 && (!lost || (!lost->silent && host->reports >= lost->reports))) {
            lost = host;
        }
    }
    return lost;
}

/* A failure of Spotter's own steps, such as a download, has a reason that no diagnosis gave. */
static const struct tally_host *find_failed_step(const struct tally *tally)
{
    EACH_HOST(host, tally) {
        const char *diagnosed = json_get_str(reading_of(host, READING_DIAGNOSIS), "Reason");
        if (!host->silent && host->outcome.reason && !host->outcome.for_peer &&
            !str_eq(host->outcome.reason, diagnosed)) {
            return host;
        }
    }
    return NULL;
}

static json_t *explain(const struct tally *tally, struct outcome *outcome)
{
    const struct tally_host *step = find_failed_step(tally);
    if (step || tally->names->len == 1) {
        const struct tally_host *host = step ?: tally->hosts;
        outcome->reason = said_by(tally, host, host->outcome.reason);
        outcome->exit_code = host->outcome.exit_code;
        outcome->host_lost = host->silent;
        return json_incref(reading_of(host, READING_DIAGNOSIS));
    }
    const struct tally_host *lost = find_lost(tally);
    SCOPED_JSON json_t *diagnoses = json_array();
    EACH_HOST(host, tally) {
        json_t *own = json_incref(reading_of(host, READING_DIAGNOSIS));
        json_array_append_new(diagnoses, own
                                             ?: host->outcome.kind == OUTCOME_COMPLETED
                                                ? json_text(name_of(tally, host))
                                                : json_null());
    }
    if (lost) {
        json_array_append_new(diagnoses,
                              culprit_of_host(name_of(tally, lost),
                                              lost->silent ? lost->outcome.reason : lost->report,
                                              lost->lost_wall_ms));
    }
    size_t index = 0;
    json_t *diagnosis = culprit_pick(diagnoses, &index);
    outcome->reason = xstrdup(json_get_str(diagnosis, "Reason") ?: "no host has said why it ended");
    outcome->host_lost = index == tally->names->len;
    outcome->exit_code = index < tally->names->len ? tally->hosts[index].outcome.exit_code : 0;
    return diagnosis;
}

void tally_outcome(const struct tally *tally, struct outcome *ret_outcome, json_t **ret_diagnosis)
{
    struct outcome outcome = {.kind = joint_kind(tally),
                              .model_stored = tally->hosts[0].outcome.model_stored};
    EACH_HOST(host, tally) {
        if (!outcome.store_failure) {
            outcome.store_failure = said_by(tally, host, host->outcome.store_failure);
        }
    }
    *ret_diagnosis = outcome.kind >= OUTCOME_FAILED ? explain(tally, &outcome) : NULL;
    *ret_outcome = outcome;
}
