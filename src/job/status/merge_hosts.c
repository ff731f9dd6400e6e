#include "job/status/merge_hosts.h"

#include "base/str.h"
#include "job/status/longest_stall.h"
#include "observe/failure/root_cause_hosts.h"

void merge_hosts_init(struct merge_hosts *merged, const struct strv *names)
{
    *merged =
        (struct merge_hosts){.names = names, .hosts = xcalloc(names->len, sizeof(*merged->hosts))};
    for (size_t i = 0; i < names->len; i++) {
        merged->hosts[i].fields = json_object();
        merged->hosts[i].outcome.kind = OUTCOME_LOST;
    }
}

#define EACH_HOST(host, merged)                                                                    \
    for (struct merge_hosts_host * (host) = (merged)->hosts;                                       \
         (host) && (host) < (merged)->hosts + (merged)->names->len; (host)++)

void merge_hosts_done(struct merge_hosts *merged)
{
    EACH_HOST(host, merged) {
        free(host->status);
        free(host->message);
        json_decref(host->fields);
        outcome_done(&host->outcome);
        free(host->report);
    }
    free(merged->hosts);
    free(merged->status);
    free(merged->message);
    *merged = (struct merge_hosts){0};
}

static const char *name_of(const struct merge_hosts *merged, const struct merge_hosts_host *host)
{
    return merged->names->items[host - merged->hosts];
}

/* `text` with the host's name before it, if there are several. NULL gives NULL. */
static char *said_by(const struct merge_hosts *merged, const struct merge_hosts_host *host,
                     const char *text)
{
    return text && merged->names->len > 1 ? xasprintf("%s: %s", name_of(merged, host), text)
                                          : xstrdup(text);
}

static int stage_of(const char *status)
{
    if (!status) {
        return 0;
    }
    return str_eq(status, "Downloading") ? 1 : str_eq(status, "Training") ? 2 : 3;
}

static bool take_phase(struct merge_hosts *merged, struct merge_hosts_host *host,
                       const json_t *event, struct state *state)
{
    str_assign(&host->status, json_get_str(event, "Status") ?: "");
    str_assign(&host->message, json_get_str(event, "Message") ?: "");
    const struct merge_hosts_host *slowest = host;
    int least = stage_of(host->status);
    EACH_HOST(other, merged) {
        int stage = stage_of(other->status);
        if (!other->gone && (stage < least || (stage == least && other < slowest))) {
            slowest = other;
            least = stage;
        }
    }
    if (!slowest->status ||
        (str_eq(slowest->status, merged->status) && str_eq(slowest->message, merged->message))) {
        return false;
    }
    str_assign(&merged->status, slowest->status);
    str_assign(&merged->message, slowest->message);
    int64_t wall_ms = json_get_int(event, "TimeMs", 0);
    if (merged->known_wall_ms > 0 && wall_ms <= merged->known_wall_ms) {
        return false;
    }
    state_enter(state, merged->status, merged->message, wall_ms);
    return true;
}

static void take_loss(struct merge_hosts *merged, const json_t *event, int64_t now_ms)
{
    EACH_HOST(host, merged) {
        if (str_eq(name_of(merged, host), json_get_str(event, "Host")) && host->reports++ == 0) {
            host->report = xstrdup(json_get_str(event, "Reason") ?: "");
            host->lost_wall_ms = json_get_int(event, "HeardMs", 0);
            host->reported_ms = now_ms;
        }
    }
}

static void take_outcome(struct merge_hosts_host *host, const json_t *event)
{
    SCOPED(outcome_done) struct outcome told = {0};
    outcome_from_json(event, &told);
    if (host->silent) {
        told.kind = OUTCOME_LOST;
        str_assign(&told.reason, host->outcome.reason);
    }
    told = TAKE_AND_SET(host->outcome, told);
}

bool merge_hosts_event(struct merge_hosts *merged, size_t index, const json_t *event,
                       struct state *state, int64_t now_ms)
{
    struct merge_hosts_host *host = &merged->hosts[index];
    const char *type = json_get_str(event, "Type");
    int64_t wall_ms = json_get_int(event, "TimeMs", 0);
    merged->first_wall_ms = merged->first_wall_ms ?: wall_ms;
    merged->last_wall_ms = MAX(merged->last_wall_ms, wall_ms);
    if (str_eq(type, EVENT_PHASE)) {
        return take_phase(merged, host, event, state);
    }
    if (str_eq(type, EVENT_FIELD)) {
        const char *name = json_get_str(event, "Name") ?: "";
        if (str_eq(name, FIELD_STALL)) {
            longest_stall_note(state, json_object_get(host->fields, name), wall_ms);
            longest_stall_note(state, json_object_get(event, "Value"), wall_ms);
        }
        json_object_set(host->fields, name, json_object_get(event, "Value"));
        merged->fields_changed = true;
    } else if (str_eq(type, EVENT_LOST)) {
        host->has_spoken = true;
        take_loss(merged, event, now_ms);
    } else if (str_eq(type, EVENT_RELEASED)) {
        host->has_released = true;
        take_outcome(host, event);
    } else if (str_eq(type, EVENT_ENDED)) {
        host->has_spoken = true;
        host->has_ended = true;
        take_outcome(host, event);
    }
    return false;
}

static json_t *reading_of(const struct merge_hosts_host *host, const char *name)
{
    json_t *reading = json_object_get(host->fields, name);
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

/* `error` is the status field's, with its host. */
static void add_mirror(json_t *sum, const json_t *reading, const char *error)
{
    int64_t commit_ms = json_get_int(reading, "LastCommitMs", 0);
    int64_t since_ms = json_get_int(reading, "LagSinceMs", 0);
    int64_t oldest_ms = json_get_int(sum, "LagSinceMs", 0) ?: since_ms;
    json_set_int(sum, "LastCommitMs", MAX(json_get_int(sum, "LastCommitMs", 0), commit_ms));
    json_set_int(sum, "LagSinceMs", MIN(oldest_ms, since_ms ?: oldest_ms));
    add_up(sum, reading, "PendingBytes");
    if (json_get_int(reading, "SafeSave", 0) > json_get_int(sum, "SafeSave", 0)) {
        json_set_int(sum, "SafeSave", json_get_int(reading, "SafeSave", 0));
        json_set_int(sum, "SafeSaveMs", json_get_int(reading, "SafeSaveMs", 0));
    }
    json_object_set_new(sum, "NaN",
                        json_boolean(json_get_bool(sum, "NaN") || json_get_bool(reading, "NaN")));
    if (!json_object_get(sum, "Folder")) {
        json_set_str(sum, "Folder", json_get_str(reading, "Folder"));
    }
    if (error && !json_object_get(sum, "LastError")) {
        json_set_str(sum, "LastError", error);
    }
}

bool merge_hosts_fields(struct merge_hosts *merged, struct state *state)
{
    if (!TAKE_AND_SET(merged->fields_changed, false)) {
        return false;
    }
    SCOPED_JSON json_t *job = json_object();
    json_t *notice = NULL;
    EACH_HOST(host, merged) {
        notice = notice ?: reading_of(host, FIELD_NOTICE);
        const json_t *transfer = reading_of(host, FIELD_TRANSFER);
        const json_t *mirror = reading_of(host, FIELD_MIRROR);
        if (transfer) {
            add_transfer(json_ensure_object(job, FIELD_TRANSFER), transfer);
        }
        if (mirror) {
            const char *text = json_get_str(mirror, "LastError");
            SCOPED(freep) char *error = str_empty(text) ? NULL : said_by(merged, host, text);
            add_mirror(json_ensure_object(job, FIELD_MIRROR), mirror, error);
        }
    }
    state_take_field(state, FIELD_TRANSFER, json_object_get(job, FIELD_TRANSFER));
    if (json_object_get(job, FIELD_MIRROR)) {
        state_take_field(state, FIELD_MIRROR, json_object_get(job, FIELD_MIRROR));
    }
    state_take_field(state, FIELD_NOTICE, notice);
    /* The first host watches for all. */
    state_take_field(state, FIELD_STALL, reading_of(merged->hosts, FIELD_STALL));
    state_take_field(state, FIELD_STACKS, reading_of(merged->hosts, FIELD_STACKS));
    return true;
}

void merge_hosts_gone(struct merge_hosts *merged, size_t index, const char *how, int64_t wall_ms)
{
    struct merge_hosts_host *host = &merged->hosts[index];
    if (!host->gone && (host->outcome.kind == OUTCOME_LOST || !host->has_ended)) {
        host->outcome.kind = OUTCOME_LOST;
        host->silent = true;
        str_assign(&host->outcome.reason, host->destroyed && host->report ? host->report : how);
        host->lost_wall_ms = host->lost_wall_ms ?: wall_ms;
    }
    host->gone = true;
    json_object_del(host->fields, FIELD_TRANSFER);
    merged->fields_changed = true;
}

bool merge_hosts_is_frozen(const struct merge_hosts *merged, size_t index, int64_t idle_timeout_ms,
                           int64_t now_ms)
{
    const struct merge_hosts_host *host = &merged->hosts[index];
    return host->reports > 0 && !host->has_spoken && !host->gone && !host->destroyed &&
           now_ms - host->reported_ms >= idle_timeout_ms;
}

bool merge_hosts_is_complete(const struct merge_hosts *merged)
{
    EACH_HOST(host, merged) {
        if (!host->has_ended) {
            return false;
        }
    }
    return true;
}

bool merge_hosts_is_released(const struct merge_hosts *merged)
{
    bool has_any = false;
    EACH_HOST(host, merged) {
        if (host->silent || !(host->has_released || host->gone)) {
            return false;
        }
        has_any |= !host->gone;
    }
    return has_any;
}

static bool any_is(const struct merge_hosts *merged, enum outcome_kind kind)
{
    EACH_HOST(host, merged) {
        if (host->outcome.kind == kind) {
            return true;
        }
    }
    return false;
}

/* A host that ends at once on a stop or a notice may make the others fail before they hear of it.
 */
static enum outcome_kind joint_kind(const struct merge_hosts *merged)
{
    static const enum outcome_kind order[] = {OUTCOME_INTERRUPTED, OUTCOME_LOST, OUTCOME_STOPPED,
                                              OUTCOME_FATAL, OUTCOME_FAILED};
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        if (any_is(merged, order[i])) {
            return order[i];
        }
    }
    return OUTCOME_COMPLETED;
}

/* Across a cut network each side reports the other. The lost host is one that went without a word,
 * else the one that most hosts miss, and of two not the first. */
static const struct merge_hosts_host *find_lost(const struct merge_hosts *merged)
{
    const struct merge_hosts_host *lost = NULL;
    EACH_HOST(host, merged) {
        if (host->silent && (!lost || host->lost_wall_ms < lost->lost_wall_ms)) {
            lost = host;
        }
    }
    EACH_HOST(host, merged) {
        if (host->reports > 0 && (!lost || (!lost->silent && host->reports >= lost->reports))) {
            lost = host;
        }
    }
    return lost;
}

/* A failure of Spotter's own steps, such as a download, has a reason that no diagnosis gave. */
static const struct merge_hosts_host *find_failed_step(const struct merge_hosts *merged)
{
    EACH_HOST(host, merged) {
        const char *diagnosed = json_get_str(reading_of(host, FIELD_DIAGNOSIS), "Reason");
        if (!host->silent && host->outcome.reason && !host->outcome.for_peer &&
            !str_eq(host->outcome.reason, diagnosed)) {
            return host;
        }
    }
    return NULL;
}

static json_t *explain(const struct merge_hosts *merged, struct outcome *outcome)
{
    const struct merge_hosts_host *step = find_failed_step(merged);
    if (step || merged->names->len == 1) {
        const struct merge_hosts_host *host = step ?: merged->hosts;
        outcome->reason = said_by(merged, host, host->outcome.reason);
        outcome->exit_code = host->outcome.exit_code;
        outcome->host_lost = host->silent;
        return json_incref(reading_of(host, FIELD_DIAGNOSIS));
    }
    const struct merge_hosts_host *lost = find_lost(merged);
    SCOPED_JSON json_t *diagnoses = json_array();
    EACH_HOST(host, merged) {
        json_t *own = json_incref(reading_of(host, FIELD_DIAGNOSIS));
        json_array_append_new(diagnoses, own
                                             ?: host->outcome.kind == OUTCOME_COMPLETED
                                                ? json_text(name_of(merged, host))
                                                : json_null());
    }
    if (lost) {
        json_array_append_new(
            diagnoses, root_cause_hosts_of_host(name_of(merged, lost),
                                                lost->silent ? lost->outcome.reason : lost->report,
                                                lost->lost_wall_ms));
    }
    size_t index = 0;
    json_t *diagnosis = root_cause_hosts_pick(diagnoses, &index);
    outcome->reason = xstrdup(json_get_str(diagnosis, "Reason") ?: "no host has said why it ended");
    outcome->host_lost = index == merged->names->len;
    outcome->exit_code = index < merged->names->len ? merged->hosts[index].outcome.exit_code : 0;
    return diagnosis;
}

void merge_hosts_outcome(const struct merge_hosts *merged, struct outcome *ret_outcome,
                         json_t **ret_diagnosis)
{
    struct outcome outcome = {.kind = joint_kind(merged),
                              .model_stored = merged->hosts[0].outcome.model_stored};
    EACH_HOST(host, merged) {
        if (!outcome.store_failure) {
            outcome.store_failure = said_by(merged, host, host->outcome.store_failure);
        }
    }
    *ret_diagnosis = outcome.kind >= OUTCOME_FAILED ? explain(merged, &outcome) : NULL;
    *ret_outcome = outcome;
}
